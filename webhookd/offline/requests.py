"""The review that the API server would send for a manifest."""

import base64
from typing import Any

import msgspec

from webhookd.admission.review import Attributes, MalformedReview, Operation, Review, User, decode_review, encode_raw
from webhookd.errors import LoadError
from webhookd.kube.builtin_resources import BY_KIND
from webhookd.kube.custom_resources import apply_schema
from webhookd.kube.decoding import decode_pod_spec, decode_service
from webhookd.kube.objects import GroupVersionKind, GroupVersionResource, Object
from webhookd.kube.pod_defaults import apply_pod_defaults
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL
from webhookd.kube.workloads import PODS, find_workload
from webhookd.offline.offline_cluster import OfflineCluster

_REPLICATED = ("Deployment", "StatefulSet", "ReplicaSet")


def user_named(username: str, groups: tuple[str, ...] = ()) -> User:
    parts = username.split(":")
    is_account = len(parts) == 4 and parts[:2] == ["system", "serviceaccount"]
    implied = ("system:serviceaccounts", f"system:serviceaccounts:{parts[2]}") if is_account else ()
    return User(username, groups=tuple(dict.fromkeys([*groups, *implied, "system:authenticated"])))


def review_of(
    cluster: OfflineCluster, obj: Object, old: Object | None, operation: Operation | None, user: User
) -> Review:
    """On DELETE, `obj` is what is being deleted. A captured review is taken as it stands."""
    if obj["kind"] == "AdmissionReview":
        try:
            review = decode_review(msgspec.json.encode(obj))
            _ = review.object, review.old_object
        except MalformedReview as error:
            raise LoadError(str(error)) from None
        return review
    operation = operation or ("UPDATE" if old else "CREATE")
    if operation == "UPDATE" and old is None:
        raise LoadError("an UPDATE needs the stored object; give one of the same kind and name with --old")
    if problem := cluster.misspelling(obj):
        raise LoadError(problem)
    found, sent = cluster.type_of(obj), as_received(cluster, obj)
    before = sent if operation == "DELETE" else old and as_received(cluster, old)
    name = sent["metadata"].get("name", "")
    attributes = Attributes(
        uid="offline",
        operation=operation,
        resource=found.resource,
        kind=found.kind,
        name=name,
        namespace=name if found.resource.resource == "namespaces" else cluster.namespace_of(obj),
        user_info=user,
        object=encode_raw(None if operation == "DELETE" else sent),
        old_object=encode_raw(None if operation == "CREATE" else before),
        dry_run=True,
    )
    return Review(attributes)


def stored_review(resource: GroupVersionResource, obj: Object, user: User) -> Review:
    """A dry-run CREATE of an object as the API server has it."""
    metadata = obj["metadata"]
    attributes = Attributes(
        uid="stored",
        operation="CREATE",
        resource=resource,
        kind=GroupVersionKind(resource.group, resource.version, obj["kind"]),
        name=metadata["name"],
        namespace=metadata["name"] if resource.resource == "namespaces" else metadata.get("namespace", ""),
        user_info=user,
        object=encode_raw(obj),
        dry_run=True,
    )
    return Review(attributes, decoded=obj)


def as_received(cluster: OfflineCluster, obj: Object) -> Object:
    found = cluster.type_of(obj)
    # The API server decodes a built-in kind into a struct, which forgets nulls and empty lists.
    decoded = _without_empties(obj) if (found.kind.group, found.kind.kind) in BY_KIND else dict(obj)
    received: Object = apply_schema(decoded, cluster.schemas.get(found.kind), is_resource=True)
    metadata = {key: value for key, value in _without_empties(received.get("metadata") or {}).items() if value != {}}
    received["metadata"] = metadata
    metadata.pop("namespace", None)
    if found.namespaced:
        metadata["namespace"] = cluster.namespace_of(obj)
    workload = find_workload(found.resource)
    if workload and workload.is_built_in and (template := workload.template(received)):
        decode_pod_spec(template)
    if found.resource == PODS:
        decode_pod_spec(received)
        apply_pod_defaults(received)
    elif found.resource.group == "apps" and obj["kind"] in _REPLICATED and isinstance(received.get("spec"), dict):
        received["spec"].setdefault("replicas", 1)
    elif (obj["apiVersion"], obj["kind"]) == ("v1", "Namespace"):
        metadata.setdefault("labels", {})[NAMESPACE_NAME_LABEL] = metadata.get("name", "")
    elif (obj["apiVersion"], obj["kind"]) == ("v1", "Service"):
        decode_service(received)
    elif (obj["apiVersion"], obj["kind"]) == ("v1", "Secret"):
        received.setdefault("type", "Opaque")
        if isinstance(text := received.pop("stringData", None), dict) and isinstance(received.get("data", {}), dict):
            encoded = {key: base64.b64encode(str(value).encode()).decode() for key, value in text.items()}
            received["data"] = received.get("data", {}) | encoded
    return received


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: item if type(item) is str else _without_empties(item)
            for key, item in value.items()
            if item is not None and item != []
        }
    return [_without_empties(item) for item in value] if isinstance(value, list) else value
