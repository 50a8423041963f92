"""`webhookd serve`: starting, wiring together and stopping the server, the workers and the leader."""
