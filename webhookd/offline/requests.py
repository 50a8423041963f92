"""The review that the API server would send for a manifest."""

import msgspec

from webhookd.admission.review import MalformedReview, Operation, Rehearsal, Review, User, decode_review, encode_raw
from webhookd.errors import LoadError
from webhookd.kube.admission_plugins import apply_plugins
from webhookd.kube.decoding import Undecodable
from webhookd.kube.objects import GroupVersionKind, GroupVersionResource, Object, is_kind
from webhookd.kube.storing import shares_labels
from webhookd.kube.updating import inherit
from webhookd.offline.offline_cluster import OfflineCluster

_WIPED_ON_CREATE = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink")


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
    if old and operation == "UPDATE" and (old["apiVersion"], old["kind"]) != (obj["apiVersion"], obj["kind"]):
        group = cluster.type_of(obj).kind.group
        if (group, obj["kind"]) not in cluster.unconverted or old["kind"] != obj["kind"]:
            raise LoadError(
                f"the API server would convert the stored object; give it as a {obj['kind']} in {obj['apiVersion']}"
            )
        old = old | {"apiVersion": obj["apiVersion"]}
    try:
        before = (
            cluster.stored(obj)
            if operation == "DELETE"
            else cluster.stored(old)
            if old and operation == "UPDATE"
            else None
        )
        sent = None if operation == "DELETE" else _as_sent(cluster, obj, before)
    except Undecodable as error:
        raise LoadError(str(error)) from None
    found, name = cluster.type_of(obj), (sent or before or {})["metadata"].get("name", "")
    attributes = Rehearsal(
        uid="offline",
        operation=operation,
        resource=found.resource,
        kind=found.kind,
        name=name,
        namespace=name if is_kind(obj, "v1", "Namespace") else cluster.namespace_of(obj),
        user_info=user,
        object=encode_raw(sent),
        old_object=encode_raw(before),
        keeps_status=cluster.keeps_status(obj),
        shares_labels=shares_labels(obj),
        schema=cluster.schema_of(obj),
    )
    return Review(attributes, decoded=sent)


def _as_sent(cluster: OfflineCluster, obj: Object, old: Object | None) -> Object:
    sent, surroundings = cluster.decoded(obj), cluster.surroundings_of(cluster.namespace_of(obj))
    if old is None:
        for key in _WIPED_ON_CREATE:
            sent["metadata"].pop(key, None)
        apply_plugins(sent, surroundings)
        return sent
    own_status = {"status": sent["status"]} if "status" in obj.keys() & sent.keys() else {}
    inherit(sent, old, surroundings, shares_labels=shares_labels(obj))
    return sent | own_status


def stored_review(resource: GroupVersionResource, obj: Object, user: User) -> Review:
    """The creation of an object as the API server has it."""
    metadata = obj["metadata"]
    attributes = Rehearsal(
        uid="stored",
        operation="CREATE",
        resource=resource,
        kind=GroupVersionKind(resource.group, resource.version, obj["kind"]),
        name=metadata["name"],
        namespace=metadata["name"] if resource.resource == "namespaces" else metadata.get("namespace", ""),
        user_info=user,
        object=encode_raw(obj),
        keeps_status=True,
    )
    return Review(attributes, decoded=obj)
