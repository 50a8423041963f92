"""AdmissionRequest, the argument that a policy's function gets."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from webhookd.admission.review import Operation, Review, User


class AdmissionRequest:
    """One write that waits for a verdict. Attributes cannot be rebound; a mutator edits `object` in place."""

    __slots__ = ("_has_read_user", "_review", "_warnings")

    def __init__(self, review: Review, warnings: list[str]) -> None:
        self._review = review
        self._warnings = warnings
        self._has_read_user = False

    @property
    def object(self) -> Any:
        """The object being written, as a plain dict. None on DELETE."""
        return self._review.object

    @property
    def old_object(self) -> Any:
        """The stored object on UPDATE and DELETE, otherwise None."""
        return self._review.old_object

    @property
    def operation(self) -> Operation:
        return self._review.attributes.operation

    @property
    def name(self) -> str:
        """Empty for a mutator while the name is still to be made from `generateName`."""
        return self._review.name

    @property
    def namespace(self) -> str:
        return self._review.attributes.namespace

    @property
    def labels(self) -> Mapping[str, str]:
        """Read-only. On DELETE, those of the old object."""
        return MappingProxyType(self._review.metadata.get("labels") or {})

    @property
    def annotations(self) -> Mapping[str, str]:
        """Read-only. On DELETE, those of the old object."""
        return MappingProxyType(self._review.metadata.get("annotations") or {})

    @property
    def user(self) -> User:
        """Has `username`, `uid`, `groups` and `extra`."""
        user, self._has_read_user = self._review.attributes.user_info, True
        return msgspec.structs.replace(user, extra=dict(user.extra))  # so that no policy can change another's

    @property
    def dry_run(self) -> bool:
        return bool(self._review.attributes.dry_run)

    @property
    def resource(self) -> str:
        """The plural without its group, such as `deployments`."""
        return self._review.attributes.resource.resource

    @property
    def subresource(self) -> str:
        """Such as `exec`, or empty."""
        return self._review.attributes.sub_resource

    @property
    def kind(self) -> str:
        """The kind of `object`, such as `Deployment`."""
        return self._review.attributes.kind.kind

    def warn(self, text: str) -> None:
        """Show the client a warning, whatever the verdict."""
        self._warnings.append(str(text))

    def __repr__(self) -> str:
        return f"<AdmissionRequest {self.operation} {self.kind} {self.namespace}/{self.name}>"
