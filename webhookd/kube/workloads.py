"""The Pod that a workload's controller would create."""

from typing import Any, NamedTuple

from webhookd.field_paths import follow
from webhookd.kube.objects import GroupVersionResource
from webhookd.kube.resources import parse_resource

PODS = GroupVersionResource("", "v1", "pods")


class Workload(NamedTuple):
    template_path: str
    controller: str  # the ServiceAccount in kube-system that creates the Pods

    def template(self, obj: Any) -> dict[str, Any] | None:
        template = follow(obj, self.template_path)[1]
        return template if isinstance(template, dict) else None

    def path_to(self, pod_field: str | None) -> str:
        """Return where a field of the Pod is in the workload."""
        return ".".join(filter(None, [self.template_path, pod_field]))


WORKLOADS = {
    ("apps", "deployments"): Workload("spec.template", "replicaset-controller"),
    ("apps", "statefulsets"): Workload("spec.template", "statefulset-controller"),
    ("apps", "daemonsets"): Workload("spec.template", "daemon-set-controller"),
    ("batch", "jobs"): Workload("spec.template", "job-controller"),
    ("batch", "cronjobs"): Workload("spec.jobTemplate.spec.template", "job-controller"),
}
WORKLOAD_RULES = tuple((parse_resource(plural), ("CREATE", "UPDATE")) for _, plural in WORKLOADS)
# Only `check` expands the last two. In a cluster they would repeat a Deployment's warning to its controller.
HAND_WRITTEN_WORKLOADS = WORKLOADS | {
    ("apps", "replicasets"): Workload("spec.template", "replicaset-controller"),
    ("", "replicationcontrollers"): Workload("spec.template", "replication-controller"),
}
