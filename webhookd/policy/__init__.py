"""What an author declares: policies, their options and exceptions, caches, health checks, tasks and conversions."""
