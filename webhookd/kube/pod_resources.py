"""A Pod's CPU and memory, as the API server adds them up and fills them in."""

from collections import defaultdict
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


def total_requests(spec: dict[str, Any]) -> dict[str, Decimal]:
    """Return the most of each resource that the containers request at any one time. Raises ValueError."""
    running: dict[str, Decimal] = defaultdict(Decimal)
    peak: dict[str, Decimal] = defaultdict(Decimal)
    for field in ("initContainers", "containers"):
        for container in mappings_in(spec, field):
            for name, written in (amounts_of(container, "limits") | amounts_of(container, "requests")).items():
                if written is None:
                    continue
                peak[name] = max(peak[name], total := running[name] + parse_quantity(written))
                if field == "containers" or container.get("restartPolicy") == "Always":
                    running[name] = total
    return dict(peak)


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
