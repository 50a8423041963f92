"""Judging objects outside a live review, for `check`, `admit` and the audit, with the same engine as the server."""
