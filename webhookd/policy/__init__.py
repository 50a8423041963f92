"""Defining, matching, grouping and running policies. No web server, no Kubernetes client."""
