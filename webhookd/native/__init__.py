"""Kubernetes' own ValidatingAdmissionPolicy, judged offline by Kubernetes' rules."""
