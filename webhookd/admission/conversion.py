"""Decoding a ConversionReview and encoding its reply."""

from typing import Any, Literal

import msgspec

from webhookd.admission.response import Status
from webhookd.admission.review import decode, refuse_too_many_values


class ConversionRequest(msgspec.Struct):
    uid: str
    desired_api_version: str = msgspec.field(name="desiredAPIVersion")
    objects: list[dict[str, Any]] = []


class ConversionResponse(msgspec.Struct, rename="camel", omit_defaults=True):
    uid: str
    result: Status
    converted_objects: list[dict[str, Any]] | None = None


class ConversionReply(msgspec.Struct, rename="camel"):
    api_version: str
    kind: Literal["ConversionReview"]
    response: ConversionResponse


class ConversionReview(msgspec.Struct, rename="camel"):
    api_version: Literal["apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"]
    kind: Literal["ConversionReview"]
    request: ConversionRequest

    def succeeded(self) -> bytes:
        """The reply once `request.objects` have been converted in place."""
        return self._reply(ConversionResponse(self.request.uid, Status("Success"), self.request.objects))

    def failed(self, message: str) -> bytes:
        return self._reply(ConversionResponse(self.request.uid, Status("Failure", message=message)))

    def _reply(self, response: ConversionResponse) -> bytes:
        return msgspec.json.encode(ConversionReply(self.api_version, self.kind, response))


_DECODER = msgspec.json.Decoder(ConversionReview)


def decode_conversion(body: bytes) -> ConversionReview:
    refuse_too_many_values(body)
    return decode(_DECODER, body, "the ConversionReview")
