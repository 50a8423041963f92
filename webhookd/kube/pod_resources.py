"""A Pod's CPU and memory, as the API server adds them up and fills them in."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from webhookd.field_paths import follow
from webhookd.kube.objects import Object, mappings_in
from webhookd.kube.quantity import parse_quantity


def amounts_of(holder: Any, section: str) -> dict[str, Any]:
    """Return the `requests` or the `limits` of a container, or of a Pod's spec."""
    resources = holder.get("resources")
    amounts = resources.get(section) if isinstance(resources, dict) else None
    return amounts if isinstance(amounts, dict) else {}


def total_request(spec: dict[str, Any], name: str) -> Decimal | None:
    """Return the most that the containers request at any one time, or None if none does. Raises ValueError."""

    def request(container: dict[str, Any]) -> Decimal | None:
        written = amounts_of(container, "requests").get(name, amounts_of(container, "limits").get(name))
        return None if written is None else parse_quantity(written)

    sidecars = peak = Decimal()
    init_containers, containers = list(mappings_in(spec, "initContainers")), list(mappings_in(spec, "containers"))
    if all(request(container) is None for container in (*init_containers, *containers)):
        return None
    for container in init_containers:
        peak = max(peak, sidecars + (request(container) or 0))
        if container.get("restartPolicy") == "Always":
            sidecars += request(container) or 0
    return max(peak, sidecars + sum(request(container) or 0 for container in containers))


def apply_limit_ranges(pod: Object, limit_ranges: Iterable[Object]) -> bool:
    """Fill in the containers' missing requests and limits. Return True if there was one."""
    changed = False
    for limit_range in limit_ranges:
        defaults: dict[str, dict[str, Any]] = {"limits": {}, "requests": {}}
        for item in mappings_in(follow(limit_range, "spec")[1] or {}, "limits"):
            if item.get("type") == "Container":
                # A LimitRange has defaults of its own, which a manifest has not been given yet.
                limits = (item.get("max") or {}) | (item.get("default") or {})
                defaults["limits"] |= limits
                defaults["requests"] |= (item.get("min") or {}) | limits | (item.get("defaultRequest") or {})
        for field in ("initContainers", "containers"):
            for container in mappings_in(pod.get("spec") or {}, field):
                for section, wanted in defaults.items():
                    own = amounts_of(container, section)
                    if wanted.keys() - own.keys() and isinstance(container.get("resources"), dict | None):
                        filled = {name: str(amount) for name, amount in wanted.items()} | own
                        container["resources"], changed = (container.get("resources") or {}) | {section: filled}, True
    return changed
