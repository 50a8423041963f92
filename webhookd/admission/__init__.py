"""The wire: reviews in, responses out, JSON Patch. Pure."""
