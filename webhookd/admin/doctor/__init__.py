"""`webhookd doctor`: gathering evidence, and turning it into faults and risks."""
