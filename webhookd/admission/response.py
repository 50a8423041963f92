"""Encoding the reply to an AdmissionReview."""

from typing import Any

import msgspec

from webhookd.admission.patch import Patch
from webhookd.admission.review import Review
from webhookd.logs import printable

_encode = msgspec.json.Encoder().encode


def encode_response(
    review: Review,
    *,
    refusal: tuple[int, str] | None = None,
    patch: Patch | None = None,
    warnings: list[str] | None = None,
    audit_annotations: dict[str, str] | None = None,
) -> bytes:
    """`refusal` is the code and the message that the client will see."""
    response: dict[str, Any] = {"uid": review.attributes.uid, "allowed": refusal is None}
    if refusal:
        code, message = refusal
        reason = "Forbidden" if code == 403 else "InternalError"
        response["status"] = {"status": "Failure", "code": code, "reason": reason, "message": message}
    elif patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = _encode(patch)  # bytes go out as base64
    if warnings:
        # The API server silently drops a warning that holds a control character.
        response["warnings"] = [printable(warning) for warning in warnings]
    if audit_annotations:
        response["auditAnnotations"] = audit_annotations
    return _encode({"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response})
