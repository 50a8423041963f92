"""Loading policies from Python and YAML files, folders, modules and policy sets."""
