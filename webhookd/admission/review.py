"""Decoding an AdmissionReview. The objects in it stay bytes until something reads them."""

import re
from functools import partial
from typing import Any, Literal, TypeVar

import msgspec

from webhookd.kube.objects import GroupVersionKind, GroupVersionResource, metadata_of

# The API server takes bodies of 3 MiB, and a review holds two objects. Go writes `<` as six bytes,
# so a legal update of a 1 MB ConfigMap is 12 MB, and a 3 MB create is 18 MB.
MAX_BODY_BYTES = 32 * 1024 * 1024
# A value costs up to 100 bytes once decoded. etcd holds 1.5 MiB an object, at 3 bytes a value at least.
MAX_VALUES = 1_500_000

Operation = Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
# The fields of `request` in CEL.
REQUEST_FIELDS = (
    *("kind", "resource", "subResource", "requestKind", "requestResource", "requestSubResource"),
    *("name", "namespace", "operation", "userInfo", "dryRun", "options"),
)
_null = partial(msgspec.Raw, b"null")  # a plain default would keep msgspec from writing the schema
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_encode = msgspec.json.Encoder().encode
_UNREAD: Any = object()
T = TypeVar("T")


class MalformedReview(Exception):
    """The caller did not send a review. Answered with a 400, never with a verdict."""


class User(msgspec.Struct, frozen=True, gc=False):
    """Who made the request."""

    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}


class Attributes(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """The `request` of an AdmissionReview."""

    uid: str
    operation: Operation
    resource: GroupVersionResource
    kind: GroupVersionKind = GroupVersionKind()
    sub_resource: str = ""
    name: str = ""
    namespace: str = ""
    user_info: User = User()
    object: msgspec.Raw = msgspec.field(default_factory=_null)
    old_object: msgspec.Raw = msgspec.field(default_factory=_null)
    dry_run: bool | None = False
    # Only CEL reads these.
    request_kind: msgspec.Raw = msgspec.field(default_factory=_null)
    request_resource: msgspec.Raw = msgspec.field(default_factory=_null)
    options: msgspec.Raw = msgspec.field(default_factory=_null)


class Rehearsal(Attributes, frozen=True, gc=False):
    """An ordinary write that webhookd makes up. Only Python, which may have side effects, sees a dry run."""

    dry_run: bool | None = True
    keeps_status: bool = False  # most kinds take a status only through their subresource
    schema: Any = None  # of a custom resource whose CRD is known
    shares_labels: bool = False  # see `shares_labels` in kube/storing.py


class AdmissionReview(msgspec.Struct, rename="camel", gc=False):
    api_version: Literal["admission.k8s.io/v1", "admission.k8s.io/v1beta1"]
    kind: Literal["AdmissionReview"]
    request: Attributes


_ENVELOPE = msgspec.json.Decoder(AdmissionReview)
_OBJECT: msgspec.json.Decoder[dict[str, Any] | None] = msgspec.json.Decoder(dict[str, Any] | None)


class Review:
    """One request, with the object as it stands after the mutators so far."""

    __slots__ = ("_object", "_old_object", "api_version", "attributes", "encoded")

    def __init__(
        self,
        attributes: Attributes,
        api_version: str = "admission.k8s.io/v1",
        encoded: bytes | msgspec.Raw | None = None,
        decoded: Any = _UNREAD,
    ) -> None:
        self.attributes = attributes
        self.api_version = api_version
        self.encoded = attributes.object if encoded is None else encoded
        self._object = decoded
        self._old_object = _UNREAD

    @property
    def object(self) -> Any:
        if self._object is _UNREAD:
            self._object = decode(_OBJECT, self.encoded, "request.object")
        return self._object

    @property
    def old_object(self) -> Any:
        if self._old_object is _UNREAD:
            self._old_object = decode(_OBJECT, self.attributes.old_object, "request.oldObject")
        return self._old_object

    def with_object(self, encoded: bytes | msgspec.Raw, decoded: Any = _UNREAD) -> "Review":
        return Review(self.attributes, self.api_version, encoded, decoded)

    def copy(self) -> "Review":
        """Return a review whose objects will be decoded anew."""
        return Review(self.attributes, self.api_version, self.encoded)

    def was_edited(self) -> bool:
        """Return True if a decoded object no longer equals the bytes that it came from."""
        return _differs(self._object, self.encoded) or _differs(self._old_object, self.attributes.old_object)

    @property
    def metadata(self) -> dict[str, Any]:
        """Of the object, or of the old one on DELETE. Empty on CONNECT."""
        return metadata_of(self.object or self.old_object)

    @property
    def is_namespaced(self) -> bool:
        # A request for a Namespace carries its own name as the namespace.
        return bool(self.attributes.namespace) and self.attributes.resource.resource != "namespaces"

    @property
    def name(self) -> str:
        # A collection delete sends no name with its items.
        return self.attributes.name or str(self.metadata.get("name") or "")


def _differs(decoded: Any, encoded: bytes | msgspec.Raw) -> bool:
    if decoded is _UNREAD:
        return False
    try:
        now = _encode(decoded)
        # Unequal bytes prove nothing yet: the API server escapes other characters than we do.
        return msgspec.Raw(now) != msgspec.Raw(encoded) and now != _encode(_OBJECT.decode(encoded))
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError):
        return True


def encode_raw(obj: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(obj))


def decode(decoder: msgspec.json.Decoder[T], data: bytes | msgspec.Raw, what: str) -> T:
    try:
        return decoder.decode(data)
    except RecursionError:
        raise MalformedReview(f"{what} is nested too deeply") from None
    except UnicodeDecodeError:
        raise MalformedReview(f"{what} is not UTF-8") from None
    except msgspec.MsgspecError as error:
        raise MalformedReview(f"{what} cannot be read: {str(error)[:200]}") from None


def decode_review(body: bytes) -> Review:
    refuse_too_many_values(body)
    envelope = decode(_ENVELOPE, body, "the AdmissionReview")
    if not envelope.request.uid:
        raise MalformedReview("the AdmissionReview has an empty request.uid")
    return Review(envelope.request, envelope.api_version)


def refuse_too_many_values(body: bytes) -> None:
    if len(body) <= MAX_VALUES or count_values(body) <= MAX_VALUES:
        return
    # Punctuation inside strings costs nothing to decode, so count again without them.
    values = position = 0
    for string in _STRING.finditer(body):
        values += max(1, count_values(body[position : string.start()]))
        position = string.end()
        if values > MAX_VALUES:
            break
    if values + count_values(body[position:]) > MAX_VALUES:
        raise MalformedReview(f"the review holds more than {MAX_VALUES:,} values")


def count_values(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")
