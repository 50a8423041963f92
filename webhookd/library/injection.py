"""A built-in that adds sidecars."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.cel.writing import all_hold, json_literal, literal
from webhookd.errors import OptionError
from webhookd.field_paths import follow
from webhookd.kube.fields import CONTAINER, VOLUME
from webhookd.kube.objects import CONTAINER_LISTS, Object, mappings_in
from webhookd.kube.pod_resources import amounts_of, total_requests
from webhookd.kube.quantity import parse_quantity
from webhookd.library.building import built_in, checked_fields, checking, containers_of, mutator, section
from webhookd.library.gate_parts import each_container, pod_gate
from webhookd.library.native_parts import CONTAINERS, IS_NO_MIRROR, IS_NOT_FOR_WINDOWS, IS_NOT_SIZED_WHOLE, IS_SMALL
from webhookd.library.unusual_pods import LINUX_ONLY, goes_to_windows, pod_defaulter
from webhookd.policy.definition import Policy
from webhookd.policy.gate_checks import GateChecks
from webhookd.policy.native_form import Edit, NativeForm
from webhookd.policy.options import MutateOptions, check_dns_label
from webhookd.policy.parts import Body
from webhookd.registration.safe_terms import Unprovable

Items = Sequence[Mapping[str, Any]]


@built_in
def inject_container(
    *,
    containers: Items = (),
    init_containers: Items = (),
    volumes: Items = (),
    os: Literal["linux", "windows", "any"] = "linux",
    jobs: bool = False,
    **options: Unpack[MutateOptions],
) -> Policy:
    """Add containers and volumes to Pods.

    `containers`, `initContainers`, `volumes`: written as in a Pod. Containers and volumes go last. Init containers go
    first, so that a native sidecar (`restartPolicy: Always`) is up before the Pod's own. The other built-in mutators
    apply to them, in whatever order they are listed. One whose name the Pod already has is left out, with a warning
    if the Pod's own looks like something else.

    A Pod is left alone, with a warning, if the result would be invalid or wrong:

    - It is a mirror Pod, or is for another operating system than `os`: `linux`, `windows` or `any`.
    - It runs to completion, as a Job's does, and one of `containers` would keep it running. Use a native sidecar, or
      set `jobs: true` if yours exits by itself.
    - A volume that would be mounted is missing, or the Pod has a different volume of that name.
    - It sets `runAsNonRoot`, and a sidecar runs as root.
    - A host port is taken, or the Pod's own `spec.resources` has no room.

        with: {initContainers: [{name: proxy, image: "registry.example.com/proxy:1.4", restartPolicy: Always}]}
    """
    container_names: set[str] = set()
    wanted = {
        "initContainers": _checked("init_containers", init_containers, CONTAINER, container_names),
        "containers": _checked("containers", containers, CONTAINER, container_names),
        "volumes": _checked("volumes", volumes, VOLUME, set()),
    }
    if not any(wanted.values()):
        raise OptionError("containers", "give containers, init containers or volumes to add")
    if os not in ("linux", "windows", "any"):
        raise OptionError("os", f"unknown value {os!r}; use linux, windows or any")

    def obstacles(pod: Object, added: dict[str, list[Object]], result: Object) -> Iterator[str]:
        sidecars = [*added["initContainers"], *added["containers"]]
        if sidecars and os != "any" and goes_to_windows(pod) != (os == "windows"):
            yield f"it is not a {os.title()} Pod; set `os` if the containers can run there"
        if added["containers"] and not jobs and result.get("restartPolicy") in ("Never", "OnFailure"):
            yield "it could never finish; use initContainers with restartPolicy: Always, or set `jobs`"
        yield from _volume_obstacles(pod["spec"], wanted["volumes"], sidecars)
        yield from _container_obstacles(pod, sidecars)
        yield from _budget_obstacles(result, sidecars)

    body = Body(_gate(wanted), native=partial(_native_form, wanted, os, jobs=jobs), adds_containers=True)

    @mutator(["pods"], options, body, operations=["CREATE", "UPDATE"])
    @pod_defaulter
    def inject_container(request: AdmissionRequest) -> None:
        """Sidecars are added."""
        spec: dict[str, Any] = section(request.object, "spec", {})
        own_containers = {container.get("name"): container for _, container in containers_of(request.object)}
        own_volumes = {volume.get("name"): volume for volume in mappings_in(spec, "volumes")}
        added, result = {}, dict(spec)
        for field, items in wanted.items():
            own = own_volumes if field == "volumes" else own_containers
            added[field] = [copy.deepcopy(item) for item in items if item["name"] not in own]
            if added[field]:
                present = spec.get(field) or []
                result[field] = [*added[field], *present] if field == "initContainers" else [*present, *added[field]]
        if any(added.values()) and (obstacle := next(obstacles(request.object, added, result), None)):
            request.warn(f"left alone, since {obstacle}")
            return
        for sidecar in (*wanted["initContainers"], *wanted["containers"]):
            if _program_of(own_containers.get(sidecar["name"], sidecar)) != _program_of(sidecar):
                request.warn(f"{sidecar['name']} is left out, since the Pod has another container of that name")
        spec.update(result)

    return inject_container


def _gate(wanted: dict[str, list[Object]]) -> GateChecks:
    """Only a Pod that has all of them already is left as it is."""
    conditions = []
    for field, items in wanted.items():
        for item in items:
            name = literal(item["name"])
            conditions.append(f"object.spec.?{field}.orValue([]).exists(item, item.name == {name})")
            if field != "volumes":
                conditions.append(each_container(f"c.name != {name} || {_runs_program_of(item)}"))
    return pod_gate(all_hold(conditions), (*CONTAINER_LISTS, "volumes"))


def _runs_program_of(sidecar: Object) -> str:
    program = re.sub(r"\W", r"\\\g<0>", _program_of(sidecar))
    return f"c.image.matches({literal(f'^([^@]*/)?{program}(:[^/@]*)?(@.*)?$')})"


def _native_form(wanted: dict[str, list[Object]], os: str, *, jobs: bool) -> NativeForm:
    sidecars = [*wanted["initContainers"], *wanted["containers"]]
    if os == "windows" or re.search(r"'(hostPort|claims|windowsOptions)'", repr(sidecars)):
        raise Unprovable("its containers are for Windows, or have host ports or resource claims")
    own_volumes = "object.spec.?volumes.orValue([])"
    names, volumes = ([item["name"] for item in items] for items in (sidecars, wanted["volumes"]))
    lacks_all = (
        f"{CONTAINERS}.all(c, !(c.name in {literal(names)})) && {own_volumes}.all(v, !(v.name in {literal(volumes)}))"
    )
    fits = [IS_NO_MIRROR, IS_NOT_FOR_WINDOWS, IS_NOT_SIZED_WHOLE]
    fits += ["object.spec.restartPolicy == 'Always'"] if wanted["containers"] and not jobs else []
    fits.append(f"({CONTAINERS} + [object.spec]).all(c, !c.?securityContext.?windowsOptions.hasValue())")
    for sidecar in sidecars:
        mounted = (
            mount["name"] for field in ("volumeMounts", "volumeDevices") for mount in mappings_in(sidecar, field)
        )
        fits += (f"{own_volumes}.exists(v, v.name == {literal(name)})" for name in mounted if name not in volumes)
        fits += ["!object.spec.?hostNetwork.orValue(false)"] if sidecar.get("ports") else []
        own = sidecar.get("securityContext", {})
        non_root, user = (
            literal(own[key]) if key in own else f"object.spec.?securityContext.?{key}.orValue({absent})"
            for key, absent in (("runAsNonRoot", "false"), ("runAsUser", "1"))
        )
        fits.append(f"!({non_root} && {user} == 0)")
    edits = [
        Edit("insert", ("spec", "initContainers", str(at)), "", lacks_all, item)
        for at, item in enumerate(wanted["initContainers"])
    ]
    edits += (Edit("append", ("spec", "containers"), "", lacks_all, item) for item in wanted["containers"])
    edits += (Edit("append", ("spec", "volumes"), json_literal(item), lacks_all) for item in wanted["volumes"])
    has_all = _gate(wanted).checks[0].passes
    return NativeForm((IS_SMALL, f"{lacks_all} ? {all_hold(fits)} : {has_all}"), tuple(edits))


def _program_of(container: Object) -> str:
    """Return the image's last component without its tag, which stays the same through a mirror."""
    return str(container.get("image")).partition("@")[0].rpartition("/")[2].partition(":")[0]


