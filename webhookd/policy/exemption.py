"""An entry under `exceptions:`. The class has another name so that it is not taken for a Python exception."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any

from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.field_paths import follow
from webhookd.kube.images import DOCKER_HUB, DOCKER_HUB_HOSTS, parse_image
from webhookd.kube.objects import APPARMOR_ANNOTATION, CONTAINER_LISTS, generated_name, labels_of, mappings_in
from webhookd.kube.selectors import Selector
from webhookd.timestamps import format_time


@dataclass(frozen=True)
class Exemption:
    """Every criterion that is given must hold, but any one of `users`, `groups` and `service_accounts` will do."""

    policy: str
    reason: str
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector = Selector()  # the engine applies it, since that takes a lookup
    names: tuple[str, ...] = ()
    labels: Selector = Selector()
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    service_accounts: tuple[str, ...] = ()
    containers: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    expires: float | None = None
    origin: str = ""

    @property
    def is_narrow(self) -> bool:
        """True if the policy still runs, and only some of its violations are dropped."""
        return bool(self.containers or self.images or self.controls)

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires

    @property
    def scope(self) -> str:
        criteria = {
            "namespaces": self.namespaces,
            "namespaceSelector": self.namespace_selector.requirements,
            "names": self.names,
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

    def covers(self, review: Review, now: float) -> bool:
        return (
            not self.has_expired(now)
            and (not self.namespaces or _any_match(review.attributes.namespace, self.namespaces))
            and (not self.names or any(map(self.covers_name, _names_of(review))))
            and self.labels.matches(labels_of(review.object or review.old_object))
            and self._covers_user(review)
        )

    def covers_name(self, name: str) -> bool:
        return _any_match(name, self.names)

    def drops(self, violation: Violation, obj: Any) -> bool:
        if self.controls and violation.control not in self.controls:
            return False
        container, image = _subject_of(violation.field or "", obj)
        if self.containers and not (isinstance(container, str) and _any_match(container, self.containers)):
            return False
        return not self.images or (isinstance(image, str) and _image_matches(image, self.images))

    def _covers_user(self, review: Review) -> bool:
        user = review.attributes.user_info
        accounts = tuple(f"system:serviceaccount:{account.replace('/', ':')}" for account in self.service_accounts)
        return (
            not (self.users or self.groups or accounts)
            or _any_match(user.username, self.users + accounts)
            or any(_any_match(group, self.groups) for group in user.groups)
        )


def _names_of(review: Review) -> list[str]:
    """A generated name also counts at the length that it had before the API server cut it short."""
    name, prefix = review.name, str(review.metadata.get("generateName") or "")
    return [name, prefix + name[-5:]] if name == generated_name(prefix, name[-5:]) else [name or prefix]


def _subject_of(field: str, obj: Any) -> tuple[Any, Any]:
    """Return the name of the container that a field belongs to, and the image of that container or volume."""
    passed, _ = follow(obj, field)
    for (_, key), (items, index) in pairwise(passed):
        if isinstance(index, int) and isinstance(item := items[index], dict):
            if key in CONTAINER_LISTS:
                return item.get("name"), item.get("image")
            if key == "volumes":
                return None, follow(item, "image.reference")[1]
        elif key == "annotations" and str(index).startswith(APPARMOR_ANNOTATION):
            containers = (found for name in CONTAINER_LISTS for found in mappings_in(obj.get("spec"), name))
            name = str(index).removeprefix(APPARMOR_ANNOTATION)
            return name, next((found.get("image") for found in containers if found.get("name") == name), None)
    return None, None


def _image_matches(written: str, patterns: Iterable[str]) -> bool:
    """A wildcard in the first component stays in it, so that `*.example.com/*` takes no other registry."""
    try:
        image = parse_image(written)
    except ValueError:
        return _any_match(written, tuple(patterns))
    names = [image.name]
    if image.registry == DOCKER_HUB:
        short = [image.repository, image.repository.removeprefix("library/")]
        names += [*short, *(f"{host}/{name}" for host in DOCKER_HUB_HOSTS for name in short)]
    tags, digests = {"", f":{image.tag}" if image.tag else ""}, {"", f"@{image.digest}" if image.digest else ""}
    forms = [name + tag + digest for name in names for tag in tags for digest in digests]

    def matches(form: str, pattern: str) -> bool:
        host, own_host = pattern.partition("/")[0], form.partition("/")[0]
        # With no dot, a pattern starts with a user of Docker Hub and not with a host.
        is_other_host = "/" in form and "." in own_host and "." not in host and host != "*"
        return not is_other_host and all(map(fnmatchcase, form.partition("/"), pattern.partition("/")))

    return any(pattern == "*" or matches(form, pattern) for form in forms for pattern in patterns)


def _any_match(text: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)
