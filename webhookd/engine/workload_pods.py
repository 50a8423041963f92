"""The review of the Pod that a workload's controller would create."""

from collections.abc import Callable
from functools import cache
from typing import Any

from webhookd.admission.review import Rehearsal, Review, User, encode_raw
from webhookd.admission.violation import Violation
from webhookd.engine.policy_set import PolicySet
from webhookd.field_paths import child_path, follow
from webhookd.kube.admission_plugins import Surroundings, apply_plugins
from webhookd.kube.controller_pods import controller_pod, ordinals_of
from webhookd.kube.decoding import Undecodable, decode_object
from webhookd.kube.objects import GroupVersionKind, Object, generated_name, metadata_of
from webhookd.kube.workloads import PODS, Workload, find_workload

_CONTROLLER_GROUPS = ("system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated")
_MAX_ORDINALS = 100


def workload_of(review: Review, policy_set: PolicySet) -> Workload | None:
    return None if review.attributes.sub_resource else find_workload(review.attributes.resource, policy_set.workloads)


def pod_review(
    obj: Object, template: dict[str, Any], review: Review, policy_set: PolicySet, surroundings: Surroundings
) -> Review | None:
    """The creation of the Pod, by its controller. `obj` is the workload of `review`, in some state.

    Return None if no Pod could be made from the template.
    """
    kind = review.attributes.kind
    name = review.name or generated_name(str(review.metadata.get("generateName") or ""))
    identity = {"apiVersion": f"{kind.group}/{kind.version}".lstrip("/"), "kind": kind.kind}
    workload = {**obj, **identity, "metadata": {**metadata_of(obj), "name": name}}

    def exceptions_to(ordinal: int) -> int:
        return sum(exemption.covers_name(f"{name}-{ordinal}") for exemption in policy_set.exemptions)

    # A StatefulSet's Pods differ only in their names, so the one with the fewest exceptions stands for all.
    ordinal = min(ordinals_of(workload)[:_MAX_ORDINALS], key=exceptions_to)
    try:
        pod, username = controller_pod(workload, template, ordinal)
        pod = decode_object(pod)
    except (AttributeError, TypeError, Undecodable):
        return None
    pod["metadata"]["namespace"] = review.attributes.namespace
    apply_plugins(pod, surroundings)
    attributes = Rehearsal(
        uid=review.attributes.uid,
        operation="CREATE",
        resource=PODS,
        kind=GroupVersionKind("", "v1", "Pod"),
        name=pod["metadata"].get("name", ""),
        namespace=review.attributes.namespace,
        user_info=User(username, groups=_CONTROLLER_GROUPS if username.startswith("system:") else ()),
        object=encode_raw(pod),
    )
    return Review(attributes)


def place_of(field: str | None, pod: Object) -> str:
    """Return the field with the name of its container or volume in place of the index, which a mutator may shift."""
    if item := _named_item(field, pod):
        path, name = item
        return f"{path.partition('[')[0]}[name={name}]{(field or '').removeprefix(path)}"
    return field or ""


def locator(workload: Workload, template: dict[str, Any], pod: Object) -> Callable[[Violation], Violation]:
    """Return a function that moves a violation from the Pod to the same place in the workload."""

    @cache
    def positions_in(list_path: str) -> dict[str, int]:
        listed = follow(template, list_path)[1]
        names = [str(follow(own, "name")[1]) for own in listed] if isinstance(listed, list) else []
        return {name: position for position, name in reversed(list(enumerate(names)))}

    def locate(violation: Violation) -> Violation:
        field = violation.field
        if field and (item := _named_item(field, pod)):
            path, name = item
            list_path = path.partition("[")[0]
            own_path = child_path(list_path, positions_in(list_path).get(name, f"name={name}"))
            field = own_path + field.removeprefix(path)
        return Violation(violation.message, workload.path_to(field), control=violation.control)

    return locate


def _named_item(field: str | None, pod: Object) -> tuple[str, str] | None:
    """Return the path and the name of the item of a list in the Pod's spec that holds the field."""
    passed = follow(pod, field or "")[0]
    if len(passed) < 3 or passed[0][1] != "spec" or not isinstance(index := passed[2][1], int):
        return None
    path, name = f"spec.{passed[1][1]}[{index}]", follow(passed[2][0][index], "name")[1]
    return (path, name) if isinstance(name, str) and (field or "").startswith(path) else None
