"""A built-in that adds sidecars."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.errors import OptionError
from webhookd.kinds.checking import shape_problem
from webhookd.library.building import built_in, checking, containers_of, mutator, section
from webhookd.policy.definition import Policy
from webhookd.policy.options import MutateOptions, check_dns_label

Items = Sequence[Mapping[str, Any]]


@built_in
def inject_container(
    *, containers: Items = (), init_containers: Items = (), volumes: Items = (), **options: Unpack[MutateOptions]
) -> Policy:
    """Add containers and volumes to Pods.

    `containers`, `initContainers`, `volumes`: written as in a Pod. One whose name the Pod already has is
    left out. Containers and volumes go last. Init containers go first, so that a native sidecar
    (`restartPolicy: Always`) is up before the Pod's own.

        with: {initContainers: [{name: proxy, image: "registry.example.com/proxy:1.4", restartPolicy: Always}]}
    """
    container_names: set[str] = set()
    last = _checked("containers", containers, "Container", container_names)
    first = _checked("init_containers", init_containers, "Container", container_names)
    added_volumes = _checked("volumes", volumes, "Volume", set())
    if not (last or first or added_volumes):
        raise OptionError("containers", "give containers, init containers or volumes to add")

    @mutator(["pods"], options)
    def inject_container(request: AdmissionRequest) -> None:
        """Sidecars are added."""
        spec: dict[str, Any] = section(request.object, "spec", {})
        taken = {container.get("name") for _, container in containers_of(request.object)}
        taken_volumes = {volume.get("name") for volume in spec.get("volumes") or ()}
        if missing := [container for container in first if container["name"] not in taken]:
            spec["initContainers"] = [*missing, *(spec.get("initContainers") or ())]
        for field, wanted, names in (("containers", last, taken), ("volumes", added_volumes, taken_volumes)):
            if missing := [item for item in wanted if item["name"] not in names]:
                spec[field] = [*(spec.get(field) or ()), *missing]

    return inject_container


def _checked(parameter: str, items: Items, type_name: str, names: set[str]) -> list[dict[str, Any]]:
    """A malformed container would make the API server refuse every Pod, so it is refused here."""
    for item in items:
        if not isinstance(item, Mapping) or "name" not in item:
            raise OptionError(parameter, "each item is a mapping with a name")
        with checking(parameter):
            name = check_dns_label(item["name"])
        if problem := shape_problem(item, type_name):
            raise OptionError(parameter, f"{name}: {problem}")
        if type_name == "Container" and not item.get("image"):
            raise OptionError(parameter, f"{name}: add an image")
        if name in names:
            raise OptionError(parameter, f"two items are named {name!r}; rename one")
        names.add(name)
    return [copy.deepcopy(dict(item)) for item in items]
