"""What the API server's own admission plugins add to a new, decoded object before any webhook sees it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from webhookd.kube.objects import MIRROR_ANNOTATION, Object, annotations_of, is_kind, mappings_in
from webhookd.kube.pod_resources import apply_limit_ranges

# The kinds that the plugins look up.
CONSULTED = ("LimitRange", "ServiceAccount", "PriorityClass", "RuntimeClass", "StorageClass", "IngressClass")
TOKEN_VOLUME = "kube-api-access-xxxxx"
_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_NOT_READY, _UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"


class Surroundings(NamedTuple):
    """What is known of the objects that the plugins look up for one namespace."""

    objects: Mapping[str, Mapping[str, Object]] = {}  # decoded, by kind and then by name
    assumed_token: str = ""  # the volume that a Pod is taken to get if its ServiceAccount is not known

    def of_kind(self, kind: str) -> Iterable[Object]:
        return self.objects.get(kind, {}).values()

    def named(self, kind: str, name: str) -> Object:
        return self.objects.get(kind, {}).get(name, {})


def apply_plugins(obj: Object, surroundings: Surroundings) -> None:
    """A second run adds only what a mutator has made necessary, such as the token's mount in a sidecar."""
    for plugin in _PLUGINS.get((obj.get("apiVersion"), obj.get("kind")), ()):
        plugin(obj, surroundings)


def token_volume_of(pod: Object) -> str:
    names = (str(volume.get("name")) for volume in mappings_in(pod.get("spec"), "volumes"))
    return next((name for name in names if name.startswith(TOKEN_VOLUME.rstrip("x"))), "")


def without_stand_ins(obj: Any) -> Any:
    """Return it without the token and the tolerations that every Pod gets, for showing what mutators did."""
    if not obj or not is_kind(obj, "v1", "Pod") or not isinstance(obj.get("spec"), dict):
        return obj
    spec = _without(obj["spec"], "tolerations", [_toleration(_NOT_READY), _toleration(_UNREACHABLE)])
    spec = _without(spec, "volumes", [_token_volume(TOKEN_VOLUME)])
    mounts = [_token_mount(TOKEN_VOLUME)]
    for field in (field for field in ("containers", "initContainers") if mappings_in(spec, field)):
        spec[field] = [_without(one, "volumeMounts", mounts) if isinstance(one, dict) else one for one in spec[field]]
    return obj | {"spec": spec}


def _without(parent: Object, field: str, items: list[Object]) -> Object:
    if not isinstance(listed := parent.get(field), list):
        return dict(parent)
    kept = [item for item in listed if item not in items]
    return parent | {field: kept} if kept else {key: value for key, value in parent.items() if key != field}


def _limit_ranger(pod: Object, surroundings: Surroundings) -> None:
    apply_limit_ranges(pod, surroundings.of_kind("LimitRange"))


def _service_account(pod: Object, surroundings: Surroundings) -> None:
    if MIRROR_ANNOTATION in annotations_of(pod):
        return
    spec = pod["spec"]
    spec["serviceAccount"] = spec.setdefault("serviceAccountName", "default")
    account = surroundings.named("ServiceAccount", spec["serviceAccount"])
    if secrets := account.get("imagePullSecrets"):
        spec.setdefault("imagePullSecrets", [dict(secret) for secret in secrets])
    present = token_volume_of(pod)
    by_account = account.get("automountServiceAccountToken", True) if account else present or surroundings.assumed_token
    if not spec.get("automountServiceAccountToken", by_account):
        return
    name, is_mounted = present or surroundings.assumed_token or TOKEN_VOLUME, False
    for container in (*spec.get("initContainers", ()), *(spec["containers"] or ())):
        if all(mount["mountPath"] != _TOKEN_PATH for mount in container.get("volumeMounts", ())):
            container.setdefault("volumeMounts", []).append(_token_mount(name))
            is_mounted = True
    if is_mounted and not present:
        spec.setdefault("volumes", []).append(_token_volume(name))


def _token_mount(name: str) -> Object:
    return {"name": name, "readOnly": True, "mountPath": _TOKEN_PATH}


