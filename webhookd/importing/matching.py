"""Kyverno's `match` and `exclude`: as a policy's options where one means the same, and otherwise as CEL."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec

from webhookd.importing.exactness import LeftOut, Strict
from webhookd.importing.kinds import Kind, Kinds, Shape
from webhookd.importing.logic import Logic, all_of, any_of, negated
from webhookd.importing.places import Place, fits, has_wildcard, matches_any
from webhookd.kube.objects import Object
from webhookd.kube.selectors import parse_selector

_VERSION = re.compile(r"v\d((alpha|beta)\d)?|\*")
_TEXT = {"type": "string"}
_USER = {"type": "object", "properties": {"username": _TEXT, "groups": {"type": "array", "items": _TEXT}}}
REQUEST = Place(
    ("request",), Shape({"type": "object", "properties": {"name": _TEXT, "namespace": _TEXT, "userInfo": _USER}})
)
USER = REQUEST["userInfo"].assumed


class Subject(Strict):
    kind: Literal["User", "Group", "ServiceAccount"]
    name: str
    namespace: str = ""
    api_group: str = ""

    @property
    def username(self) -> str:
        return self.name if self.kind == "User" else f"system:serviceaccount:{self.namespace}:{self.name}"


class Resources(Strict):
    kinds: list[str] = []
    name: str = ""
    names: list[str] = []
    namespaces: list[str] = []
    annotations: dict[str, str] = {}
    selector: dict[str, Any] | None = None
    namespace_selector: dict[str, Any] | None = None
    operations: list[Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]] = []


class Filter(Strict):
    resources: Resources = msgspec.field(default_factory=Resources)
    subjects: list[Subject] = []
    roles: list[str] = []
    cluster_roles: list[str] = []


class Filters(Filter):
    any: list[Filter] = []
    all: list[Filter] = []

    @property
    def listed(self) -> list[Filter]:
        return self.any or self.all or [Filter(**{key: getattr(self, key) for key in Filter.__struct_fields__})]

    @property
    def needs_all(self) -> bool:
        return not self.any and len(self.all) > 1


class Write(NamedTuple):
    kind: Kind
    operation: str

    @property
    def object(self) -> Place:
        """What it is about, which for a deletion is the old object."""
        return Place(("oldObject" if self.operation == "DELETE" else "object",), self.kind.shape)

    def in_namespaces(self, globs: Sequence[str]) -> Logic:
        if self.kind.resource == "namespaces":
            return self.is_named(globs)
        return matches_any("request.namespace", globs) if self.kind.namespaced else any(fits(one, "") for one in globs)

    def is_named(self, globs: Sequence[str]) -> Logic:
        metadata = self.object["metadata"]
        name = metadata["name"].or_else(metadata["generateName"].or_else('""'))
        return matches_any("request.name" if self.kind.subresource else name, globs)

    def metadata(self, key: str) -> Place:
        if self.kind.shape.type == "any":
            raise LeftOut(f"it selects by {key} that a request for {self.kind.resource} does not hold", "Python")
        return self.object["metadata"][key]


def selected_by(selector: Mapping[str, Any], labels: Place) -> Logic:
    wild = {key: value for key, value in (selector.get("matchLabels") or {}).items() if has_wildcard(f"{key}{value}")}
    plain = {key: value for key, value in (selector.get("matchLabels") or {}).items() if key not in wild}
    tests = [_has_pair(labels, str(key), str(value)) for key, value in wild.items()]
    for key, operator, values in parse_selector({**selector, "matchLabels": plain}).requirements:
        found = (
            labels[key].passes(partial(matches_any, globs=values), if_missing=False) if values else labels[key].has_key
        )
        tests.append(found if operator in ("In", "Exists") else negated(found))
    return all_of(*tests)


def _has_pair(pairs: Place, key: str, value: str) -> Logic:
    if not has_wildcard(key):
        return pairs[key].passes(partial(matches_any, globs=[value]), if_missing=False)
    return pairs.some(lambda found: all_of(matches_any(found.text, [key]), matches_any(pairs.at(found).text, [value])))


def kind_parts(selector: str) -> tuple[str, str, str, str]:
    """Return the group, version, kind and subresource of text such as `apps/v1/Deployment` or `Pod/exec`."""
    *parts, last = selector.split("/")
    parts += last.split(".")
    if len(parts) == 1 or (len(parts) == 2 and not _VERSION.fullmatch(parts[0])):
        parts = ["*", "*", *parts]
    elif len(parts) < 4 and _VERSION.fullmatch(parts[0]):
        parts = ["*", *parts]
    group, version, kind, subresource = [*parts, ""][:4]
    if len(parts) > 4:
        raise LeftOut(f"the kind {selector!r} is not understood")
    return group, version, kind, subresource


class Scope:
    """Which writes a rule judges."""

    def __init__(self, match: Filters, exclude: Filters, kinds: Kinds, own_namespace: str) -> None:
        self._kinds, self._own_namespace = kinds, own_namespace
        self._match, self._exclude = match, exclude
        if any(one.roles or one.cluster_roles for one in (*match.listed, *exclude.listed)):
            raise LeftOut("it depends on the writer's roles", "an exception with `groups` or `serviceAccounts`")
        if not (all if not match.needs_all else any)(one.resources.kinds for one in match.listed):
            raise LeftOut("a part of its `match` names no kind", "list the kinds")

    @property
    def names_operations(self) -> bool:
        return any(one.resources.operations for one in self._match.listed)

    def writes(self) -> Iterator[Write]:
        found = (kind for one in self._match.listed for name in one.resources.kinds for kind in self._found(name))
        for kind in {kind.resource: kind for kind in found if kind.namespaced or not self._own_namespace}.values():
            yield from (Write(kind, operation) for operation in kind.operations)

    def _found(self, selector: str) -> list[Kind]:
        return self._kinds.find(*kind_parts(selector))

    def of(self, write: Write) -> tuple[Object, Logic]:
        """Return the options that narrow it, and the condition that is left."""
        options: Object = {"namespaces": [self._own_namespace]} if self._own_namespace else {}
        matching, excluding = (
            [one for one in filters.listed if filters.needs_all or self._reaches(one, write)]
            for filters in (self._match, self._exclude)
        )
        if write.kind.namespaced:
            if len(matching) == 1:
                matching = [_lifted(matching[0], options)]
            if not self._exclude.needs_all:
                excluding = list(_without_namespaces(excluding, options))
        is_matched = (all_of if self._match.needs_all else any_of)(*(self._holds(one, write) for one in matching))
        excluded = (one != Filter() and self._holds(one, write) for one in excluding)
        return options, all_of(is_matched, negated((all_of if self._exclude.needs_all else any_of)(*excluded)))

    def _reaches(self, given: Filter, write: Write) -> bool:
        def is_kind(selector: str) -> bool:
            group, version, name, subresource = kind_parts(selector)
            if not (fits(group, write.kind.group) and fits(name, write.kind.name)):
                return False
            if version == "*":
                return fits(subresource, write.kind.subresource)
            return any(kind.resource == write.kind.resource for kind in self._found(selector))

        resources = given.resources
        return (not resources.operations or write.operation in resources.operations) and any(
            map(is_kind, resources.kinds or ["*/*/*/*"])
        )

    def _holds(self, given: Filter, write: Write) -> Logic:
        if not self._reaches(given, write):
            return False
        resources = given.resources
        tests = [write.is_named(globs) for globs in ([resources.name] * bool(resources.name), resources.names) if globs]
        tests += [write.in_namespaces(resources.namespaces)] if resources.namespaces else []
        tests += (_has_pair(write.metadata("annotations"), *pair) for pair in resources.annotations.items())
        if resources.selector is not None:
            tests.append(selected_by(resources.selector, write.metadata("labels")))
        if resources.namespace_selector is not None:
            if not write.kind.namespaced:
                raise LeftOut(f"it has a namespaceSelector on {write.kind.resource}, which are in no namespace")
            namespace = Place(("namespaceObject",), Shape("core.v1.Namespace"))["metadata"].assumed
            tests.append(selected_by(resources.namespace_selector, namespace["labels"]))
        if given.subjects:
            users = [one.username for one in given.subjects if one.kind != "Group"]
            groups = [one.name for one in given.subjects if one.kind == "Group"]
            in_group = USER["groups"].some(lambda group: matches_any(group.text, groups))
            tests.append(any_of(matches_any(USER["username"].assumed.text, users), in_group))
        return all_of(*tests)


def _lifted(given: Filter, options: Object) -> Filter:
    """Move to the options what they can say, and return the rest."""
    resources = given.resources
    if resources.namespaces and not options and not has_wildcard("".join(resources.namespaces)):
        options["namespaces"], resources = resources.namespaces, msgspec.structs.replace(resources, namespaces=[])
    if resources.namespace_selector and not has_wildcard(str(resources.namespace_selector)):
        options["namespaceSelector"] = resources.namespace_selector
        resources = msgspec.structs.replace(resources, namespace_selector=None)
    return msgspec.structs.replace(given, resources=resources)


def _without_namespaces(excluding: Sequence[Filter], options: Object) -> Iterator[Filter]:
    for one in excluding:
        names, rest = one.resources.namespaces, msgspec.structs.replace(one.resources, kinds=[], operations=[])
        is_plain = names and not has_wildcard("".join(names)) and "namespaces" not in options
        if is_plain and not one.subjects and rest == Resources(namespaces=names):
            options["excludeNamespaces"] = [*options.get("excludeNamespaces", ()), *names]
        else:
            yield one
