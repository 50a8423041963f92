"""Talking to the API server: credentials, requests, watches, caches, Events and the election. Objects stay dicts."""
