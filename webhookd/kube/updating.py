"""What the API server does to an update, and which of the stored object's values `kubectl apply` leaves in place."""

import copy
from collections.abc import Callable
from typing import Any

from webhookd.kube.admission_plugins import Surroundings, apply_plugins, token_volume_of
from webhookd.kube.decoding import known_kind
from webhookd.kube.dependent_defaults import TEMPLATE_GENERATION
from webhookd.kube.objects import Object, annotations_of, is_kind, labels_of, mappings_in
from webhookd.kube.pod_resources import LIMIT_RANGER, amounts_of
from webhookd.kube.storing import prepare_new

_CHOSEN_METADATA = ("uid", "creationTimestamp", "generation", "resourceVersion", "deletionTimestamp")
_CHOSEN_FOR_PODS = ("serviceAccountName", "priorityClassName", "priority", "preemptionPolicy", "overhead", "nodeName")


def inherit(obj: Object, old: Object, surroundings: Surroundings, *, shares_labels: bool) -> None:
    """Copy into `obj` what the API server chose for `old`. Both are decoded, and of one kind and version."""
    is_exported = "uid" in obj["metadata"]  # then it says itself which finalizers stay
    obj["metadata"] |= _part_of(old["metadata"], *_CHOSEN_METADATA, "deletionGracePeriodSeconds")
    obj |= _part_of(old, "status")
    held = [] if is_exported else old["metadata"].get("finalizers", [])
    for finalizer in (one for one in held if one.startswith("kubernetes.io/") and one.endswith("-protection")):
        if finalizer not in obj["metadata"].setdefault("finalizers", []):
            obj["metadata"]["finalizers"].append(finalizer)
    if known_kind(obj) and (take_over := _BY_KIND.get(obj["kind"])):
        take_over(obj, old, surroundings)
    # A Pod's selectors were made from the labels that it was created with.
    as_created = obj | {"metadata": obj["metadata"] | {"labels": labels_of(old)}} if is_kind(obj, "v1", "Pod") else obj
    prepare_new(as_created, keeps_status=True, shares_labels=shares_labels)


def prepare_update(obj: Object, old: Object, *, keeps_status: bool) -> None:
    """What the API server does between its mutators and its validators."""

    def counted(one: Object) -> Any:
        # A Deployment copies its annotations to its ReplicaSets, so they count too.
        annotations = annotations_of(one) if is_kind(one, "apps/v1", "Deployment") else None
        return annotations, {key: value for key, value in one.items() if key not in ("metadata", "status")}

    if known_kind(obj) or not keeps_status:
        obj.pop("status", None)
        obj |= _part_of(old, "status")
    if generation := old["metadata"].get("generation"):
        obj["metadata"]["generation"] = generation + (counted(obj) != counted(old))
    if is_kind(obj, "apps/v1", "DaemonSet") and (before := annotations_of(old)[TEMPLATE_GENERATION]).isdecimal():
        is_new = obj["spec"]["template"] != old["spec"]["template"]
        obj["metadata"]["annotations"][TEMPLATE_GENERATION] = str(int(before) + is_new)


def _part_of(parent: Object, *keys: str) -> Object:
    return {key: copy.deepcopy(parent[key]) for key in keys if key in parent}


def _keep(obj: Object, old: Object, *keys: str) -> None:
    obj["spec"] = _part_of(old["spec"], *keys) | obj["spec"]


def _pod(pod: Object, old: Object, surroundings: Surroundings) -> None:
    _keep(pod, old, *_CHOSEN_FOR_PODS, "imagePullSecrets")
    if said := annotations_of(old).get(LIMIT_RANGER):
        pod["metadata"].setdefault("annotations", {}).setdefault(LIMIT_RANGER, said)
        for field in ("initContainers", "containers"):
            stored = {container["name"]: container for container in mappings_in(old["spec"], field)}
            for container in (one for one in mappings_in(pod["spec"], field) if one["name"] in stored):
                for section in ("requests", "limits"):
                    if amounts := amounts_of(stored[container["name"]], section) | amounts_of(container, section):
                        container["resources"][section] = amounts
    # Of the rest, the token follows the stored Pod, and a RuntimeClass cannot change what it adds.
    runtime_classes = {"RuntimeClass": surroundings.objects.get("RuntimeClass", {})}
    apply_plugins(pod, Surroundings(runtime_classes, token_volume_of(old)))


def _service(service: Object, old: Object, _: Surroundings) -> None:
    if service["spec"]["type"] == "ExternalName":
        return
    _keep(service, old, "clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy")
    if (service["spec"]["type"], service["spec"].get("externalTrafficPolicy")) == ("LoadBalancer", "Local"):
        _keep(service, old, "healthCheckNodePort")
    stored = [port for port in old["spec"].get("ports", ()) if "nodePort" in port]
    for port in service["spec"].get("ports", ()) if service["spec"]["type"] != "ClusterIP" else ():
        if same := [one for key in ("port", "name") for one in stored if one.get(key) == port.get(key)]:
            port.setdefault("nodePort", same[0]["nodePort"])


def _ingress(ingress: Object, old: Object, surroundings: Surroundings) -> None:
    if "ingressClassName" in old["spec"]:
        apply_plugins(ingress, surroundings)


def _daemon_set(daemon_set: Object, old: Object, _: Surroundings) -> None:
    daemon_set["metadata"]["annotations"][TEMPLATE_GENERATION] = annotations_of(old)[TEMPLATE_GENERATION]


_BY_KIND: dict[str, Callable[[Object, Object, Surroundings], None]] = {
    "Pod": _pod,
    "Service": _service,
    "Ingress": _ingress,
    "DaemonSet": _daemon_set,
    "PersistentVolumeClaim": lambda claim, old, _: _keep(claim, old, "storageClassName", "volumeName"),
}
