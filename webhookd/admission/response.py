"""Encoding the reply to an AdmissionReview."""

from typing import Literal

import msgspec

from webhookd.admission.patch import Patch
from webhookd.admission.review import Review
from webhookd.logs import printable

_encode = msgspec.json.Encoder().encode


class Status(msgspec.Struct, omit_defaults=True, gc=False):
    status: Literal["Success", "Failure"]
    code: int = 0
    reason: str = ""
    message: str = ""


class AdmissionResponse(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    uid: str
    allowed: bool
    status: Status | None = None
    patch_type: Literal["JSONPatch"] | None = None
    patch: bytes | None = None  # goes out as base64
    warnings: list[str] = []
    audit_annotations: dict[str, str] = {}


class AdmissionReply(msgspec.Struct, rename="camel", gc=False):
    api_version: str
    kind: Literal["AdmissionReview"]
    response: AdmissionResponse


def encode_response(
    review: Review,
    *,
    refusal: tuple[int, str] | None = None,
    patch: Patch | None = None,
    warnings: list[str] | None = None,
    audit_annotations: dict[str, str] | None = None,
) -> bytes:
    """`refusal` is the code and the message that the client will see."""
    response = AdmissionResponse(review.attributes.uid, refusal is None, audit_annotations=audit_annotations or {})
    if refusal:
        code, message = refusal
        response.status = Status("Failure", code, "Forbidden" if code == 403 else "InternalError", message)
    elif patch:
        response.patch_type, response.patch = "JSONPatch", _encode(patch)
    if warnings:
        # The API server silently drops a warning that holds a control character.
        response.warnings = [printable(warning) for warning in warnings]
    return _encode(AdmissionReply(review.api_version, "AdmissionReview", response))
