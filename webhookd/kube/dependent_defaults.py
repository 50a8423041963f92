"""The defaults that depend on other fields. Every other default is in decoding.json."""

import base64
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from webhookd.kube import pod_defaults
from webhookd.kube.objects import Object
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL
from webhookd.timestamps import format_time

_Fill = Callable[[Object], None]


class Filler(NamedTuple):
    fill: _Fill  # runs once the struct's own fields are decoded
    paths: tuple[str, ...] = ()  # left out of the table, where they would look like plain defaults


FILLERS: dict[str, Filler] = {
    "core.v1.Container": Filler(pod_defaults.fill_container, ("imagePullPolicy",)),
    "core.v1.EphemeralContainer": Filler(pod_defaults.fill_container, ("imagePullPolicy",)),
    "core.v1.Volume": Filler(pod_defaults.fill_volume, ("emptyDir",)),
    "core.v1.PodSpec": Filler(pod_defaults.fill_spec),
    "core.v1.Pod": Filler(pod_defaults.fill_pod),
}


def _fills(type_name: str, *paths: str) -> Callable[[_Fill], _Fill]:
    def register(fill: _Fill) -> _Fill:
        FILLERS[type_name] = Filler(fill, paths)
        return fill

    return register


def _default(parent: Object, **defaults: Any) -> None:
    for field, value in defaults.items():
        parent.setdefault(field, value)


@_fills("core.v1.Namespace")
def _namespace(namespace: Object) -> None:
    if name := namespace["metadata"].get("name"):
        namespace["metadata"].setdefault("labels", {})[NAMESPACE_NAME_LABEL] = name


@_fills("core.v1.Secret")
def _secret(secret: Object) -> None:
    for key, text in secret.pop("stringData", {}).items():
        secret.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()


@_fills("core.v1.ServicePort")
def _service_port(port: Object) -> None:
    port["targetPort"] = port["targetPort"] or port["port"]


@_fills("core.v1.ServiceSpec", "internalTrafficPolicy", "sessionAffinityConfig", "sessionAffinityConfig.clientIP")
def _service(spec: Object) -> None:
    if spec["sessionAffinity"] == "None":
        spec.pop("sessionAffinityConfig", None)
    elif spec["sessionAffinity"] == "ClientIP":
        spec.setdefault("sessionAffinityConfig", {}).setdefault("clientIP", {}).setdefault("timeoutSeconds", 10800)
    if spec["type"] in ("NodePort", "LoadBalancer") or (spec["type"] == "ClusterIP" and "externalIPs" in spec):
        _default(spec, externalTrafficPolicy="Cluster")
    if spec["type"] in ("NodePort", "LoadBalancer", "ClusterIP"):
        _default(spec, internalTrafficPolicy="Cluster")
    if spec["type"] == "LoadBalancer":
        _default(spec, allocateLoadBalancerNodePorts=True)


@_fills("core.v1.LimitRangeItem")
def _limit_range_item(item: Object) -> None:
    if item["type"] == "Container":
        limits = item.get("max", {}) | item.get("default", {})
        requests = item.get("min", {}) | limits | item.get("defaultRequest", {})
        item |= {field: amounts for field, amounts in (("default", limits), ("defaultRequest", requests)) if amounts}


@_fills("core.v1.NodeSpec")
def _node(spec: Object) -> None:
    if "podCIDR" in spec and spec.get("podCIDRs", [None])[0] != spec["podCIDR"]:
        spec["podCIDRs"] = [spec["podCIDR"]]
    if spec.get("podCIDRs", [""])[0]:
        spec["podCIDR"] = spec["podCIDRs"][0]


@_fills("core.v1.PodStatus")
def _pod_status(status: Object) -> None:
    if "podIP" in status and status.get("podIPs", [{}])[0].get("ip") != status["podIP"]:
        status["podIPs"] = [{"ip": status["podIP"]}]
    if address := status.get("podIPs", [{}])[0].get("ip"):
        status["podIP"] = address


@_fills("core.v1.NodeStatus")
def _node_status(status: Object) -> None:
    if "capacity" in status:
        _default(status, allocatable=dict(status["capacity"]))


@_fills("core.v1.ReplicationController")
def _replication_controller(controller: Object) -> None:
    if labels := controller["spec"].get("template", {}).get("metadata", {}).get("labels"):
        _default(controller["spec"], selector=dict(labels))
        _default(controller["metadata"], labels=dict(labels))


