"""A Pod's defaults that depend on its other fields."""

from functools import lru_cache

from webhookd.kube.images import parse_image
from webhookd.kube.objects import Object
from webhookd.kube.pod_resources import amounts_of, total_requests
from webhookd.kube.quantity import canonical_quantity


def fill_container(container: Object) -> None:
    if "imagePullPolicy" not in container:
        container["imagePullPolicy"] = _pull_policy(container.get("image", ""))


@lru_cache(256)
def _pull_policy(reference: str) -> str:
    try:
        image = parse_image(reference)
    except ValueError:
        return "IfNotPresent"
    return "Always" if image.tag == "latest" or not (image.tag or image.digest) else "IfNotPresent"


def fill_volume(volume: Object) -> None:
    if volume.keys() == {"name"}:
        volume["emptyDir"] = {}


def fill_spec(spec: Object) -> None:
    if account := spec.get("serviceAccountName") or spec.get("serviceAccount"):
        spec["serviceAccountName"] = spec["serviceAccount"] = account


def fill_pod(pod: Object) -> None:
    """A workload's template gets none of these."""
    spec = pod["spec"]
    if spec["terminationGracePeriodSeconds"] < 0:
        spec["terminationGracePeriodSeconds"] = 1
    for container in (*(spec["containers"] or ()), *spec.get("initContainers", ())):
        for port in container.get("ports", ()) if spec.get("hostNetwork") else ():
            if port["containerPort"]:
                port.setdefault("hostPort", port["containerPort"])
        if limits := container["resources"].get("limits"):
            container["resources"]["requests"] = limits | amounts_of(container, "requests")
    if limits := amounts_of(spec, "limits"):
        # A Pod with limits of its own requests what its containers do, or else its limits.
        totals = {name: total for name, total in total_requests(spec).items() if name in ("cpu", "memory")}
        limits = {name: limit for name, limit in limits.items() if name.startswith(("cpu", "memory", "hugepages-"))}
        requests = {name: _in_units_of_containers(spec, name, f"{total:f}") for name, total in totals.items()}
        if requests := limits | requests | amounts_of(spec, "requests"):
            spec["resources"]["requests"] = requests


def _in_units_of_containers(spec: Object, resource: str, total: str) -> str:
    """A sum is written like its first term, so that 64Mi and 64Mi make 128Mi."""
    containers = (*(spec["containers"] or ()), *spec.get("initContainers", ()))
    first = next(
        (amount for one in containers if (amount := amounts_of(one, "requests").get(resource, "0")) != "0"), ""
    )
    if first.endswith("i") and (amount := float(total) / 1024).is_integer():
        return canonical_quantity(f"{amount:.0f}Ki")
    return canonical_quantity(total, in_thousandths=True)
