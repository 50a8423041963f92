"""The few of the API server's Pod defaults that policies commonly read. docs/checking.md lists them."""

from collections.abc import Iterator
from typing import Any

_SPEC_DEFAULTS = {
    "restartPolicy": "Always",
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
    "enableServiceLinks": True,
}


def apply_pod_defaults(pod: dict[str, Any]) -> None:
    spec = pod.get("spec")
    if not isinstance(spec, dict):
        return
    for field, value in _SPEC_DEFAULTS.items():
        spec.setdefault(field, value)
    spec.setdefault("securityContext", {})
    spec["serviceAccountName"] = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    for volume in _mappings(spec, "volumes"):
        if set(volume) == {"name"}:
            volume["emptyDir"] = {}
    for container in (*_mappings(spec, "containers"), *_mappings(spec, "initContainers")):
        _default_container(container, host_network=spec.get("hostNetwork") is True)


def _default_container(container: dict[str, Any], *, host_network: bool) -> None:
    name, _, digest = str(container.get("image", "")).partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    container.setdefault("imagePullPolicy", "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent")
    for port in _mappings(container, "ports"):
        port.setdefault("protocol", "TCP")
        if host_network and not port.get("hostPort") and "containerPort" in port:
            port["hostPort"] = port["containerPort"]
    resources = container.setdefault("resources", {})
    if not isinstance(resources, dict):
        return
    limits, requests = resources.get("limits") or {}, resources.get("requests") or {}
    if isinstance(limits, dict) and isinstance(requests, dict):
        for section, amounts in (("limits", limits), ("requests", limits | requests)):
            if amounts:
                resources[section] = {resource: str(amount) for resource, amount in amounts.items()}


def _mappings(parent: dict[str, Any], field: str) -> Iterator[dict[str, Any]]:
    items = parent.get(field)
    return (item for item in (items if isinstance(items, list) else ()) if isinstance(item, dict))
