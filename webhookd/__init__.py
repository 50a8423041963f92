"""Kubernetes admission policies as Python functions.

The public API is the names below, `webhookd.library`, `webhookd.kinds` and `webhookd.testing`.
Every other module is internal.
"""

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy, mutate, validate
from webhookd.policy.extensions import convert, leader_task, liveness_check, readiness_check
from webhookd.version import __version__

__all__ = [
    "AdmissionRequest",
    "Cache",
    "Policy",
    "Violation",
    "__version__",
    "convert",
    "leader_task",
    "liveness_check",
    "mutate",
    "readiness_check",
    "validate",
]
