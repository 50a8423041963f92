"""The Pod that a workload's controller would create."""

import copy
from typing import Any

from webhookd.admission.review import Attributes, Review, User, encode_raw
from webhookd.admission.violation import Violation
from webhookd.kube.objects import GroupVersionKind, metadata_of
from webhookd.kube.pod_defaults import apply_pod_defaults
from webhookd.kube.workloads import HAND_WRITTEN_WORKLOADS, PODS, Workload


def workload_of(review: Review) -> Workload | None:
    resource = review.attributes.resource
    return None if review.attributes.sub_resource else HAND_WRITTEN_WORKLOADS.get((resource.group, resource.resource))


def pod_review(workload: Workload, template: dict[str, Any], review: Review) -> Review:
    """A dry-run CREATE of the template's Pod, made by its controller."""
    namespace, prefix = review.attributes.namespace, f"{review.name}-"
    metadata = {str(key): value for key, value in metadata_of(template).items() if key in ("labels", "annotations")}
    kind = review.attributes.kind
    owner_kind = {"Deployment": "ReplicaSet", "CronJob": "Job"}.get(kind.kind, kind.kind)
    owner = {
        "apiVersion": f"{kind.group}/v1".lstrip("/"),
        "kind": owner_kind,
        "name": review.name,
        "uid": "",
        "controller": True,
    }
    metadata.update(name=f"{prefix}xxxxx", generateName=prefix, namespace=namespace, ownerReferences=[owner])
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": copy.deepcopy(template.get("spec") or {})}
    apply_pod_defaults(pod)
    groups = ("system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated")
    attributes = Attributes(
        uid=review.attributes.uid,
        operation="CREATE",
        resource=PODS,
        kind=GroupVersionKind("", "v1", "Pod"),
        name=metadata["name"],
        namespace=namespace,
        user_info=User(f"system:serviceaccount:kube-system:{workload.controller}", groups=groups),
        object=encode_raw(pod),
        dry_run=True,
    )
    return Review(attributes)


def locate(workload: Workload, violation: Violation) -> Violation:
    return Violation(violation.message, workload.path_to(violation.field))
