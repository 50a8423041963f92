"""Reading YAML and JSON as people save them and as kubectl reads them, with line numbers."""
