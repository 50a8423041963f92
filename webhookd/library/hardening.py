"""Built-ins that harden Pods: probes, a read-only root, dropped capabilities, and no runtime sockets.

They are in Python rather than CEL, so that a violation names its container or volume and an exception can match that.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.cel.writing import all_hold, literal
from webhookd.errors import OptionError, suggest
from webhookd.field_paths import follow
from webhookd.kube.objects import CONTAINER_LISTS, mappings_in
from webhookd.library.building import SIZED_CONTAINERS, as_list, built_in, containers_of, validator
from webhookd.library.gate_parts import IS_WINDOWS, each_container, each_volume, pod_gate
from webhookd.library.unusual_pods import is_windows
from webhookd.policy.definition import Policy
from webhookd.policy.options import ValidateOptions
from webhookd.policy.parts import Body

_READS = (*CONTAINER_LISTS, "os", "nodeSelector")
_PROBES = ("liveness", "readiness", "startup")
_SOCKETS = (
    *("docker.sock", "dockershim.sock", "cri-dockerd.sock", "containerd/containerd.sock", "crio/crio.sock"),
    *("podman/podman.sock", "k3s/containerd/containerd.sock", "docker/containerd/containerd.sock"),
)


@built_in
def required_probes(
    *,
    probes: Sequence[Literal["liveness", "readiness", "startup"]] = ("readiness",),
    require: Literal["all", "any"] = "all",
    **options: Unpack[ValidateOptions],
) -> Policy:
    """Containers have probes.

    `probes`: which of `liveness`, `readiness` and `startup` each needs; `readiness` by default. With
    `require: any`, one of them will do. Init containers, and Pods that run to completion, need none.

        with: {probes: [liveness, readiness]}
    """
    for probe in (wanted := as_list(probes)) or [""]:
        if probe not in _PROBES:
            raise OptionError("probes", f"unknown probe {probe!r}{suggest(probe, _PROBES)}")

    if require not in ("all", "any"):
        raise OptionError("require", f"unknown value {require!r}; use all or any")

    has_any = " || ".join(f"size(c.?{probe}Probe.orValue({{}})) > 0" for probe in wanted)
    has_all = all_hold(f"size(c.{probe}Probe) > 0" for probe in wanted)
    has_probes = each_container(has_all if require == "all" else has_any, ["containers"])
    passes = f"object.spec.?restartPolicy.orValue('') in ['Never', 'OnFailure'] || {has_probes}"

    @validator(["pods"], options, Body(pod_gate(passes, ["containers", "restartPolicy"]), names_containers=True))
    def required_probes(request: AdmissionRequest) -> Iterator[Violation]:
        """Containers have probes."""
        finishes = follow(request.object, "spec.restartPolicy")[1] in ("Never", "OnFailure")
        for path, container in () if finishes else containers_of(request.object, ["containers"]):
            missing = [f"{probe}Probe" for probe in wanted if not container.get(f"{probe}Probe")]
            if require == "any" and len(missing) == len(wanted):
                yield Violation(f"container {container.get('name')}: add a {' or a '.join(missing)}", path)
            for field in missing if require == "all" else ():
                yield Violation(f"container {container.get('name')}: add a {field}", f"{path}.{field}")

    return required_probes


@built_in
def read_only_root(**options: Unpack[ValidateOptions]) -> Policy:
    """Containers cannot write to their root filesystem.

    Ephemeral containers are not judged, so that `kubectl debug` works. Nor are Windows Pods, which lack the setting.

        mode: warn
    """
    is_read_only = each_container("c.?securityContext.?readOnlyRootFilesystem.orValue(false)", SIZED_CONTAINERS)

    @validator(["pods"], options, Body(pod_gate(f"{IS_WINDOWS} || {is_read_only}", _READS), names_containers=True))
    def read_only_root(request: AdmissionRequest) -> Iterator[Violation]:
        """Containers have a read-only root filesystem."""
        field = "securityContext.readOnlyRootFilesystem"
        for path, container in () if is_windows(request.object) else containers_of(request.object, SIZED_CONTAINERS):
            if follow(container, field)[1] is not True:
                advice = "set it to true, and mount an emptyDir where it writes"
                yield Violation(f"container {container.get('name')}: {advice}", f"{path}.{field}")

    return read_only_root


@built_in
def drop_capabilities(*, allow: Sequence[str] = (), **options: Unpack[ValidateOptions]) -> Policy:
    """Containers drop all capabilities.

    `allow`: those that a container may add back. Windows Pods are not judged.

        with: {allow: [NET_BIND_SERVICE]}
    """
    allowed = [name.upper().removeprefix("CAP_") for name in as_list(allow)]
    dropped, added = (f"c.?securityContext.?capabilities.?{field}.orValue([])" for field in ("drop", "add"))
    drops_all = each_container(f"('ALL' in {dropped} || 'all' in {dropped}) && {added}.all(a, a in {literal(allowed)})")

    @validator(["pods"], options, Body(pod_gate(f"{IS_WINDOWS} || {drops_all}", _READS), names_containers=True))
    def drop_capabilities(request: AdmissionRequest) -> Iterator[Violation]:
        """Containers drop all capabilities."""
        for path, container in () if is_windows(request.object) else containers_of(request.object):
            name, field = f"container {container.get('name')}", f"{path}.securityContext.capabilities"
            capabilities = follow(container, "securityContext.capabilities")[1] or {}
            if "ALL" not in (str(capability).upper() for capability in capabilities.get("drop") or ()):
                yield Violation(f'{name}: write drop: ["ALL"]', f"{field}.drop")
            for index, capability in enumerate(capabilities.get("add") or ()):
                if str(capability).upper().removeprefix("CAP_") not in allowed:
                    yield Violation(f"{name}: adds {capability}; remove it", f"{field}.add[{index}]")

    return drop_capabilities


@built_in
def no_runtime_sockets(*, paths: Sequence[str] = (), **options: Unpack[ValidateOptions]) -> Policy:
    """No Pod mounts a container runtime's socket, which gives it the node.

    It knows the sockets of Docker, containerd, CRI-O, Podman and k3s, and `paths` adds others. A folder above one
    counts too, such as `/run` or `/`. A symbolic link on the node cannot be seen.

        with: {paths: [/run/custom/runtime.sock]}
    """
    if not all(path.startswith("/") for path in as_list(paths)):
        raise OptionError("paths", "write each as an absolute path")
    sockets = [*(f"{folder}/{name}" for folder in ("/run", "/var/run") for name in _SOCKETS), *as_list(paths)]
    exposing = {tuple(parts[:end]) for parts in map(_components, sockets) for end in range(len(parts) + 1)}
    spellings = sorted(f"/{'/'.join(parts)}{end}" for parts in exposing for end in ("", "/"))
    is_other = f"v.hostPath.path.matches('^(/[^/.][^/]*)+/?$') && !(v.hostPath.path in {literal(spellings)})"

    @validator(["pods"], options, Body(pod_gate(each_volume(f"!has(v.hostPath) || {is_other}"), ["volumes"])))
    def no_runtime_sockets(request: AdmissionRequest) -> Iterator[Violation]:
        """No Pod mounts a container runtime's socket."""
        for index, volume in enumerate(mappings_in(request.object.get("spec") or {}, "volumes")):
            if (path := follow(volume, "hostPath.path")[1]) is not None and tuple(_components(path)) in exposing:
                message = f"{path} exposes the container runtime's socket; remove the volume"
                yield Violation(message, f"spec.volumes[{index}].hostPath.path")

    return no_runtime_sockets


def _components(path: str) -> list[str]:
    """The API server refuses `..` in a hostPath."""
    return [part for part in path.split("/") if part not in ("", ".")]
