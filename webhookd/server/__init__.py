"""The two listeners and what answers on them. Knows nothing of the cluster or of who leads."""
