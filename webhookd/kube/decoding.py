"""What decoding changes in the commonest kinds before any policy sees them. docs/checking.md lists it."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

from webhookd.kube.objects import mappings_in
from webhookd.kube.pod_defaults import apply_template_defaults
from webhookd.kube.quantity import parse_quantity

# Go keeps no difference between these fields' zero values and their absence.
_SPEC_ZEROS = ("hostNetwork", "hostPID", "hostIPC", "nodeName", "nodeSelector", "priorityClassName", "hostname")
_CONTAINER_ZEROS = ("stdin", "stdinOnce", "tty", "workingDir")
_ITEM_ZEROS = {"ports": ("hostPort", "hostIP"), "volumeMounts": ("readOnly", "subPath"), "env": ("value",)}
_DECIMAL_SUFFIXES = ("m", "", "k", "M", "G", "T", "P", "E")
_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


def decode_pod_spec(pod: dict[str, Any]) -> None:
    """For a Pod or a template."""
    if not isinstance(spec := pod.get("spec"), dict):
        return
    _drop_zeros(spec, _SPEC_ZEROS)
    apply_template_defaults(spec)
    for container in (*mappings_in(spec, "containers"), *mappings_in(spec, "initContainers")):
        _drop_zeros(container, _CONTAINER_ZEROS)
        for field, zeros in _ITEM_ZEROS.items():
            for item in mappings_in(container, field):
                _drop_zeros(item, zeros)
        if isinstance(resources := container["resources"], dict):
            _drop_zeros(resources, ("limits", "requests"))
            for section in ("limits", "requests"):
                if isinstance(amounts := resources.get(section), dict):
                    resources[section] = {name: canonical_quantity(str(amount)) for name, amount in amounts.items()}


def decode_service(service: dict[str, Any]) -> None:
    if not isinstance(spec := service.get("spec"), dict):
        return
    _drop_zeros(spec, ("type", "sessionAffinity"))
    spec.setdefault("type", "ClusterIP")
    spec.setdefault("sessionAffinity", "None")
    for port in mappings_in(spec, "ports"):
        port.setdefault("protocol", "TCP")
        port.setdefault("targetPort", port.get("port", 0))


@lru_cache(256)
def canonical_quantity(text: str) -> str:
    """Return it as the API server writes it back: `0.5` as `500m`, and `1024Mi` as `1Gi`."""
    with suppress(ValueError):
        thousandths = math.ceil(parse_quantity(text) * 1000)
        if text.endswith("i") and thousandths % 1000 == 0 and thousandths >= 1024_000:
            return _with_suffix(thousandths // 1000, 1024, _BINARY_SUFFIXES)
        if thousandths >= 0 and "e" not in text:
            return _with_suffix(thousandths, 1000, _DECIMAL_SUFFIXES) if thousandths else "0"
    return text


def _with_suffix(amount: int, base: int, suffixes: tuple[str, ...]) -> str:
    power = max(power for power in range(len(suffixes)) if amount % base**power == 0)
    return f"{amount // base**power}{suffixes[power]}"


def _drop_zeros(parent: dict[str, Any], fields: tuple[str, ...]) -> None:
    for field in fields:
        if field in parent and not parent[field]:
            del parent[field]
