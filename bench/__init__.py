"""`make bench`: webhookd beside its peers, in one run. See docs/reference/performance.md."""
