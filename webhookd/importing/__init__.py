"""`webhookd import`: from Kyverno's and Gatekeeper's policies to a policy file. The server never loads this."""
