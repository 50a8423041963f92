"""Collecting policies from Python and YAML files, folders and modules."""
