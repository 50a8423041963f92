"""The Pod that each controller makes from its template. docs/reference/policies.md lists what cannot be foreseen."""

import copy
from collections.abc import Callable
from typing import Any

from webhookd.field_paths import follow
from webhookd.kube.dependent_defaults import TEMPLATE_GENERATION
from webhookd.kube.objects import Object, annotations_of, mappings_in, metadata_of
from webhookd.kube.storing import JOB_LABELS, UID

# Stand-ins of the usual length, for values that the controller or the API server chooses.
HASH, MINUTE, NODE = "xxxxxxxxxx", "30000000", "xxxxx"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_STATEFUL_LABELS = ("controller-revision-hash", "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")
CONTROLLERS_LABELS = (
    *JOB_LABELS,
    *_STATEFUL_LABELS,
    _COMPLETION_INDEX,
    "pod-template-hash",
    "pod-template-generation",
)
_DAEMON_TOLERATIONS = {
    "NoExecute": ("not-ready", "unreachable"),
    "NoSchedule": ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
}


def controller_pod(workload: Object, template: dict[str, Any], ordinal: int = 0) -> tuple[Object, str]:
    """Return the Pod as it is sent to the API server, and the user who sends it. `ordinal` is for a StatefulSet."""
    given = metadata_of(template)
    metadata = {key: copy.deepcopy(given.get(key)) for key in ("labels", "annotations", "finalizers")}
    spec = copy.deepcopy(template["spec"]) if isinstance(template.get("spec"), dict) else {}
    pod = _Pod(workload, metadata, spec, ordinal)
    pod.own(workload["apiVersion"], workload["kind"], pod.workload_name)
    kind = f"{workload['apiVersion'].rpartition('/')[0]}/{workload['kind']}"
    controller, finish = _CONTROLLERS.get(kind, ("", None))
    if finish:
        finish(pod)
    made = {"apiVersion": "v1", "kind": "Pod", "metadata": {key: item for key, item in metadata.items() if item}}
    user = f"system:serviceaccount:kube-system:{controller}" if controller else "webhookd:unknown-controller"
    return made | {"spec": spec}, user


def ordinals_of(workload: Object) -> range:
    if (workload["apiVersion"], workload["kind"]) != ("apps/v1", "StatefulSet"):
        return range(1)
    start, replicas = (follow(workload, path)[1] for path in ("spec.ordinals.start", "spec.replicas"))
    start = start if type(start) is int else 0
    return range(start, start + max(replicas if type(replicas) is int else 1, 1))


class _Pod:
    def __init__(self, workload: Object, metadata: dict[str, Any], spec: dict[str, Any], ordinal: int) -> None:
        self.workload, self.metadata, self.spec, self.ordinal = workload, metadata, spec, ordinal
        self.workload_name = str(metadata_of(workload).get("name") or "")

    def own(self, api_version: str, kind: str, name: str) -> None:
        owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": UID}
        self.metadata["ownerReferences"] = [owner | {"controller": True, "blockOwnerDeletion": True}]
        self.metadata["generateName"] = f"{name}-"

    def add(self, section: str, values: dict[str, str]) -> None:
        self.metadata[section] = (self.metadata[section] if isinstance(self.metadata[section], dict) else {}) | values


def _through_replica_set(label: str) -> Callable[[_Pod], None]:
    def finish(pod: _Pod) -> None:
        pod.own("apps/v1", "ReplicaSet", f"{pod.workload_name[: 252 - len(HASH)]}-{HASH}")
        pod.add("labels", {label: HASH})

    return finish


def _stateful(pod: _Pod) -> None:
    name = pod.metadata["name"] = pod.spec["hostname"] = f"{pod.workload_name}-{pod.ordinal}"
    pod.add("labels", dict(zip(_STATEFUL_LABELS, (f"{pod.workload_name}-{HASH}", name, str(pod.ordinal)), strict=True)))
    pod.spec.pop("subdomain", None)
    if service := pod.workload["spec"].get("serviceName"):
        pod.spec["subdomain"] = service
    claims = [metadata_of(claim).get("name") for claim in mappings_in(pod.workload["spec"], "volumeClaimTemplates")]
    if claims:
        claimed = set(map(str, claims))
        kept = [volume for volume in mappings_in(pod.spec, "volumes") if str(volume.get("name")) not in claimed]
        added = [{"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}"}} for claim in claims]
        pod.spec["volumes"] = [*added, *kept]


def _daemon(pod: _Pod) -> None:
    generation = annotations_of(pod.workload).get(TEMPLATE_GENERATION, "0")
    generation = "1" if generation == "0" else generation  # as it will be once it is stored
    pod.add("labels", {"controller-revision-hash": HASH, "pod-template-generation": generation})
    added = [(effect, name) for effect, names in _DAEMON_TOLERATIONS.items() for name in names]
    added += [("NoSchedule", "network-unavailable")] if pod.spec.get("hostNetwork") else []
    tolerations = list(mappings_in(pod.spec, "tolerations"))
    for effect, name in added:
        wanted = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        replaced = [wanted if wanted.items() <= own.items() else own for own in tolerations]
        tolerations = replaced if wanted in replaced else [*replaced, wanted]
    pod.spec["tolerations"] = tolerations
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [NODE]}]}
    node_affinity = pod.spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    node_affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [on_node]}


def _job(pod: _Pod) -> None:
    name, job = pod.workload_name, pod.workload["spec"]
    if pod.workload["kind"] == "CronJob":
        name, job = f"{name}-{MINUTE}", job["jobTemplate"]["spec"]
        pod.own("batch/v1", "Job", name)
    if not job.get("manualSelector"):
        pod.add("labels", {label: name if label.endswith("name") else UID for label in JOB_LABELS})
    pod.metadata["finalizers"] = [*(pod.metadata["finalizers"] or ()), "batch.kubernetes.io/job-tracking"]
    if job.get("completionMode") != "Indexed":
        return
    pod.metadata["generateName"], pod.spec["hostname"] = f"{name[:55]}-0-", f"{name}-0"
    pod.add("labels", {_COMPLETION_INDEX: "0"})
    pod.add("annotations", {_COMPLETION_INDEX: "0"})
    if job.get("backoffLimitPerIndex") is not None:
        pod.add("annotations", {"batch.kubernetes.io/job-index-failure-count": "0"})
    source = {"apiVersion": "v1", "fieldPath": f"metadata.labels['{_COMPLETION_INDEX}']"}
    for container in (*mappings_in(pod.spec, "initContainers"), *mappings_in(pod.spec, "containers")):
        if all(variable.get("name") != "JOB_COMPLETION_INDEX" for variable in mappings_in(container, "env")):
            index = {"name": "JOB_COMPLETION_INDEX", "valueFrom": {"fieldRef": dict(source)}}
            container["env"] = [*mappings_in(container, "env"), index]


# For each kind, the ServiceAccount that creates its Pods, and what is added to the template.
_CONTROLLERS: dict[str, tuple[str, Callable[[_Pod], None] | None]] = {
    "apps/Deployment": ("replicaset-controller", _through_replica_set("pod-template-hash")),
    "argoproj.io/Rollout": ("replicaset-controller", _through_replica_set("rollouts-pod-template-hash")),
    "apps/ReplicaSet": ("replicaset-controller", None),
    "/ReplicationController": ("replication-controller", None),
    "apps/StatefulSet": ("statefulset-controller", _stateful),
    "apps/DaemonSet": ("daemon-set-controller", _daemon),
    "batch/Job": ("job-controller", _job),
    "batch/CronJob": ("job-controller", _job),
}
