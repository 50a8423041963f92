"""The Pod that a workload's controller would create."""

import copy
from typing import Any, NamedTuple

from webhookd.admission.review import (
    Attributes,
    GroupVersionKind,
    GroupVersionResource,
    Review,
    User,
    encode_raw,
    metadata_of,
)
from webhookd.admission.violation import Violation
from webhookd.field_paths import follow
from webhookd.kube.pod_defaults import apply_pod_defaults
from webhookd.kube.resources import parse_resource

PODS = GroupVersionResource("", "v1", "pods")


class Workload(NamedTuple):
    template_path: str
    controller: str  # the ServiceAccount in kube-system that creates the Pods

    def template(self, obj: Any) -> dict[str, Any] | None:
        template = follow(obj, self.template_path)[1]
        return template if isinstance(template, dict) else None

    def locate(self, violation: Violation) -> Violation:
        """The same violation, with a path into the workload."""
        return Violation(violation.message, ".".join(filter(None, [self.template_path, violation.field])))


WORKLOADS = {
    ("apps", "deployments"): Workload("spec.template", "replicaset-controller"),
    ("apps", "statefulsets"): Workload("spec.template", "statefulset-controller"),
    ("apps", "daemonsets"): Workload("spec.template", "daemon-set-controller"),
    ("batch", "jobs"): Workload("spec.template", "job-controller"),
    ("batch", "cronjobs"): Workload("spec.jobTemplate.spec.template", "job-controller"),
}
WORKLOAD_RULES = tuple((parse_resource(plural), ("CREATE", "UPDATE")) for _, plural in WORKLOADS)
# Only `check` expands the last two. In a cluster they would repeat a Deployment's warning to its controller.
_WRITTEN_BY_HAND = WORKLOADS | {
    ("apps", "replicasets"): Workload("spec.template", "replicaset-controller"),
    ("", "replicationcontrollers"): Workload("spec.template", "replication-controller"),
}


def workload_of(review: Review) -> Workload | None:
    resource = review.attributes.resource
    return None if review.attributes.sub_resource else _WRITTEN_BY_HAND.get((resource.group, resource.resource))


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
