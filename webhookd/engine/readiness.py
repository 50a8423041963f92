"""The policy that answers a replica's own readiness review, so that the review passes through the engine."""

from dataclasses import replace

from webhookd.admission.request import AdmissionRequest
from webhookd.engine.grouping import entries_of
from webhookd.policy.definition import BuiltInCall, validate

# No user's policy can have a dot in its name.
READINESS_PATH = "/validate/webhookd.readiness"


def _repeat_name(request: AdmissionRequest) -> None:
    request.warn(request.object["metadata"]["name"])


_POLICY = replace(validate("leases")(_repeat_name), name="webhookd.readiness", built_in=BuiltInCall("", {}))
(READINESS_BINDING,) = entries_of([_POLICY], ())[0].bindings
