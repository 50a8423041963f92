"""The HTTPS server for reviews, and the plain one for probes, metrics and status. Neither calls the API server."""
