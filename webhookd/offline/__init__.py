"""Judging manifests with no cluster, through the same engine as the server."""
