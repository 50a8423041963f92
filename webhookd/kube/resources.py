"""Resource names as kubectl writes them, and what they match."""

import re
from dataclasses import dataclass, replace

from webhookd.errors import LoadError, closest, suggest
from webhookd.kube.builtin_resources import BUILT_INS, CONNECT_SUBRESOURCES, CREATE_SUBRESOURCES, OWN_GROUPS, BuiltIn
from webhookd.kube.objects import GroupVersionResource

ANY = "*"
# A wildcard leaves these out: the cluster's own heartbeat and access checks must not wait for us.
WILDCARD_SKIPS = (
    ("coordination.k8s.io", "leases"),
    ("", "events"),
    ("events.k8s.io", "events"),
    ("authorization.k8s.io", "localsubjectaccessreviews"),
)
# Custom resources share their names with the newer built-ins, such as podgroups, so only these count as typing errors.
_ESTABLISHED = [built_in for built_in in BUILT_INS if built_in.version != ANY]
_VERSION = re.compile(r"v\d+((alpha|beta)\d+)?")
_NAME = re.compile(r"(\*|[a-z][a-z0-9-]*)(\.[a-z0-9][a-z0-9-]*)*(/[a-z][a-z0-9-]*)?")


@dataclass(frozen=True)
class Resource:
    group: str
    version: str
    plural: str
    subresource: str = ""
    namespaced: bool | None = None  # None for a custom resource, whose scope only its CRD knows
    may_lack_version: bool = False  # the version was implied, and older clusters have only others

    @property
    def readings(self) -> tuple["Resource", ...]:
        """As for kubectl, `widgets.v1.example.com` may also be in a group that is named `v1.example.com`."""
        if self.version == ANY or "." not in self.group or self.group in OWN_GROUPS:
            return (self,)
        return self, replace(self, group=f"{self.version}.{self.group}", version=ANY)

    def is_named(self, group: str, plural: str) -> bool:
        return plural == self.plural and any(reading.group == group for reading in self.readings)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    @property
    def rule_name(self) -> str:
        return f"{self.plural}/{self.subresource}" if self.subresource else self.plural

    @property
    def is_pods(self) -> bool:
        return (self.group, self.rule_name) == ("", "pods")

    @property
    def is_events(self) -> bool:
        return self.plural == "events" and bool(self.namespaced)

    @property
    def may_be_converted(self) -> bool:
        """Whether a rule for it also gets writes that were sent in another version or group."""
        return self.is_events or (self.version != ANY and self.group != "")

    @property
    def may_hold_doubles(self) -> bool:
        """Of Kubernetes' own kinds, only a CRD has a field of that type."""
        return self.plural == ANY or self.namespaced is None or self.group == "apiextensions.k8s.io"

    @property
    def possible_operations(self) -> tuple[str, ...]:
        if self.subresource in CONNECT_SUBRESOURCES:
            return ("CONNECT",)
        if self.subresource in CREATE_SUBRESOURCES or (self.group, self.plural) == ("", "bindings"):
            return ("CREATE",)
        return ("UPDATE",) if self.subresource else ("CREATE", "UPDATE", "DELETE")

    def matches(self, resource: GroupVersionResource, subresource: str, *, namespaced: bool) -> bool:
        if self.plural == ANY:
            if not namespaced or (resource.group, resource.resource) in WILDCARD_SKIPS:
                return False
        elif self.plural != resource.resource:
            return False
        return self.subresource == subresource and any(
            reading.group in (ANY, resource.group)
            and (reading.version in (ANY, resource.version) or self.may_lack_version)
            for reading in self.readings
        )

    def __str__(self) -> str:
        name = self.plural if self.group in ("", ANY) else f"{self.plural}.{self.group}"
        return f"{name}/{self.subresource}" if self.subresource else name


def parse_resource(text: object) -> Resource:
    if not isinstance(text, str):
        raise LoadError(f"a resource is a name like 'pods', not {type(text).__name__}")
    if not _NAME.fullmatch(text):
        hint = suggest(text, (built_in.plural for built_in in BUILT_INS))
        raise LoadError(f"{text!r} is not a resource name like pods, pods/exec or widgets.example.com{hint}")
    name, _, subresource = text.partition("/")
    plural, _, group = name.partition(".")
    version, _, rest = group.partition(".")
    version, group = (version, rest) if _VERSION.fullmatch(version) else ("", group)
    if plural == ANY:
        if subresource:
            raise LoadError(f"{text!r}: a wildcard covers no subresources; name the resource, as in pods/{subresource}")
        _check_group(text, group)
        return Resource(group or ANY, version or ANY, ANY, namespaced=True)
    for built_in in BUILT_INS:
        if built_in.plural == plural and group in ("", built_in.group):
            _check_subresource(built_in, subresource)
            if not built_in.group and version not in ("", built_in.version):
                raise LoadError(f"{text!r}: {plural} has only the version {built_in.version}; leave it out")
            may_lack = not (version or built_in.always_served or built_in.version == ANY)
            version = version or built_in.version
            return Resource(built_in.group, version, plural, subresource, built_in.namespaced, may_lack)
    _check_could_be_custom(text, plural, group, version)
    return Resource(group, version or ANY, plural, subresource)


def _check_subresource(built_in: BuiltIn, subresource: str) -> None:
    if subresource and subresource not in built_in.subresources:
        hint = suggest(subresource, built_in.subresources)
        raise LoadError(f"{built_in.plural} has no subresource {subresource!r} that admission sees{hint}")


def _check_group(text: str, group: str) -> None:
    if _VERSION.fullmatch(group.rpartition(".")[2]):
        raise LoadError(f"{text!r}: the version goes before the group, as in widgets.v1.example.com")
    if "." not in group and group not in OWN_GROUPS:
        raise LoadError(f"{text!r}: unknown group {group!r}{suggest(group, sorted(OWN_GROUPS - {''}))}")


def _check_could_be_custom(text: str, plural: str, group: str, version: str) -> None:
    """A name in one of Kubernetes' own groups is taken for a new resource only with a version, if it is no typo."""
    _check_group(text, group)
    for built_in in _ESTABLISHED:
        singular = plural == built_in.kind.lower() and group in ("", built_in.group)
        if singular or (plural == built_in.plural and built_in.group and group.endswith(".k8s.io") and not version):
            raise LoadError(f"unknown resource {text!r}; did you mean {built_in.plural!r}?")
    siblings = [built_in.plural for built_in in _ESTABLISHED if built_in.group == group or not group]
    if siblings and not (group and version):
        hint = suggest(plural, siblings) + ("" if closest(plural, siblings) else ".")
        other = f"If it is new, write {plural}.v1.{group}" if group else "A custom one is written widgets.example.com"
        raise LoadError(f"unknown resource {text!r}{hint} {other}")