def _token_volume(name: str) -> Object:
    namespace = {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace]}},
    ]
    return {"name": name, "projected": {"sources": sources, "defaultMode": 420}}


def _priority(pod: Object, surroundings: Surroundings) -> None:
    spec = pod["spec"]
    defaults = (one for one in surroundings.of_kind("PriorityClass") if one.get("globalDefault"))
    if "priorityClassName" not in spec and (default := min(defaults, key=lambda one: one["value"], default=None)):
        spec["priorityClassName"] = default["metadata"]["name"]
    name = spec.get("priorityClassName", "")
    priority_class = surroundings.named("PriorityClass", name)
    spec.setdefault("priority", priority_class.get("value", _SYSTEM_PRIORITIES.get(name, 0)))
    spec.setdefault("preemptionPolicy", priority_class.get("preemptionPolicy", "PreemptLowerPriority"))


def _default_tolerations(pod: Object, _: Surroundings) -> None:
    tolerations = pod["spec"].setdefault("tolerations", [])
    tolerated = {one.get("key") for one in tolerations if one.get("effect", "NoExecute") == "NoExecute"}
    tolerations += (_toleration(key) for key in (_NOT_READY, _UNREACHABLE) if not {key, None} & tolerated)


def _toleration(key: str) -> Object:
    return {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}


def _runtime_class(pod: Object, surroundings: Surroundings) -> None:
    spec = pod["spec"]
    runtime_class = surroundings.named("RuntimeClass", spec.get("runtimeClassName", ""))
    if overhead := runtime_class.get("overhead", {}).get("podFixed"):
        spec.setdefault("overhead", dict(overhead))
    scheduling = runtime_class.get("scheduling", {})
    if "nodeSelector" in scheduling:
        spec["nodeSelector"] = scheduling["nodeSelector"] | spec.get("nodeSelector", {})
    spec["tolerations"] += [dict(one) for one in scheduling.get("tolerations", ()) if one not in spec["tolerations"]]


def _protection(finalizer: str) -> Callable[[Object, Surroundings], None]:
    def protect(obj: Object, _: Surroundings) -> None:
        if finalizer not in (finalizers := obj["metadata"].setdefault("finalizers", [])):
            finalizers.append(finalizer)

    return protect


def _default_class(kind: str, field: str, older_annotation: str) -> Callable[[Object, Surroundings], None]:
    def choose(obj: Object, surroundings: Surroundings) -> None:
        marks = (f"{kind.lower()}.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
        classes = [
            one["metadata"] for one in surroundings.of_kind(kind) if "true" in map(annotations_of(one).get, marks)
        ]
        if classes and older_annotation not in annotations_of(obj):
            by_name = sorted(classes, key=lambda metadata: metadata.get("name", ""))
            newest = max(by_name, key=lambda metadata: metadata.get("creationTimestamp", "just made"))
            obj["spec"].setdefault(field, newest.get("name", ""))

    return choose


def _taint_new_node(node: Object, _: Surroundings) -> None:
    taint, taints = {"key": _NOT_READY, "effect": "NoSchedule"}, node["spec"].setdefault("taints", [])
    if not any(taint.items() <= own.items() for own in taints):
        taints.append(taint)


_PLUGINS: dict[tuple[object, object], tuple[Callable[[Object, Surroundings], None], ...]] = {
    ("v1", "Pod"): (_limit_ranger, _service_account, _priority, _default_tolerations, _runtime_class),
    ("v1", "Node"): (_taint_new_node,),
    ("v1", "PersistentVolume"): (_protection("kubernetes.io/pv-protection"),),
    **{
        (f"storage.k8s.io/{version}", "VolumeAttributesClass"): (_protection("kubernetes.io/vac-protection"),)
        for version in ("v1", "v1beta1", "v1alpha1")
    },
    ("v1", "PersistentVolumeClaim"): (
        _default_class("StorageClass", "storageClassName", "volume.beta.kubernetes.io/storage-class"),
        _protection("kubernetes.io/pvc-protection"),
    ),
    ("networking.k8s.io/v1", "Ingress"): (
        _default_class("IngressClass", "ingressClassName", "kubernetes.io/ingress.class"),
    ),
}
