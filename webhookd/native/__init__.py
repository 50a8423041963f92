"""Kubernetes' own ValidatingAdmissionPolicy, judged offline. Native mutation is in `registration/native.py`."""