def _volume_obstacles(spec: Object, wanted: list[Object], sidecars: list[Object]) -> Iterator[str]:
    ours = {volume["name"]: volume for volume in wanted}
    own = {volume.get("name"): volume for volume in mappings_in(spec, "volumes")}
    for sidecar in sidecars:
        for mount in (*mappings_in(sidecar, "volumeMounts"), *mappings_in(sidecar, "volumeDevices")):
            if (name := mount["name"]) not in ours and name not in own:
                yield f"it has no volume {name} for {sidecar['name']} to mount"
            elif name in ours and name in own and not _is_part_of(ours[name], own[name]):
                yield f"{sidecar['name']} would mount the Pod's own volume {name}, which is another; rename one"


def _is_part_of(part: Any, whole: Any) -> bool:
    """The API server adds defaults, so a volume that we added is no longer equal to ours."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(_is_part_of(item, whole.get(key)) or (not item and item != {}) for key, item in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_part_of, part, whole))
    return bool(part == whole)


def _container_obstacles(pod: Object, sidecars: list[Object]) -> Iterator[str]:
    spec, own = pod["spec"], [container for _, container in containers_of(pod)]

    def host_ports(container: Object) -> set[tuple[Any, Any]]:
        field = "containerPort" if spec.get("hostNetwork") else "hostPort"
        return {
            (port[field], port.get("protocol", "TCP")) for port in mappings_in(container, "ports") if port.get(field)
        }

    def is_host_process(container: Object) -> bool:
        path = "securityContext.windowsOptions.hostProcess"
        return bool(follow(spec, path)[1] if (value := follow(container, path)[1]) is None else value)

    taken, claims = set().union(*map(host_ports, own)), [claim["name"] for claim in mappings_in(spec, "resourceClaims")]
    for sidecar in sidecars:
        name, ports = sidecar["name"], list(mappings_in(sidecar, "ports"))
        for port, _ in host_ports(sidecar) & taken:
            yield f"it already uses the host port {port}, which {name} needs"
        if spec.get("hostNetwork") and any(
            port.get("hostPort") not in (None, 0, port["containerPort"]) for port in ports
        ):
            yield f"it is on the host's network, where a hostPort of {name} must equal its containerPort"
        context = (spec.get("securityContext") or {}) | (sidecar.get("securityContext") or {})
        if context.get("runAsNonRoot") and context.get("runAsUser") == 0:
            yield f"it must not run as root, and {name} would; give {name} runAsNonRoot: false"
        if follow(spec, "os.name")[1] == "windows" and {*LINUX_ONLY} & {*sidecar.get("securityContext", ())}:
            yield f"it is a Windows Pod, and {name} has settings for Linux"
        if own and is_host_process(sidecar) != is_host_process(own[0]):
            yield "either all of a Pod's containers are host processes, or none"
        for claim in mappings_in(sidecar.get("resources") or {}, "claims"):
            if claim["name"] not in claims:
                yield f"it has no resource claim {claim['name']} for {name}"


def _budget_obstacles(spec: Object, sidecars: list[Object]) -> Iterator[str]:
    budgets = amounts_of(spec, "limits") | amounts_of(spec, "requests") if sidecars else {}
    totals = total_requests(spec) if budgets else {}
    for name, budget in budgets.items():
        if totals.get(name, 0) > parse_quantity(budget):
            yield f"its containers would request more {name} than its spec.resources gives; raise that"
    for name, budget in amounts_of(spec, "limits").items():
        for sidecar in sidecars:
            if parse_quantity(amounts_of(sidecar, "limits").get(name, 0)) > parse_quantity(budget):
                yield f"the {name} limit of {sidecar['name']} is above the one in its spec.resources; raise that"


def _checked(parameter: str, items: Items, type_name: str, names: set[str]) -> list[Object]:
    """A malformed container would make the API server refuse every Pod, so it is refused here."""
    checked = []
    for item in items:
        if not isinstance(item, Mapping) or "name" not in item:
            raise OptionError(parameter, "each item is a mapping with a name")
        with checking(parameter):
            name = check_dns_label(item["name"])
        checked.append(checked_fields(parameter, item, type_name, prefix=f"{name}: ", is_whole=True))
        if item.get("image") == "":
            raise OptionError(parameter, f"{name}: add an image")
        if name in names:
            raise OptionError(parameter, f"two items are named {name!r}; rename one")
        names.add(name)
    return checked
