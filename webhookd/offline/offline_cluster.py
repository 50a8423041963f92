"""What is known of the cluster offline: the objects that were given."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from webhookd.engine.policy_set import PolicySet
from webhookd.errors import suggest
from webhookd.field_paths import follow
from webhookd.kube.builtin_resources import BY_KIND, guess_plural, split_api_version
from webhookd.kube.objects import GroupVersionKind, GroupVersionResource, Object, labels_of, metadata_of
from webhookd.kube.resources import Resource
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL, Selector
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
        self, policy_set: PolicySet, objects: Iterable[Object] = (), default_namespace: str = "default"
    ) -> None:
        self.default_namespace = default_namespace
        self.namespaces: dict[str, Object] = {}
        self.complete_stores: dict[Cache, Store] = {}
        self.partial_reads: set[str] = set()
        self._objects = list(objects)
        self._partial_stores: dict[Cache, Store] = {}
        self._custom: dict[tuple[Any, Any], tuple[str, bool]] = {}
        self._types: dict[tuple[str, str, GroupVersionKind | None], ObjectType] = {}
        self._cluster_scoped_guess: GroupVersionKind | None = None
        self._limit_ranges: dict[str, list[Object]] = {}
        self.unconverted: set[tuple[str, str]] = set()  # the kinds whose versions differ only in name
        self.schemas: dict[GroupVersionKind, Any] = {}
        self.native = None
        if policy_set.native:
            from webhookd.native.definitions import native_set  # brings in CEL

            self.native = native_set(policy_set.native)
        self._learn_from([*(self.native.objects if self.native else ()), *self._objects])

    def _learn_from(self, objects: Iterable[Object]) -> None:
        """Take note of the Namespaces, the LimitRanges and the CRDs among them."""
        for obj in objects:
            if (obj["apiVersion"], obj["kind"]) == ("v1", "Namespace"):
                self.add_namespace(obj)
            elif (obj["apiVersion"], obj["kind"]) == ("v1", "LimitRange"):
                self.add_limit_range(obj)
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
                    self.schemas[served] = follow(version, "schema.openAPIV3Schema")[1]

    def add_namespace(self, obj: Object) -> None:
        name = str(metadata_of(obj).get("name", ""))
        metadata = {key: value for key, value in metadata_of(obj).items() if value and key != "managedFields"}
        metadata["labels"] = {**labels_of(obj), NAMESPACE_NAME_LABEL: name}
        self.namespaces[name] = {
            "spec": {"finalizers": ["kubernetes"]},
            "status": {"phase": "Active"},
            **obj,
            "metadata": metadata,
        }

    async def namespace(self, name: str) -> Object | None:
        return self.namespaces.get(name)

    async def get(self, resource: GroupVersionResource, namespace: str, name: str) -> Object | None:
        return self._by_place.get((resource.group, resource.resource, namespace, name))

    @cached_property
    def _by_place(self) -> dict[tuple[str, str, str, str], Object]:
        placed = ((self.type_of(obj).resource, obj) for obj in self._objects)
        return {
            (resource.group, resource.resource, self.namespace_of(obj), str(metadata_of(obj).get("name"))): obj
            for resource, obj in placed
        }

    def add_limit_range(self, obj: Object) -> None:
        self._limit_ranges.setdefault(self.namespace_of(obj), []).append(obj)

    async def limit_ranges(self, namespace: str, *, fresh: bool = False) -> list[Object]:
        return self._limit_ranges.get(namespace, [])

    async def search(self, resources: Sequence[Resource], namespace: str, selector: Selector, by: float) -> Search:
        search = Search([], [])
        for obj in (obj for obj in self._objects if selector.matches(labels_of(obj))):
            found, own = self.type_of(obj), self.namespace_of(obj)
            if namespace in ("", own) and any(
                resource.matches(found.resource, "", namespaced=found.namespaced) for resource in resources
            ):
                search.found.append((found.resource, obj))
        return search

    def plurals_in(self, group: str) -> list[str]:
        return [plural for (its_group, _), (plural, _) in self._custom.items() if its_group == group]

    def scope_is_unknown(self, obj: Object) -> bool:
        return obj["kind"] != "AdmissionReview" and self.type_of(obj).guessed and not metadata_of(obj).get("namespace")

    @contextmanager
    def taking_as_cluster_scoped(self, kind: GroupVersionKind) -> Iterator[None]:
        self._cluster_scoped_guess = kind
        try:
            yield
        finally:
            self._cluster_scoped_guess = None

    def define(self, group: str, kind: str, plural: str, *, namespaced: bool) -> None:
        self._custom[group, kind] = (plural, namespaced)
        self._types.clear()

    def type_of(self, obj: Object) -> ObjectType:
        key = (obj["apiVersion"], obj["kind"], self._cluster_scoped_guess)
        return self._types.get(key) or self._types.setdefault(key, self._find_type(obj["apiVersion"], obj["kind"]))

    def _find_type(self, api_version: str, kind: str) -> ObjectType:
        group, version = split_api_version(api_version)
        built_in = BY_KIND.get((group, kind))
        known = (built_in.plural, built_in.namespaced) if built_in else self._custom.get((group, kind))
        full_kind = GroupVersionKind(group, version, kind)
        plural, namespaced = known or (guess_plural(kind), full_kind != self._cluster_scoped_guess)
        return ObjectType(full_kind, GroupVersionResource(group, version, plural), namespaced, not known)

    def misspelling(self, obj: Object) -> str | None:
        """`kind: pod` or a Deployment in `v1` would match no policy, and so look like a pass."""
        found = self.type_of(obj)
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
            store = self._partial_stores[cache] = _GivenStore(map(self._in_namespace, held), cache._indexes.values())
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

    def _in_namespace(self, obj: Object) -> Object:
        namespace = self.namespace_of(obj)
        return {**obj, "metadata": {**obj["metadata"], **({"namespace": namespace} if namespace else {})}}
