"""One `webhookd serve` process: the server and the leader, wired together."""
