"""The few of the API server's Pod defaults that policies commonly read. docs/checking.md lists them."""

from contextlib import suppress
from typing import Any

from webhookd.kube.objects import MIRROR_ANNOTATION, annotations_of, mappings_in
from webhookd.kube.pod_resources import amounts_of, total_requests

_SPEC_DEFAULTS = {
    "restartPolicy": "Always",
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
}


def apply_pod_defaults(pod: dict[str, Any]) -> None:
    spec = pod.get("spec")
    if not isinstance(spec, dict):
        return
    apply_template_defaults(spec)
    spec.setdefault("enableServiceLinks", True)
    if MIRROR_ANNOTATION not in annotations_of(pod):
        spec["serviceAccountName"] = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    for container in (*mappings_in(spec, "containers"), *mappings_in(spec, "initContainers")):
        for port in mappings_in(container, "ports"):
            if spec.get("hostNetwork") is True and not port.get("hostPort") and "containerPort" in port:
                port["hostPort"] = port["containerPort"]
        if isinstance(container["resources"], dict):
            _request_the_limits(container["resources"])
    _request_for_whole_pod(spec)


def apply_template_defaults(spec: dict[str, Any]) -> None:
    """Those that a workload's template gets too."""
    for field, value in _SPEC_DEFAULTS.items():
        spec.setdefault(field, value)
    spec.setdefault("securityContext", {})
    for volume in mappings_in(spec, "volumes"):
        if set(volume) == {"name"}:
            volume["emptyDir"] = {}
    for container in (*mappings_in(spec, "containers"), *mappings_in(spec, "initContainers")):
        name, _, digest = str(container.get("image", "")).partition("@")
        tag = name.rpartition("/")[2].partition(":")[2]
        container.setdefault("imagePullPolicy", "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent")
        container.setdefault("resources", {})
        for port in mappings_in(container, "ports"):
            port.setdefault("protocol", "TCP")


def _request_the_limits(resources: dict[str, Any]) -> None:
    limits, requests = resources.get("limits") or {}, resources.get("requests") or {}
    if isinstance(limits, dict) and isinstance(requests, dict):
        for section, amounts in (("limits", limits), ("requests", limits | requests)):
            if amounts:
                resources[section] = {resource: str(amount) for resource, amount in amounts.items()}


def _request_for_whole_pod(spec: dict[str, Any]) -> None:
    """A Pod with limits of its own requests what its containers do, or else its limits."""
    if not (limits := amounts_of(spec, "limits")):
        return
    with suppress(ValueError):
        totals = total_requests(spec)
        requests = {name: f"{totals[name]:f}" for name in ("cpu", "memory") if name in totals}
        spec["resources"]["requests"] = limits | requests | amounts_of(spec, "requests")
