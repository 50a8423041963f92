"""What the API server does to a new, decoded object after its mutators and before its validators."""

import copy
import time
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

from webhookd.field_paths import follow
from webhookd.kube.decoding import decode_object, known_kind
from webhookd.kube.dependent_defaults import TEMPLATE_GENERATION
from webhookd.kube.objects import (
    APPARMOR_ANNOTATION,
    MIRROR_ANNOTATION,
    Object,
    annotations_of,
    generated_name,
    is_kind,
    labels_of,
    mappings_in,
)
from webhookd.kube.pod_resources import quality_of_service
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL
from webhookd.timestamps import format_time

# Stand-ins for values that the API server makes up.
UID, _CLUSTER_IP, _FIRST_NODE_PORT = "00000000-0000-0000-0000-000000000000", "10.96.0.100", 30000
JOB_LABELS = ("job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid")
_CUSTOM_STAMPS = ("uid", "creationTimestamp", "generation")
_APPARMOR_TYPES = {"runtime/default": "RuntimeDefault", "unconfined": "Unconfined"}


def stamp(obj: Object) -> None:
    """Give it a name, a uid, a time and a generation, unless it has them."""
    metadata, kind = obj["metadata"], known_kind(obj)
    stamps = kind.stamps if kind else _CUSTOM_STAMPS
    if stamps and not metadata.get("name") and (prefix := metadata.get("generateName")):
        metadata["name"] = generated_name(str(prefix))
    made_up = {"uid": UID, "creationTimestamp": _now(), "generation": 1}
    metadata |= {key: metadata.get(key) or made_up[key] for key in stamps}


def prepare_new(obj: Object, *, keeps_status: bool, shares_labels: bool) -> None:
    kind = known_kind(obj)
    if not keeps_status and obj.pop("status", None) is not None and kind:
        obj["status"] = copy.deepcopy(_empty_status(obj["apiVersion"], obj["kind"]))
    stamp(obj)
    if kind and (prepare := _PREPARERS.get(obj["kind"])):
        prepare(obj)
    if shares_labels:
        obj["metadata"]["labels"] = dict(obj["spec"]["template"]["metadata"]["labels"])


def shares_labels(manifest: Object) -> bool:
    """A Job with no labels is given its template's very map, and so also what is added to that later."""
    is_bare_job = is_kind(manifest, "batch/v1", "Job") and not labels_of(manifest)
    return is_bare_job and bool(labels_of(follow(manifest, "spec.template")[1]))


@cache
def _empty_status(api_version: str, kind: str) -> Any:
    if kind == "PersistentVolumeClaim":
        return {}  # its phase is a default, which comes back only once it is stored
    return decode_object({"apiVersion": api_version, "kind": kind}).get("status", {})


def _now() -> str:
    return format_time(time.time())


def _pod(pod: Object) -> None:
    spec, status = pod["spec"], pod["status"]
    if not status:
        status |= {"phase": "Pending", "qosClass": quality_of_service(spec)}
        if "schedulingGates" in spec:
            message = "Scheduling is blocked due to non-empty scheduling gates"
            times = {"lastProbeTime": None, "lastTransitionTime": _now()}
            gated = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "message": message}
            status["conditions"] = [gated | times]
    for term in (*_affinity_terms(spec), *spec.get("topologySpreadConstraints", ())):
        _select_by_own_labels(term, pod["metadata"].get("labels", {}))
    if (annotations := annotations_of(pod)) and MIRROR_ANNOTATION not in annotations:
        for container in (*spec.get("initContainers", ()), *(spec["containers"] or ())):
            profile = _apparmor_profile(annotations.get(APPARMOR_ANNOTATION + container["name"], ""))
            if profile and profile != spec["securityContext"].get("appArmorProfile"):
                container.setdefault("securityContext", {}).setdefault("appArmorProfile", profile)


def _affinity_terms(spec: Object) -> list[Object]:
    terms: list[Object] = []
    for affinity in map(spec.get("affinity", {}).get, ("podAffinity", "podAntiAffinity")):
        terms += mappings_in(affinity, "requiredDuringSchedulingIgnoredDuringExecution")
        terms += (
            one["podAffinityTerm"] for one in mappings_in(affinity, "preferredDuringSchedulingIgnoredDuringExecution")
        )
    return terms


