"""A whole life on a real cluster, under a stream of writes. See docs/reference/lifecycle.md."""
