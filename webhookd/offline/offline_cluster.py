"""What is known of the cluster offline: the objects that were given."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from webhookd.engine.policy_set import PolicySet
from webhookd.errors import suggest
from webhookd.field_paths import follow
from webhookd.kube.admission_plugins import CONSULTED, TOKEN_VOLUME, Surroundings, apply_plugins
from webhookd.kube.builtin_resources import BY_KIND, guess_plural, split_api_version
from webhookd.kube.decoding import Undecodable, decode_object, known_kind
from webhookd.kube.objects import GroupVersionKind, GroupVersionResource, Object, labels_of, metadata_of
from webhookd.kube.resources import Resource
from webhookd.kube.selectors import Selector
from webhookd.kube.storing import prepare_new, shares_labels
from webhookd.policy.cache import Cache
from webhookd.policy.context import ClusterView, Search
from webhookd.policy.store import Store


@dataclass(frozen=True)
class ObjectType:
    kind: GroupVersionKind
    resource: GroupVersionResource
    namespaced: bool
    guessed: bool = False  # a custom resource whose CRD was not given


class _GivenStore(Store):
    """An object of an unknown kind that names no namespace is found both in the default one and in none."""

    unscoped: dict[str, Object]

    def get(self, name: str, namespace: str) -> Object | None:
        return super().get(name, namespace) or (None if namespace else copy.deepcopy(self.unscoped.get(name)))


class OfflineCluster(ClusterView):
    def __init__(
        self,
        policy_set: PolicySet,
        objects: Iterable[Object] = (),
        default_namespace: str = "default",
        *,
        is_in_cluster: bool = False,
    ) -> None:
        """`is_in_cluster` says that the objects to be judged were read from a cluster."""
        self.is_in_cluster = is_in_cluster
        self.default_namespace = default_namespace
        self.namespaces: dict[str, Object] = {}
        self.complete_stores: dict[Cache, Store] = {}
        self.partial_reads: set[str] = set()
        self._objects = list(objects)
        self._partial_stores: dict[Cache, Store] = {}
        self._custom: dict[tuple[Any, Any], tuple[str, bool]] = {}
        self._types: dict[tuple[str, str], ObjectType] = {}
        self._consulted: dict[str, dict[str, dict[str, Object]]] = {}  # by namespace, kind and name
        self.unconverted: set[tuple[str, str]] = set()  # the kinds whose versions differ only in name
        self._versions: dict[GroupVersionKind, Any] = {}  # as their CRDs define them
        self.native = None
        if policy_set.native:
            from webhookd.native.definitions import native_set  # brings in CEL

            self.native = native_set(policy_set.native)
        self._learn_from([*(self.native.objects if self.native else ()), *self._objects])

    def _learn_from(self, objects: Iterable[Object]) -> None:
        """Take note of the Namespaces, the CRDs and what admission plugins look up."""
        for obj in objects:
            if (obj["apiVersion"], obj["kind"]) == ("v1", "Namespace"):
                self.add_namespace(obj)
            elif obj["kind"] in CONSULTED and known_kind(obj):
                self.add_consulted(obj)
            elif obj["kind"] == "CustomResourceDefinition":
                group, kind, plural, scope = (
                    str(follow(obj, f"spec.{path}")[1]) for path in ("group", "names.kind", "names.plural", "scope")
                )
                self.define(group, kind, plural, namespaced=scope != "Cluster")
                if follow(obj, "spec.conversion.strategy")[1] != "Webhook":
                    self.unconverted.add((group, kind))
                versions = follow(obj, "spec.versions")[1]
                for version in versions if isinstance(versions, list) else ():
                    served = GroupVersionKind(group, str(follow(version, "name")[1]), kind)
                    self._versions[served] = version

    def add_namespace(self, obj: Object) -> None:
        name = str(metadata_of(obj).get("name", ""))
        metadata = {key: value for key, value in metadata_of(obj).items() if value and key != "managedFields"}
        self.namespaces[name] = self.looked_up(obj | {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    async def namespace(self, name: str) -> Object | None:
        return self.namespaces.get(name)

    async def get(self, resource: GroupVersionResource, namespace: str, name: str) -> Object | None:
        found = self._by_place.get((resource.group, resource.resource, namespace, name))
        return found and self.looked_up(found)

    @cached_property
    def _by_place(self) -> dict[tuple[str, str, str, str], Object]:
        placed = ((self.type_of(obj).resource, obj) for obj in self._objects)
        return {
            (resource.group, resource.resource, self.namespace_of(obj), str(metadata_of(obj).get("name"))): obj
            for resource, obj in placed
        }

    def add_consulted(self, obj: Object) -> None:
        with suppress(Undecodable):  # the API server would not have stored it
            by_name = self._consulted.setdefault(self.namespace_of(obj), {}).setdefault(obj["kind"], {})
            by_name[metadata_of(obj).get("name", "")] = decode_object(obj)

    async def surroundings(self, namespace: str, *, fresh: bool = False) -> Surroundings:
        return self.surroundings_of(namespace)

    def surroundings_of(self, namespace: str) -> Surroundings:
        known = self._consulted.get("", {}) | self._consulted.get(namespace, {})
        return Surroundings(known, "" if self.is_in_cluster else TOKEN_VOLUME)

    def decoded(self, obj: Object) -> Object:
        """Raises Undecodable."""
        found = self.type_of(obj)
        decoded = decode_object(obj, self.schema_of(obj))
        decoded["metadata"].pop("namespace", None)
        if found.namespaced:
            decoded["metadata"]["namespace"] = self.namespace_of(obj)
        return decoded

    def schema_of(self, obj: Object) -> Any:
        return follow(self._versions.get(self.type_of(obj).kind), "schema.openAPIV3Schema")[1]

    def stored(self, obj: Object) -> Object:
        """One with a uid was read from a cluster. Any other is taken to have been created. Raises Undecodable."""
        stored = self.decoded(obj)
        if "uid" not in stored["metadata"]:
            apply_plugins(stored, self.surroundings_of(self.namespace_of(obj)))
            prepare_new(stored, keeps_status=True, shares_labels=shares_labels(obj))
        return stored

    def keeps_status(self, obj: Object) -> bool:
        if kind := known_kind(obj):
            return obj["kind"] in ("Node", "ServiceCIDR") or not kind.stamps
        return follow(self._versions.get(self.type_of(obj).kind), "subresources.status")[1] is None

    def looked_up(self, obj: Object) -> Object:
        try:
            return self.stored(obj)
        except Undecodable:
            namespace = {"namespace": self.namespace_of(obj)} if self.type_of(obj).namespaced else {}
            return obj | {"metadata": metadata_of(obj) | namespace}

    async def search(self, resources: Sequence[Resource], namespace: str, selector: Selector, by: float) -> Search:
        search = Search([], [])
        for obj in (obj for obj in self._objects if selector.matches(labels_of(obj))):
            found, own = self.type_of(obj), self.namespace_of(obj)
            if namespace in ("", own) and any(
                resource.matches(found.resource, "", namespaced=found.namespaced) for resource in resources
            ):
                search.found.append((found.resource, self.looked_up(obj)))
        return search

    def plurals_in(self, group: str) -> list[str]:
        return [plural for (its_group, _), (plural, _) in self._custom.items() if its_group == group]

    def scope_is_unknown(self, obj: Object) -> bool:
        return obj["kind"] != "AdmissionReview" and self.type_of(obj).guessed and not metadata_of(obj).get("namespace")

    @contextmanager
    def taking_as(self, obj: Object, *, plural: str = "", namespaced: bool = True) -> Iterator[None]:
        """Try another guess about a kind whose CRD was not given."""
        found, key = self.type_of(obj), (obj["apiVersion"], obj["kind"])
        resource = msgspec.structs.replace(found.resource, resource=plural or found.resource.resource)
        self._types[key] = replace(found, resource=resource, namespaced=namespaced)
        try:
            yield
        finally:
            self._types[key] = found

    @cached_property
    def given_resources(self) -> set[tuple[str, str]]:
        return {(found.resource.group, found.resource.resource) for found in map(self.type_of, self._objects)}

    def define(self, group: str, kind: str, plural: str, *, namespaced: bool) -> None:
        self._custom[group, kind] = (plural, namespaced)
        self._types.clear()

    def type_of(self, obj: Object) -> ObjectType:
        key = (obj["apiVersion"], obj["kind"])
        return self._types.get(key) or self._types.setdefault(key, self._find_type(obj["apiVersion"], obj["kind"]))

    def _find_type(self, api_version: str, kind: str) -> ObjectType:
        group, version = split_api_version(api_version)
        built_in = BY_KIND.get((group, kind))
        known = (built_in.plural, built_in.namespaced) if built_in else self._custom.get((group, kind))
        full_kind = GroupVersionKind(group, version, kind)
        plural, namespaced = known or (guess_plural(kind), True)
        return ObjectType(full_kind, GroupVersionResource(group, version, plural), namespaced, not known)

    def misspelling(self, obj: Object) -> str | None:
        """`kind: pod` or a Deployment in `v1` would match no policy, and so look like a pass."""
        found = self.type_of(obj)
        defined = [
            one.version for one in self._versions if (one.group, one.kind) == (found.kind.group, found.kind.kind)
        ]
        if defined and found.kind.version not in defined:
            return f"its CRD has no version {found.kind.version}; write it in {' or '.join(defined)}"
        if found.guessed and "." not in found.kind.group and found.kind.version in ("v1", "v1beta1"):
            for built_in in BY_KIND.values():
                if built_in.kind.lower() == found.kind.kind.lower():
                    api_version = f"{built_in.group}/{built_in.version.replace('*', built_in.versions[-1])}".lstrip("/")
                    return f"{obj['apiVersion']} has no kind {obj['kind']}; write {built_in.kind} in {api_version}"
            return f"{obj['apiVersion']} has no kind {obj['kind']}{suggest(obj['kind'], (kind for _, kind in BY_KIND))}"
        return None

    def namespace_of(self, obj: Object) -> str:
        return str(metadata_of(obj).get("namespace") or self.default_namespace) if self.type_of(obj).namespaced else ""

    def store_for(self, cache: Cache) -> Store:
        if cache in self.complete_stores:
            return self.complete_stores[cache]
        self.partial_reads.add(str(cache._resource))
        if cache not in self._partial_stores:
            held = [obj for obj in self._objects if self._is_held_by(cache, obj)]
            store = self._partial_stores[cache] = _GivenStore(map(self.looked_up, held), cache._indexes.values())
            store.unscoped = {obj["metadata"]["name"]: obj for obj in held if self.scope_is_unknown(obj)}
        return self._partial_stores[cache]

    def _is_held_by(self, cache: Cache, obj: Object) -> bool:
        resource = self.type_of(obj).resource
        return bool(
            cache._resource.is_named(resource.group, resource.resource)
            and cache._namespace in (None, self.namespace_of(obj))
            and cache._name in (None, metadata_of(obj).get("name"))
            and cache._selector.matches(labels_of(obj))
            and metadata_of(obj).get("name")
        )