def _select_by_own_labels(term: Object, labels: dict[str, str]) -> None:
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        for key in (key for key in term.get(field, ()) if key in labels and "labelSelector" in term):
            added = {"key": key, "operator": operator, "values": [labels[key]]}
            if added not in (expressions := term["labelSelector"].setdefault("matchExpressions", [])):
                expressions.append(added)


def _apparmor_profile(annotation: str) -> Object | None:
    if annotation.startswith("localhost/"):
        return {"type": "Localhost", "localhostProfile": annotation.removeprefix("localhost/")}
    return {"type": _APPARMOR_TYPES[annotation]} if annotation in _APPARMOR_TYPES else None


def _service(service: Object) -> None:
    """As in a cluster with IPv4 alone."""
    spec = service["spec"]
    if spec["type"] == "ExternalName":
        return
    spec.setdefault("clusterIPs", [spec.setdefault("clusterIP", _CLUSTER_IP)])
    is_any_family = spec["clusterIP"] == "None" and "selector" not in spec
    spec.setdefault("ipFamilyPolicy", "RequireDualStack" if is_any_family else "SingleStack")
    families = spec.setdefault("ipFamilies", ["IPv4"])
    if is_any_family and spec["ipFamilyPolicy"] != "SingleStack" and len(families) == 1:
        families.append("IPv6" if families == ["IPv4"] else "IPv4")
    free = count(_FIRST_NODE_PORT)
    if spec["type"] == "NodePort" or spec.get("allocateLoadBalancerNodePorts"):
        for port in spec.get("ports", ()):
            port.setdefault("nodePort", next(free))
    if spec["type"] == "LoadBalancer" and spec["externalTrafficPolicy"] == "Local":
        spec.setdefault("healthCheckNodePort", next(free))


def _job(job: Object) -> None:
    spec, name, uid = job["spec"], job["metadata"].get("name", ""), job["metadata"]["uid"]
    if not spec["manualSelector"]:
        labels = spec["template"]["metadata"].setdefault("labels", {})
        labels |= {label: labels.get(label, name if label.endswith("name") else uid) for label in JOB_LABELS}
        spec.setdefault("selector", {}).setdefault("matchLabels", {}).setdefault(JOB_LABELS[-1], uid)


def _daemon_set(daemon_set: Object) -> None:
    if (annotations := daemon_set["metadata"]["annotations"])[TEMPLATE_GENERATION] == "0":
        annotations[TEMPLATE_GENERATION] = "1"


def _namespace(namespace: Object) -> None:
    namespace["metadata"].setdefault("labels", {})[NAMESPACE_NAME_LABEL] = namespace["metadata"].get("name", "")
    if "kubernetes" not in (finalizers := namespace["spec"].setdefault("finalizers", [])):
        finalizers.append("kubernetes")


def _claim(claim: Object) -> None:
    spec = claim["spec"]
    if "dataSource" in spec and spec["dataSource"]["kind"] not in ("PersistentVolumeClaim", "VolumeSnapshot"):
        del spec["dataSource"]  # an older field, which takes only these two unless the newer one agrees
    if source := spec.get("dataSource") or spec.get("dataSourceRef"):
        spec |= {field: spec.get(field, dict(source)) for field in ("dataSource", "dataSourceRef")}


def _service_account(account: Object) -> None:
    if "secrets" in account:
        account["secrets"] = [{"name": secret["name"]} if "name" in secret else {} for secret in account["secrets"]]


_PREPARERS: dict[str, Callable[[Object], object]] = {
    "Pod": _pod,
    "Service": _service,
    "Job": _job,
    "DaemonSet": _daemon_set,
    "Namespace": _namespace,
    "PersistentVolumeClaim": _claim,
    "PersistentVolume": lambda volume: volume["status"].setdefault("lastPhaseTransitionTime", _now()),
    "LimitRange": lambda limit_range: limit_range["metadata"].setdefault("name", UID),
    "ServiceAccount": _service_account,
    "CustomResourceDefinition": lambda definition: definition.update(decode_object(definition)),  # its stored version
}
