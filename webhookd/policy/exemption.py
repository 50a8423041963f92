"""An entry under `exceptions:`. The class has another name so that it is not taken for a Python exception."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise
from typing import Any

from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.field_paths import follow
from webhookd.kube.images import Image
from webhookd.kube.objects import APPARMOR_ANNOTATION, CONTAINER_LISTS, generated_name, labels_of, mappings_in
from webhookd.kube.selectors import Selector
from webhookd.kube.workload_owners import HASH_LABELS, WorkloadName, controller_of, is_by_its_controller
from webhookd.policy.image_patterns import Coverage, coverage_of, parsed_or_none
from webhookd.timestamps import format_time

# All that `paths_read` can yield lies within these.
ANY_PATH_READ = (
    *(("metadata", key) for key in ("labels", "ownerReferences", "generateName")),
    *(("spec", name) for name in (*CONTAINER_LISTS, "volumes")),
)


@dataclass(frozen=True)
class Exemption:
    """Every criterion that is given must hold, but any one of `users`, `groups` and `service_accounts` will do."""

    policy: str
    reason: str
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector = Selector()  # the engine applies it, since that takes a lookup
    names: tuple[str, ...] = ()
    workloads: tuple[WorkloadName, ...] = ()
    labels: Selector = Selector()
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    service_accounts: tuple[str, ...] = ()
    containers: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    expires: float | None = None
    origin: str = ""
    checks_tags: bool = False  # its policy asks a registry whether a digest is that of the tag before it
    tenant: str = ""  # the namespace that wrote it, if it is a tenant's exception to the platform's policy

    @property
    def is_narrow(self) -> bool:
        """True if the policy still runs, and only some of its violations are dropped."""
        return bool(self.containers or self.images or self.controls)

    @property
    def covers_everything(self) -> bool:
        if self.workloads or self.labels or self.namespace_selector or self.controls or self.tenant:
            return False
        is_anyone = not (self.usernames or self.groups) or "*" in self.users
        is_anyone = is_anyone or _any_match("system:authenticated", self.groups)
        lists = (self.namespaces, self.names, self.containers, self.images)
        return is_anyone and all(not patterns or "*" in patterns for patterns in lists)

    @property
    def usernames(self) -> tuple[str, ...]:
        return (*self.users, *(f"system:serviceaccount:{one.replace('/', ':')}" for one in self.service_accounts))

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires

    @property
    def scope(self) -> str:
        criteria = {
            "namespaces": self.namespaces,
            "namespaceSelector": self.namespace_selector.requirements,
            "names": self.names,
            "workloads": self.workloads,
            "labels": self.labels.requirements,
            "users": self.users,
            "groups": self.groups,
            "serviceAccounts": self.service_accounts,
            "containers": self.containers,
            "images": self.images,
            "controls": self.controls,
        }
        return " ".join(f"{key}={','.join(map(str, values))}" for key, values in criteria.items() if values)

    @property
    def summary(self) -> str:
        ends = "EXPIRED" if self.has_expired(time.time()) else "until"
        when = f" ({ends} {format_time(self.expires)})" if self.expires else ""
        return f"exception to {self.policy}{when}: {self.reason} [{self.scope}]"

    def covers_request(self, review: Review, now: float) -> bool:
        """Apply the criteria that need no object."""
        request = review.attributes
        if self.tenant and (request.namespace != self.tenant or request.resource.resource == "namespaces"):
            return False
        return (
            not self.has_expired(now)
            and (not self.namespaces or _any_match(request.namespace, self.namespaces))
            and (not self.names or any(map(self.covers_name, _names_of(review))))
            and self._covers_user(review)
        )

    def covers_name(self, name: str) -> bool:
        return _any_match(name, self.names)

    def reads_object(self, review: Review) -> bool:
        return bool(self.labels) or not self._names_workload(review)

    def covers_object(self, review: Review, obj: Any, stored: Any) -> bool:
        """`obj` is what the request is about. `stored` is that object as the cluster has it, unless it is new."""
        if not self.labels.matches(labels_of(obj)):
            return False
        if self._names_workload(review):
            return True

        def is_owned(found: Any) -> bool:
            return any(workload.owns(review.attributes.resource, found) for workload in self.workloads)

        # Anyone can write an owner, so it counts only if the controller wrote it or the stored object had it.
        if stored is None:
            return is_owned(obj) and is_by_its_controller(obj, review.attributes.user_info.username)
        return is_owned(obj) and is_owned(stored) and controller_of(obj) == controller_of(stored)

    def paths_read(self) -> Iterator[tuple[str, ...]]:
        """Yield the parts of an object on which it depends whether the exception applies."""
        labels = [requirement.key for requirement in self.labels.requirements]
        yield from (("metadata", "labels", key) for key in (*labels, *(HASH_LABELS if self.workloads else ())))
        if self.workloads:
            yield "metadata", "ownerReferences"
        if self.names:
            yield "metadata", "generateName"
        if self.containers or self.images:
            yield from (("spec", name) for name in (*CONTAINER_LISTS, "volumes"))

    def coverage_of(self, violation: Violation, subjects: "Subjects") -> Coverage:
        if self.controls and violation.control not in self.controls:
            return Coverage.NONE
        container, image = subjects.of(violation.field or "")
        if self.containers and not (isinstance(container, str) and _any_match(container, self.containers)):
            return Coverage.NONE
        return coverage_of(image, self.images) if self.images else Coverage.WHOLE

    def drops(self, violation: Violation, subjects: "Subjects") -> bool:
        needed = Coverage.WHOLE if self.checks_tags else Coverage.ONLY_THE_TAG
        return self.coverage_of(violation, subjects) >= needed

    def _names_workload(self, review: Review) -> bool:
        """True also if no workload is asked for."""
        resource = review.attributes.resource
        return not self.workloads or any(workload.is_named_by(resource, review.name) for workload in self.workloads)

    def _covers_user(self, review: Review) -> bool:
        user = review.attributes.user_info
        return (
            not (self.usernames or self.groups)
            or _any_match(user.username, self.usernames)
            or any(_any_match(group, self.groups) for group in user.groups)
        )


def _names_of(review: Review) -> list[str]:
    """A generated name also counts at the length that it had before the API server cut it short."""
    name, prefix = review.name, str(review.metadata.get("generateName") or "")
    return [name, prefix + name[-5:]] if name == generated_name(prefix, name[-5:]) else [name or prefix]


class Subjects:
    """The containers and image volumes of one object, found by the fields that are in them."""

    def __init__(self, obj: Any) -> None:
        self._obj = obj
        self._found: dict[str, tuple[Any, Image | None]] = {}

    def of(self, field: str) -> tuple[Any, Image | None]:
        """Return the name of the container that a field belongs to, and the image of that container or volume."""
        if field not in self._found:
            name, image = self._written_at(field)
            self._found[field] = name, parsed_or_none(image)
        return self._found[field]

    def _written_at(self, field: str) -> tuple[Any, Any]:
        passed, _ = follow(self._obj, field)
        for (_, key), (items, index) in pairwise(passed):
            if isinstance(index, int) and isinstance(item := items[index], dict):
                if key in CONTAINER_LISTS:
                    return item.get("name"), item.get("image")
                if key == "volumes":
                    return None, follow(item, "image.reference")[1]
            elif key == "annotations" and str(index).startswith(APPARMOR_ANNOTATION):
                name = str(index).removeprefix(APPARMOR_ANNOTATION)
                return name, self._images_by_name.get(name)
        return None, None

    @cached_property
    def _images_by_name(self) -> dict[str, Any]:
        containers = [found for name in CONTAINER_LISTS for found in mappings_in(self._obj.get("spec"), name)]
        return {str(found.get("name")): found.get("image") for found in reversed(containers)}


def _any_match(text: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)
