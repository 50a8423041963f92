"""From a kind that an imported policy names to its resource and its fields' types. A custom kind needs its CRD."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from webhookd.field_paths import follow
from webhookd.importing.exactness import LeftOut
from webhookd.kube.builtin_resources import BUILT_INS, EXEMPT_GROUP, SUBRESOURCES_OF_ANOTHER_KIND
from webhookd.kube.decoding import table
from webhookd.kube.fields import METADATA, is_required, type_of_kind, type_of_part
from webhookd.kube.objects import Object, mappings_in
from webhookd.kube.resources import parse_resource

_SCALARS = ("string", "integer", "number", "boolean", "quantity", "int-or-string", "any")


class Shape(NamedTuple):
    declared: str | dict[str, Any] = "any"  # the name of a built-in's type, or a CRD's schema
    may_be_null: bool = False

    @property
    def type(self) -> str:
        """Return `list`, `map`, or one of the scalars."""
        if isinstance(declared := self.declared, str):
            declared = "string" if declared == "bytes" else declared
            return declared if declared in _SCALARS else "list" if declared.startswith("[]") else "map"
        if declared.get("x-kubernetes-int-or-string"):
            return "int-or-string"
        named = str(declared.get("type"))
        return {"array": "list", "object": "map"}.get(named, named if named in _SCALARS else "any")

    def of(self, key: str | None) -> "Shape":
        """With no key, of any item of a list or a map."""
        if isinstance(declared := self.declared, str):
            struct = table().types.get(declared)
            is_sent_as_null = struct and struct.absent.get(key or "", True) is None and not is_required(declared, key)
            return Shape(type_of_part(declared, key) or "any", bool(is_sent_as_null))
        if key == "metadata" and declared.get("x-kubernetes-embedded-resource"):
            return Shape(METADATA)
        fields = declared["properties"] if isinstance(declared.get("properties"), dict) else {}
        inner = fields.get(key) or declared.get("items") or declared.get("additionalProperties")
        return Shape(inner, bool(inner.get("nullable"))) if isinstance(inner, dict) else Shape()


class Kind(NamedTuple):
    group: str
    name: str
    resource: str  # as a policy file names it
    namespaced: bool
    shape: Shape
    subresource: str = ""

    @property
    def is_pod(self) -> bool:
        return self.resource == "pods"

    @property
    def operations(self) -> tuple[str, ...]:
        return parse_resource(self.resource).possible_operations


class Kinds:
    def __init__(self, crds: Iterable[Object]) -> None:
        self._crds = {str(follow(crd, "metadata.name")[1]): crd.get("spec") for crd in crds}

    def find(self, group: str, version: str, name: str, subresource: str = "") -> list[Kind]:
        """The group and the version may be `*`. Raises LeftOut."""
        if {"*", "?"} & {*name, *subresource}:
            raise LeftOut("it matches kinds by a wildcard", 'list the kinds; `resources: ["*"]` covers namespaced ones')
        found = [*_built_ins(group, version, name, subresource), *self._custom(group, version, name, subresource)]
        if not found:
            named = "/".join(part for part in (group, version, name) if part not in ("", "*"))
            raise LeftOut(f"the kind {named} is not known", "give its CRD with the policies, or use --cluster")
        if any(kind.group == EXEMPT_GROUP for kind in found):
            raise LeftOut(f"the API server sends no {name} to a webhook", "RBAC")
        return found

    def _custom(self, group: str, version: str, name: str, subresource: str) -> Iterator[Kind]:
        for crd, spec in self._crds.items():
            its_group = crd.partition(".")[2]
            if follow(spec, "names.kind")[1] != name or not fnmatchcase(its_group, group):
                continue
            versions = [one for one in mappings_in(spec, "versions") if version in ("*", one.get("name"))]
            schemas = [follow(one, "schema.openAPIV3Schema")[1] or {} for one in versions]
            if not schemas:
                continue
            # Each version is sent as it was written, so a type is known only where they all agree.
            schema: Object = _agreed(schemas) | {"type": "object", "x-kubernetes-embedded-resource": True}
            schema.setdefault("properties", {}).update(apiVersion={"type": "string"}, kind={"type": "string"})
            resource = crd if version == "*" else crd.replace(".", f".{version}.", 1)
            shape = Shape() if subresource in SUBRESOURCES_OF_ANOTHER_KIND else Shape(schema)
            is_namespaced = follow(spec, "scope")[1] != "Cluster"
            yield Kind(its_group, name, f"{resource}/{subresource}".rstrip("/"), is_namespaced, shape, subresource)


def _agreed(schemas: list[Any]) -> dict[str, Any]:
    if not all(isinstance(one, dict) and one.get("type") == schemas[0].get("type") for one in schemas):
        return {}
    agreed = {key: schemas[0][key] for key in ("type", "x-kubernetes-int-or-string") if key in schemas[0]}
    agreed["nullable"] = any(one.get("nullable") for one in schemas)
    for key in ("items", "additionalProperties"):
        if inner := [one[key] for one in schemas if key in one]:
            agreed[key] = _agreed(inner)
    fields = [one["properties"] for one in schemas if isinstance(one.get("properties"), dict)]
    names = {name for each in fields for name in each}
    return agreed | {"properties": {name: _agreed([each[name] for each in fields if name in each]) for name in names}}


def _built_ins(group: str, version: str, name: str, subresource: str) -> Iterator[Kind]:
    for found in BUILT_INS:
        if found.kind == name and fnmatchcase(found.group, group) and version in ("*", *found.versions):
            is_usual = version in ("*", found.version)
            # A bare name stands for the first resource that has it.
            resource = found.plural if is_usual else f"{found.plural}.{version}.{found.group}"
            resource = resource if parse_resource(resource).group == found.group else f"{resource}.{found.group}"
            api_version = f"{found.group}/{found.version if is_usual else version}".lstrip("/")
            declared = None if subresource in SUBRESOURCES_OF_ANOTHER_KIND else type_of_kind(api_version, name)
            resource = f"{resource}/{subresource}".rstrip("/")
            yield Kind(found.group, name, resource, found.namespaced, Shape(declared or "any"), subresource)
