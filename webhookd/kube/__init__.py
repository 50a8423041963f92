"""Kubernetes' vocabulary: objects, resources, selectors, workloads and Pod defaults."""
