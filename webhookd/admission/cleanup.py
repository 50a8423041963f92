"""Recognising an update that only removes finalizers or owners."""

from typing import Any

import msgspec

from webhookd.admission.patch import diff
from webhookd.admission.review import MalformedReview, Review, decode


class _Holds(msgspec.Struct, rename="camel", gc=False):
    finalizers: list[Any] | None = None
    owner_references: list[Any] | None = None

    def items(self) -> list[bytes]:
        """Each is encoded, so that a set can hold it."""
        return [_encode_sorted(item) for item in (*(self.finalizers or ()), *(self.owner_references or ()))]


class _Object(msgspec.Struct, gc=False):
    metadata: _Holds


_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_HOLDS = msgspec.json.Decoder(_Object)
_MAY_DIFFER = ("finalizers", "ownerReferences", "managedFields", "resourceVersion", "generation")


def is_cleanup(review: Review) -> bool:
    """Whether an UPDATE removes finalizers or ownerReferences and changes nothing else.

    Refusing it would keep an object that is older than a policy from ever being deleted.
    """
    try:
        held = decode(_HOLDS, review.attributes.old_object, "oldObject").metadata.items()
        if not held:
            return False
        kept = decode(_HOLDS, review.encoded, "object").metadata.items()
        if len(kept) >= len(held) or not set(held).issuperset(kept):
            return False
        return not diff(_rest(review.old_object), _rest(review.object))
    except (MalformedReview, RecursionError):
        return False


def _rest(obj: dict[str, Any]) -> dict[str, Any]:
    return {**obj, "metadata": {key: value for key, value in obj["metadata"].items() if key not in _MAY_DIFFER}}
