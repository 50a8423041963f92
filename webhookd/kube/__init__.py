"""Kubernetes' vocabulary (objects, resources, selectors, workloads), and what the API server does to an object."""
