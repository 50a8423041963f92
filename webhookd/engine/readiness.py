"""The policy that answers a replica's own readiness review, so that the review passes through the engine."""

from dataclasses import replace

from webhookd.admission.request import AdmissionRequest
from webhookd.policy.definition import define
from webhookd.policy.parts import Body, BuiltInCall
from webhookd.registration.grouping import entries_of

# No user's policy can have a dot in its name.
READINESS_PATH = "/validate/webhookd.readiness"


def _repeat_name(request: AdmissionRequest) -> None:
    request.warn(request.object["metadata"]["name"])


_POLICY = define(["leases"], {}, mutates=False, body=Body(built_in=BuiltInCall("", {})))(_repeat_name)
(READINESS_BINDING,) = entries_of([replace(_POLICY, name="(readiness)")], ())[0].bindings  # no pause can name it
