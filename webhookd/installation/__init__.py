"""What an installation's replicas and commands agree on: names, annotations, entry paths and status formats."""