def _rolling_update(**defaults: Any) -> _Fill:
    def fill(strategy: Object) -> None:
        if strategy["type"] == "RollingUpdate":
            _default(strategy.setdefault("rollingUpdate", {}), **defaults)
        elif "rollingUpdate" in strategy:
            _default(strategy["rollingUpdate"], maxUnavailable=0, maxSurge=0)

    return fill


_ROLLING = ("rollingUpdate", "rollingUpdate.maxUnavailable", "rollingUpdate.maxSurge")
_fills("apps.v1.DeploymentStrategy", *_ROLLING)(_rolling_update(maxUnavailable="25%", maxSurge="25%"))
_fills("apps.v1.DaemonSetUpdateStrategy", *_ROLLING)(_rolling_update(maxUnavailable=1, maxSurge=0))


@_fills("apps.v1.StatefulSetUpdateStrategy", "type", "rollingUpdate")
def _stateful_strategy(strategy: Object) -> None:
    if "type" not in strategy:
        _default(strategy, type="RollingUpdate", rollingUpdate={"partition": 0})


@_fills("apps.v1.StatefulSetSpec")
def _stateful_spec(spec: Object) -> None:
    for claim in spec.get("volumeClaimTemplates", ()):
        claim |= {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}


TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"


@_fills("apps.v1.DaemonSet", "metadata.annotations")
def _daemon_set(daemon_set: Object) -> None:
    daemon_set["metadata"].setdefault("annotations", {}).setdefault(TEMPLATE_GENERATION, "0")


@_fills("batch.v1.Job", "spec.completions", "spec.parallelism", "spec.backoffLimit", "spec.podReplacementPolicy")
def _job(job: Object) -> None:
    spec = job["spec"]
    if "parallelism" not in spec:
        _default(spec, completions=1, parallelism=1)
    _default(spec, backoffLimit=2**31 - 1 if "backoffLimitPerIndex" in spec else 6)
    _default(spec, podReplacementPolicy="Failed" if "podFailurePolicy" in spec else "TerminatingOrFailed")
    if labels := spec["template"]["metadata"].get("labels"):
        _default(job["metadata"], labels=dict(labels))


@_fills("autoscaling.v2.HorizontalPodAutoscalerBehavior", "scaleUp.policies", "scaleDown.policies")
def _scaling(behavior: Object) -> None:
    doubling = {"type": "Percent", "value": 100, "periodSeconds": 15}
    _default(behavior["scaleUp"], policies=[{"type": "Pods", "value": 4, "periodSeconds": 15}, dict(doubling)])
    _default(behavior["scaleDown"], policies=[doubling])


@_fills("networking.v1.NetworkPolicySpec", "policyTypes")
def _network_policy(spec: Object) -> None:
    _default(spec, policyTypes=["Ingress", "Egress"] if "egress" in spec else ["Ingress"])


@_fills("rbac.v1.Subject")
def _subject(subject: Object) -> None:
    if subject["kind"] in ("User", "Group"):
        _default(subject, apiGroup="rbac.authorization.k8s.io")


@_fills("apiextensions.v1.CustomResourceDefinition", "status.storedVersions")
def _custom_resource_definition(definition: Object) -> None:
    spec, status = definition["spec"], definition["status"]
    if kind := spec["names"]["kind"]:
        _default(spec["names"], singular=kind.lower(), listKind=f"{kind}List")
    stored = [version["name"] for version in spec["versions"] or () if version["storage"]]
    status["storedVersions"] = status.get("storedVersions") or stored[:1] or None


@_fills("apiextensions.v1.CustomResourceConversion")
def _conversion(conversion: Object) -> None:
    webhook = conversion.pop("webhook", {})
    if any(value is not None for value in webhook.values()):
        conversion["webhook"] = {"conversionReviewVersions": None} | webhook


@_fills("resource.v1alpha3.DeviceTaint", "timeAdded")
def _device_taint(taint: Object) -> None:
    _default(taint, timeAdded=format_time(time.time()))


def _device_count(request: Object) -> None:
    if request.setdefault("allocationMode", "ExactCount") == "ExactCount":
        _default(request, count=1)


@_fills("resource.v1beta1.DeviceRequest", "count", "allocationMode")
def _older_device_request(request: Object) -> None:
    if request["deviceClassName"]:
        _device_count(request)


for _version in ("v1", "v1beta1", "v1beta2"):
    _fills(f"resource.{_version}.DeviceTaint", "timeAdded")(_device_taint)
    for _type in ("ExactDeviceRequest", "DeviceSubRequest"):
        _fills(f"resource.{_version}.{_type}", "count", "allocationMode")(_device_count)
