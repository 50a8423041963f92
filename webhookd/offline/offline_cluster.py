"""What is known of the cluster offline: the objects that were given."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from webhookd.errors import suggest
from webhookd.field_paths import follow
from webhookd.kube.builtin_resources import BY_KIND, guess_plural, split_api_version
from webhookd.kube.objects import GroupVersionKind, GroupVersionResource, Object, labels_of, metadata_of
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL
from webhookd.policy.cache import Cache, Store
from webhookd.policy.policy_set import PolicySet


@dataclass(frozen=True)
class ObjectType:
    kind: GroupVersionKind
    resource: GroupVersionResource
    namespaced: bool
    guessed: bool = False  # a custom resource whose CRD was not given


class OfflineCluster:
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
        self.schemas: dict[GroupVersionKind, Any] = {}
        self._learn_from([*(policy_set.native.objects if policy_set.native else ()), *self._objects])

    def _learn_from(self, objects: Iterable[Object]) -> None:
        """Take note of the Namespaces and the CRDs among them."""
        for obj in objects:
            if (obj["apiVersion"], obj["kind"]) == ("v1", "Namespace"):
                self.add_namespace(obj)
            elif obj["kind"] == "CustomResourceDefinition":
                group, kind, plural, scope = (
                    str(follow(obj, f"spec.{path}")[1]) for path in ("group", "names.kind", "names.plural", "scope")
                )
                self.define(group, kind, plural, namespaced=scope != "Cluster")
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

    def define(self, group: str, kind: str, plural: str, *, namespaced: bool) -> None:
        self._custom[group, kind] = (plural, namespaced)

    def type_of(self, obj: Object) -> ObjectType:
        (group, version), kind = split_api_version(obj["apiVersion"]), obj["kind"]
        built_in = BY_KIND.get((group, kind))
        known = (built_in.plural, built_in.namespaced) if built_in else self._custom.get((group, kind))
        plural, namespaced = known or (guess_plural(kind), True)
        return ObjectType(
            GroupVersionKind(group, version, kind), GroupVersionResource(group, version, plural), namespaced, not known
        )

    def misspelling(self, obj: Object) -> str | None:
        """`kind: pod` or a Deployment in `v1` would match no policy, and so look like a pass."""
        found = self.type_of(obj)
        if found.guessed and "." not in found.kind.group and found.kind.version in ("v1", "v1beta1"):
            for built_in in BY_KIND.values():
                if built_in.kind.lower() == found.kind.kind.lower():
                    api_version = f"{built_in.group}/{built_in.version}".lstrip("/")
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
            self._partial_stores[cache] = Store(self._held_by(cache))
        return self._partial_stores[cache]

    def _held_by(self, cache: Cache) -> Iterable[Object]:
        for obj in self._objects:
            found, namespace = self.type_of(obj), self.namespace_of(obj)
            if (
                (found.resource.group, found.resource.resource) == (cache._resource.group, cache._resource.plural)
                and cache._namespace in (None, namespace)
                and cache._selector.matches(labels_of(obj))
                and metadata_of(obj).get("name")
            ):
                yield {**obj, "metadata": {**obj["metadata"], **({"namespace": namespace} if namespace else {})}}
