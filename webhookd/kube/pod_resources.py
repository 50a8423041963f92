"""A Pod's CPU and memory, as the API server adds them up and fills them in."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from itertools import product
from typing import Any

from webhookd.kube.objects import Object, mappings_in
from webhookd.kube.quantity import parse_quantity

LIMIT_RANGER = "kubernetes.io/limit-ranger"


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


def apply_limit_ranges(pod: Object, limit_ranges: Iterable[Object]) -> None:
    """Fill in the containers' missing requests and limits. Both it and the LimitRanges are decoded."""
    for limit_range in limit_ranges:
        defaults: dict[str, dict[str, str]] = {"requests": {}, "limits": {}}
        for item in (item for item in mappings_in(limit_range["spec"], "limits") if item["type"] == "Container"):
            defaults["requests"] |= item.get("defaultRequest", {})
            defaults["limits"] |= item.get("default", {})
        said = []
        for field, role in (("containers", "container"), ("initContainers", "init container")):
            for container, (section, wanted) in product(mappings_in(pod["spec"], field), defaults.items()):
                if missing := sorted(wanted.keys() - (own := amounts_of(container, section)).keys()):
                    container["resources"][section] = wanted | own
                    said.append(f"{', '.join(missing)} {section[:-1]} for {role} {container['name']}")
        if said:
            pod["metadata"].setdefault("annotations", {})[LIMIT_RANGER] = f"LimitRanger plugin set: {'; '.join(said)}"


def quality_of_service(spec: Object) -> str:
    holders = [spec] if "resources" in spec else [*(spec["containers"] or ()), *spec.get("initContainers", ())]
    sizes = [
        (amounts_of(holder, "requests").get(name, "0"), amounts_of(holder, "limits").get(name, "0"))
        for holder in holders
        for name in ("cpu", "memory")
    ]
    if all(size == ("0", "0") for size in sizes):
        return "BestEffort"
    if any(limit == "0" for _, limit in sizes):
        return "Burstable"
    return "Guaranteed" if all(parse_quantity(one) == parse_quantity(other) for one, other in sizes) else "Burstable"
