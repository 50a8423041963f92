"""A thin layer on kubernetes-asyncio: requests, list-and-watch, and Lease election. Objects stay dicts."""
