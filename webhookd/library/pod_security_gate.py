"""The controls of pod_security_standards.py in CEL, for the gate. Each is true only where its control finds nothing."""

from collections.abc import Collection
from typing import NamedTuple

from webhookd.cel.writing import all_hold, literal
from webhookd.kube.objects import APPARMOR_ANNOTATION, CONTAINER_LISTS
from webhookd.library.gate_parts import each_container, each_volume, in_spec
from webhookd.policy.gate_checks import Check, GateChecks

_POD, _CONTAINER = "object.spec.?securityContext", "c.?securityContext"
_READS = in_spec(*CONTAINER_LISTS, "volumes", "securityContext", "hostNetwork", "hostPID", "hostIPC", "hostUsers", "os")
_ANNOTATIONS = "object.?metadata.?annotations.orValue({})"
_HANDLERS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle.?postStart", "lifecycle.?preStop")


class Allowed(NamedTuple):
    """What the level and the version permit."""

    minor: int
    restricted: bool
    capabilities: list[str]
    selinux_types: list[str]
    sysctls: list[str]
    volume_types: list[str]


def pod_security_gate(controls: Collection[str], allowed: Allowed) -> GateChecks:
    of_pod, of_container = (
        [condition for name, condition in table.items() if name in controls] for table in _conditions(allowed)
    )
    checks = [Check(all_hold([*of_pod, each_container(all_hold(of_container))]), _READS)]
    if "apparmor" in controls:
        value = f"{_ANNOTATIONS}[key]"
        confined = f"{value} in ['', 'runtime/default'] || {value}.startsWith('localhost/')"
        passes = f"{_ANNOTATIONS}.all(key, !key.startsWith({literal(APPARMOR_ANNOTATION)}) || {confined})"
        checks.append(Check(passes, (*_READS, ("metadata", "annotations"))))
    # On the host's network, a Pod's ports become host ports, though its template's do not.
    return GateChecks(tuple(checks), on_templates="!object.spec.?hostNetwork.orValue(false)")


def _conditions(allowed: Allowed) -> tuple[dict[str, str], dict[str, str]]:
    """Return, by control, the conditions on the Pod and those on each container."""
    windows = "object.spec.?os.?name.orValue('') == 'windows' || " if allowed.restricted else ""
    own_users = "!object.spec.?hostUsers.orValue(true) || " if allowed.minor >= 35 else ""

    def of_context(context: str) -> dict[str, str]:
        def is_confined(profile: str) -> str:
            own = f"{context}.?{profile}"
            return f"!{own}.hasValue() || {own}.?type.orValue('') in ['RuntimeDefault', 'Localhost']"

        selinux = f"{context}.?seLinuxOptions"
        return {
            "host-process": f"!{context}.?windowsOptions.?hostProcess.orValue(false)",
            "apparmor": is_confined("appArmorProfile"),
            "selinux": f"{selinux}.?type.orValue('') in {literal(['', *allowed.selinux_types])}"
            f" && {selinux}.?user.orValue('') == '' && {selinux}.?role.orValue('') == ''",
            "seccomp": windows + is_confined("seccompProfile"),
            "run-as-non-root": f"{own_users}{context}.?runAsNonRoot.orValue(true)",
            "run-as-user": f"{own_users}{context}.?runAsUser.orValue(1) != 0",
        }

    of_pod = of_context(_POD) | {
        "host-namespaces": " && ".join(
            f"!object.spec.?host{name}.orValue(false)" for name in ("Network", "PID", "IPC")
        ),
        "host-path-volumes": each_volume("!has(v.hostPath)"),
        "sysctls": f"{_POD}.?sysctls.orValue([]).all(s, s.name in {literal(allowed.sysctls)})",
        "volume-types": each_volume(" || ".join(f"has(v.{name})" for name in allowed.volume_types)),
    }
    adds_allowed = f"{_CONTAINER}.?capabilities.?add.orValue([]).all(added, added in {literal(allowed.capabilities)})"
    of_container = of_context(_CONTAINER) | {
        "privileged": f"!{_CONTAINER}.?privileged.orValue(false)",
        "capabilities": adds_allowed,
        "host-ports": "c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0)",
        "proc-mount": ("" if allowed.restricted else own_users)
        + f"{_CONTAINER}.?procMount.orValue('Default') == 'Default'",
        "privilege-escalation": f"{windows}!{_CONTAINER}.?allowPrivilegeEscalation.orValue(true)",
    }
    if allowed.minor >= 34:
        hosts = (f"c.?{handler}.?{action}.?host" for handler in _HANDLERS for action in ("httpGet", "tcpSocket"))
        of_container["host-probes"] = " && ".join(f"{host}.orValue('') == ''" for host in hosts)
    if allowed.restricted:
        drops_all = f"'ALL' in {_CONTAINER}.?capabilities.?drop.orValue([])"
        of_container["capabilities"] = f"{windows}{drops_all} && {adds_allowed}"
        for control, field, waiver in (
            ("seccomp", "seccompProfile", windows),
            ("run-as-non-root", "runAsNonRoot", own_users),
        ):
            is_set = f"{waiver}{_CONTAINER}.?{field}.hasValue() || {_POD}.?{field}.hasValue()"
            of_container[control] = all_hold([of_container[control], is_set])
    return of_pod, of_container
