"""Policy sets in a running cluster: the leader accepts and stores them, and every replica loads the stored copy."""
