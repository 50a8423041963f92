"""Decoding a ConversionReview and encoding its reply."""

from typing import Any, Literal

import msgspec

from webhookd.admission.review import decode, refuse_too_many_values


class ConversionRequest(msgspec.Struct):
    uid: str
    desired_api_version: str = msgspec.field(name="desiredAPIVersion")
    objects: list[dict[str, Any]] = []


class ConversionReview(msgspec.Struct, rename="camel"):
    api_version: Literal["apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"]
    kind: Literal["ConversionReview"]
    request: ConversionRequest

    def succeeded(self) -> bytes:
        """The reply once `request.objects` have been converted in place."""
        return self._reply({"result": {"status": "Success"}, "convertedObjects": self.request.objects})

    def failed(self, message: str) -> bytes:
        return self._reply({"result": {"status": "Failure", "message": message}})

    def _reply(self, response: dict[str, Any]) -> bytes:
        response["uid"] = self.request.uid
        return msgspec.json.encode({"apiVersion": self.api_version, "kind": self.kind, "response": response})


_DECODER = msgspec.json.Decoder(ConversionReview)


def decode_conversion(body: bytes) -> ConversionReview:
    refuse_too_many_values(body)
    return decode(_DECODER, body, "the ConversionReview")
