"""The Pod Security Standards. Each control is one function of the Pod, and has its twin in pod_security_gate.py."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.errors import OptionError, suggest
from webhookd.field_paths import child_path
from webhookd.kube.objects import APPARMOR_ANNOTATION
from webhookd.library.building import as_list, built_in, containers_of, validator
from webhookd.library.pod_security_gate import Allowed, pod_security_gate
from webhookd.policy.definition import Policy
from webhookd.policy.options import ValidateOptions
from webhookd.policy.parts import Body

OLDEST, LATEST = 30, 37
_NONE: dict[str, Any] = {}
_BASELINE_CAPABILITIES = frozenset(
    """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID
    SYS_CHROOT""".split()  # noqa: SIM905
)
_VOLUME_TYPES = (
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image"),
    *("persistentVolumeClaim", "projected", "secret"),
)
_CONFINED_PROFILES = ("RuntimeDefault", "Localhost")
# Each with the minor version from which it is allowed.
_SELINUX_TYPES = {"container_t": 0, "container_init_t": 0, "container_kvm_t": 0, "container_engine_t": 31}
_SYSCTLS = {
    "kernel.shm_rmid_forced": 0,
    **{f"net.ipv4.ip_{name}": 0 for name in ("local_port_range", "local_reserved_ports", "unprivileged_port_start")},
    **{f"net.ipv4.tcp_keepalive_{name}": 0 for name in ("time", "intvl", "probes")},
    **{f"net.ipv4.{name}": 0 for name in ("ping_group_range", "tcp_syncookies", "tcp_fin_timeout")},
    **{f"net.ipv4.{name}": 32 for name in ("tcp_rmem", "tcp_wmem")},
    **{f"net.ipv4.{name}": 37 for name in ("tcp_slow_start_after_idle", "tcp_notsent_lowat")},
}

Findings = Iterator[tuple[str, str]]  # a field and what to do about it


class _Pod:
    __slots__ = ("annotations", "containers", "context", "contexts", "minor", "restricted", "spec")

    def __init__(self, pod: dict[str, Any], minor: int, restricted: bool) -> None:
        self.minor = minor
        self.restricted = restricted
        self.spec = pod.get("spec") or _NONE
        self.annotations = (pod.get("metadata") or _NONE).get("annotations") or _NONE
        self.containers = containers_of(pod)
        self.context = self.spec.get("securityContext") or _NONE
        self.contexts = [
            (f"{path}.securityContext", container.get("securityContext") or _NONE)
            for path, container in self.containers
        ]

    def settings(self, name: str) -> list[tuple[str, Any]]:
        """Wherever the Pod or a container sets this field of its security context."""
        found = [(f"{path}.{name}", context[name]) for path, context in self.contexts if context.get(name) is not None]
        return (
            found if self.context.get(name) is None else [(f"spec.securityContext.{name}", self.context[name]), *found]
        )

    def unset(self, name: str) -> list[str]:
        """The containers that neither set this field nor inherit it."""
        if self.context.get(name) is not None:
            return []
        return [f"{path}.{name}" for path, context in self.contexts if context.get(name) is None]

    @property
    def restricted_linux(self) -> bool:
        return self.restricted and (self.spec.get("os") or _NONE).get("name") != "windows"

    @property
    def in_user_namespace(self) -> bool:
        return self.minor >= 35 and self.spec.get("hostUsers") is False


def _host_process(pod: _Pod) -> Findings:
    for path, windows in pod.settings("windowsOptions"):
        if windows.get("hostProcess"):
            yield f"{path}.hostProcess", "is true; remove it"


def _host_namespaces(pod: _Pod) -> Findings:
    for field in ("hostNetwork", "hostPID", "hostIPC"):
        if pod.spec.get(field):
            yield f"spec.{field}", "is true; remove it"


def _privileged(pod: _Pod) -> Findings:
    for path, context in pod.contexts:
        if context.get("privileged"):
            yield f"{path}.privileged", "is true; remove it"


def _capabilities(pod: _Pod) -> Findings:
    strict = pod.restricted_linux
    if pod.restricted and not strict:
        return  # Kubernetes drops the baseline rule too for a restricted Windows Pod
    for path, context in pod.contexts:
        capabilities = context.get("capabilities") or _NONE
        if strict and "ALL" not in (capabilities.get("drop") or ()):
            yield f"{path}.capabilities.drop", 'does not hold ALL; write drop: ["ALL"]'
        for index, added in enumerate(capabilities.get("add") or ()):
            if added != "NET_BIND_SERVICE" and (strict or added not in _BASELINE_CAPABILITIES):
                yield f"{path}.capabilities.add[{index}]", f"adds {added}; remove it"


def _host_path_volumes(pod: _Pod) -> Findings:
    for index, volume in enumerate(pod.spec.get("volumes") or ()):
        if volume.get("hostPath") is not None:
            problem = f"mounts {volume['hostPath'].get('path')} of the node; use an emptyDir or a persistentVolumeClaim"
            yield f"spec.volumes[{index}].hostPath", problem


def _host_ports(pod: _Pod) -> Findings:
    for path, container in pod.containers:
        for index, port in enumerate(container.get("ports") or ()):
            if port.get("hostPort"):
                yield f"{path}.ports[{index}].hostPort", f"is {port['hostPort']}; remove it and use a Service"


def _host_probes(pod: _Pod) -> Findings:
    for path, container in pod.containers if pod.minor >= 34 else ():
        for parent, prefix, names in (
            (container, path, ("livenessProbe", "readinessProbe", "startupProbe")),
            (container.get("lifecycle") or _NONE, f"{path}.lifecycle", ("postStart", "preStop")),
        ):
            for name in names:
                for action in ("httpGet", "tcpSocket") if parent.get(name) else ():
                    if host := (parent[name].get(action) or _NONE).get("host"):
                        yield (
                            f"{prefix}.{name}.{action}.host",
                            f"is {host}; remove it, so that the Pod itself is called",
                        )


def _apparmor(pod: _Pod) -> Findings:
    for path, profile in pod.settings("appArmorProfile"):
        if profile.get("type") not in _CONFINED_PROFILES:
            yield f"{path}.type", f"is {profile.get('type')}; use RuntimeDefault or Localhost"
    for key, value in pod.annotations.items():
        if key.startswith(APPARMOR_ANNOTATION) and value and value != "runtime/default" and value[:10] != "localhost/":
            yield child_path("metadata.annotations", key), f"is {value}; use runtime/default or localhost/PROFILE"


def _selinux(pod: _Pod) -> Findings:
    for path, options in pod.settings("seLinuxOptions"):
        if options.get("type") and _SELINUX_TYPES.get(options["type"], LATEST + 1) > pod.minor:
            yield f"{path}.type", f"is {options['type']}; remove it, or use container_t"
        for field in ("user", "role"):
            if options.get(field):
                yield f"{path}.{field}", f"is {options[field]}; remove it"


def _proc_mount(pod: _Pod) -> Findings:
    for path, context in pod.contexts:
        if context.get("procMount") not in (None, "Default") and (pod.restricted or not pod.in_user_namespace):
            yield f"{path}.procMount", f"is {context['procMount']}; remove it"


def _seccomp(pod: _Pod) -> Findings:
    strict = pod.restricted_linux
    if pod.restricted and not strict:
        return  # as for capabilities
    for path, profile in pod.settings("seccompProfile"):
        if profile.get("type") not in _CONFINED_PROFILES:
            yield f"{path}.type", f"is {profile.get('type')}; use RuntimeDefault or Localhost"
    for path in pod.unset("seccompProfile") if strict else ():
        yield f"{path}.type", "is not set; set it to RuntimeDefault, here or for the whole Pod"


def _sysctls(pod: _Pod) -> Findings:
    for index, sysctl in enumerate(pod.context.get("sysctls") or ()):
        if _SYSCTLS.get(sysctl.get("name"), LATEST + 1) > pod.minor:
            yield f"spec.securityContext.sysctls[{index}].name", f"{sysctl.get('name')} is not a safe sysctl; remove it"


def _volume_types(pod: _Pod) -> Findings:
    for index, volume in enumerate(pod.spec.get("volumes") or ()):
        types = [key for key, value in volume.items() if key != "name" and value is not None]
        if not any(volume_type in _VOLUME_TYPES for volume_type in types):
            yield f"spec.volumes[{index}]", f"has the type {', '.join(types)}; use one of {', '.join(_VOLUME_TYPES)}"


def _privilege_escalation(pod: _Pod) -> Findings:
    for path, context in pod.contexts if pod.restricted_linux else ():
        if context.get("allowPrivilegeEscalation") is not False:
            yield f"{path}.allowPrivilegeEscalation", "is not false; set it to false"


def _run_as_non_root(pod: _Pod) -> Findings:
    if not pod.in_user_namespace:
        yield from ((path, "is false; set it to true") for path, value in pod.settings("runAsNonRoot") if not value)
        yield from (
            (path, "is not set; set it to true, here or for the whole Pod") for path in pod.unset("runAsNonRoot")
        )


def _run_as_user(pod: _Pod) -> Findings:
    for path, user in pod.settings("runAsUser"):
        if user == 0 and not pod.in_user_namespace:
            yield path, "is 0; use another user id"


def _named(*controls: Callable[[_Pod], Findings]) -> dict[str, Callable[[_Pod], Findings]]:
    return {control.__name__[1:].replace("_", "-"): control for control in controls}


BASELINE = _named(
    *(_host_process, _host_namespaces, _privileged, _capabilities, _host_path_volumes, _host_ports),
    *(_host_probes, _apparmor, _selinux, _proc_mount, _seccomp, _sysctls),
)
RESTRICTED = BASELINE | _named(_volume_types, _privilege_escalation, _run_as_non_root, _run_as_user)


@built_in
def pod_security(
    *,
    level: Literal["baseline", "restricted"],
    version: str = "latest",
    skip: Sequence[str] = (),
    only: Sequence[str] = (),
    **options: Unpack[ValidateOptions],
) -> Policy:
    """Every control of the Pod Security Standards.

    `level`: `baseline` or `restricted`. `version`: `v1.30` onward, or `latest`, which is v1.37 in this
    release; pin it to keep an upgrade of webhookd from changing the rules. `skip`: controls to leave out.
    `only`: the controls to keep, in place of `skip`.
    Baseline has `host-process`, `host-namespaces`, `privileged`, `capabilities`, `host-path-volumes`,
    `host-ports`, `host-probes`, `apparmor`, `selinux`, `proc-mount`, `seccomp` and `sysctls`. Restricted
    tightens those and adds `volume-types`, `privilege-escalation`, `run-as-non-root` and `run-as-user`.
    As in Kubernetes, an older Pod that fails may be updated, but gets no new image and no ephemeral container.

        with: {level: restricted, version: v1.34, skip: [seccomp]}
    """
    if level not in ("baseline", "restricted"):
        raise OptionError("level", f"unknown value {level!r}; use baseline or restricted")
    written = re.fullmatch(r"v?1\.([0-9]{2,3})", f"v1.{LATEST}" if str(version).lower() == "latest" else str(version))
    if not written or int(written[1]) < OLDEST:
        raise OptionError("version", f"unknown value {version!r}; use latest, or v1.{OLDEST} or later")
    minor, restricted, skipped = min(int(written[1]), LATEST), level == "restricted", as_list(skip)
    for name in skipped:
        if name not in RESTRICTED:
            raise OptionError("skip", f"unknown control {name!r}{suggest(name, RESTRICTED)}")
    of_level = RESTRICTED if restricted else BASELINE
    for name in as_list(only):
        if skipped or name not in of_level:
            problem = "give it or `skip`, not both" if skipped else f"{level} has no control {name!r}"
            raise OptionError("only", problem + suggest(name, of_level) * (not skipped))
    skipped = [name for name in of_level if name not in as_list(only)] if only else skipped
    controls = [control for control in of_level.items() if control[0] not in skipped]

    allowed = Allowed(
        minor,
        restricted,
        capabilities=["NET_BIND_SERVICE"] if restricted else sorted(_BASELINE_CAPABILITIES),
        selinux_types=[name for name, since in _SELINUX_TYPES.items() if since <= minor],
        sysctls=[name for name, since in _SYSCTLS.items() if since <= minor],
        volume_types=list(_VOLUME_TYPES),
    )
    gate = pod_security_gate(dict(controls), allowed)

    @validator(["pods"], options, Body(gate, names_containers=True, judges_new_images=True, controls=tuple(RESTRICTED)))
    def pod_security(request: AdmissionRequest) -> list[Violation]:
        """Pods meet the Pod Security Standards."""
        pod = _Pod(request.object, minor, restricted)
        return [
            Violation(f"{problem} ({name})", field, control=name)
            for name, control in controls
            for field, problem in control(pod)
        ]

    return pod_security
