"""A failed request to the API server, with fields that say what kind of failure it was."""

import re
from collections.abc import Sequence

import msgspec

from webhookd.cluster.references import Ref
from webhookd.errors import WebhookdError

_RBAC_DENIAL = re.compile(r'is forbidden: User ".*" cannot (\w+) resource')
# An error about a Secret could quote a key: as base64, as PEM, or as Go's list of bytes.
_ENCODED_DATA = re.compile(r"[A-Za-z0-9+/=]{32,}|(?:0x[0-9a-f]+, |\d+ ){8,}")


class Cause(msgspec.Struct):
    """One field that the API server found invalid."""

    field: str = ""
    message: str = ""

    @property
    def words(self) -> str:
        """The API server quotes a whole expression before it says what is wrong with it."""
        return re.sub(r'^Invalid value: "(?:[^"\\]|\\.)*": ', "", self.message)[:500]


class _Details(msgspec.Struct):
    causes: list[Cause] = []


class _Rest(msgspec.Struct):
    token: str = msgspec.field(default="", name="continue")


class _Status(msgspec.Struct):
    message: str
    details: _Details | None = None
    metadata: _Rest | None = None


class ApiError(WebhookdError):
    """`status` is the HTTP status, or 0 when there was no answer. `words` are the API server's own."""

    rest_token = ""  # with a 410 in a paged list: the token that continues it among newer objects

    def __init__(self, status: int, message: str, words: str = "", causes: Sequence[Cause] = ()) -> None:
        super().__init__(message)
        self.causes = causes
        self.status = status
        self.timed_out = status == 504
        self._words = words

    @property
    def is_stale(self) -> bool:
        """The object changed, went or was made anew since it was read."""
        stale = self.status in (404, 409) or (self.status == 422 and "metadata.uid" in self._words)
        return stale and not self.is_denial

    @property
    def is_denial(self) -> bool:
        """A webhook or an admission policy may deny with any status."""
        return "denied the request" in self._words or "denied request" in self._words

    @property
    def lacks_namespace(self) -> bool:
        return self.status == 404 and self._words.startswith("namespaces ")

    @property
    def lacks_grant(self) -> bool:
        return self.status == 403 and bool(_RBAC_DENIAL.search(self._words))

    @property
    def refuses_owner(self) -> bool:
        """Under OwnerReferencesPermissionEnforcement, as on OpenShift, changing an owner needs the verb delete."""
        return self.status == 403 and "cannot set an ownerRef" in self._words

    @property
    def refuses_content(self) -> bool:
        """The API server, etcd or an admission plugin looked at what we sent and turned it down."""
        return self.is_denial or not (self.is_stale or self.lacks_grant or self.status in (0, 401, 429, 502, 503, 504))

    @property
    def is_too_large(self) -> bool:
        """By the limit of the API server, of etcd, or of the connection between them."""
        return self.status == 413 or "request is too large" in self._words or "larger than max" in self._words

    @property
    def webhook_failure(self) -> str:
        """Why the API server could not call a webhook, if that is what failed."""
        return self._words.partition("failed to call webhook: ")[2]


def error_from_response(status: int, body: bytes, ref: Ref) -> ApiError:
    try:
        said = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        said = _Status(f"HTTP {status}")
    message = words = said.message
    if status == 401:
        message = "the API server does not accept our credentials"
    elif status == 403 and (denied := _RBAC_DENIAL.search(words)) and denied[1] != "impersonate":
        resource = f"{ref.resource}/{ref.subresource.partition('/')[0]}" if ref.subresource else ref.resource
        name = f" named {ref.name}" if ref.name else ""
        where = f" in the namespace {ref.namespace}" if ref.namespace else ""
        message = f"forbidden: grant the verb {denied[1]} on {resource}{name}{where}"
    elif ref.plural == "secrets":
        message = _ENCODED_DATA.sub("...", words)
    error = ApiError(status, message, words, said.details.causes if said.details and ref.plural != "secrets" else ())
    error.rest_token = said.metadata.token if said.metadata and status == 410 else ""
    return error
