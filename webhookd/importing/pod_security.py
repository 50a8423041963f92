"""Translating Kyverno's `podSecurity` into the built-in `pod-security`."""

from typing import Any, Literal

from webhookd.importing.exactness import LeftOut, Strict, differs, shaped
from webhookd.kube.objects import Object

# For each control, whether Kyverno finds it on the Pod and whether on containers. Each needs its own exclusion.
_POD, _CONTAINERS, _BOTH = {False}, {True}, {False, True}
_CONTROLS = {
    "HostProcess": ("host-process", _BOTH),
    "Host Namespaces": ("host-namespaces", _POD),
    "Privileged Containers": ("privileged", _CONTAINERS),
    "Capabilities": ("capabilities", _CONTAINERS),
    "HostPath Volumes": ("host-path-volumes", _POD),
    "Host Ports": ("host-ports", _CONTAINERS),
    "SELinux": ("selinux", _BOTH),
    "/proc Mount Type": ("proc-mount", _CONTAINERS),
    "Seccomp": ("seccomp", _BOTH),
    "Sysctls": ("sysctls", _POD),
    "Volume Types": ("volume-types", _POD),
    "Privilege Escalation": ("privilege-escalation", _CONTAINERS),
    "Running as Non-root": ("run-as-non-root", _BOTH),
    "Running as Non-root user": ("run-as-user", _BOTH),
}


class _Exclusion(Strict):
    control_name: str
    images: list[str] = []
    restricted_field: str = ""
    values: list[str] = []


class _PodSecurity(Strict):
    level: Literal["baseline", "restricted"]
    version: str = "latest"
    exclude: list[_Exclusion] = []


def pod_security_of(given: Any) -> Object:
    """Return the parameters of `use: pod-security`."""
    wanted, skipped = shaped(given, _PodSecurity, "podSecurity"), []
    for name in dict.fromkeys(one.control_name for one in wanted.exclude):
        own = [one for one in wanted.exclude if one.control_name == name]
        is_whole = all(one.images in ([], ["*"]) and not (one.restricted_field or one.values) for one in own)
        control, places = _CONTROLS.get(name, ("", _BOTH))
        if not (control and is_whole and {bool(one.images) for one in own} >= places):
            raise LeftOut(f"it excludes a part of the control {name}", "pod-security, and an exception with `controls`")
        skipped.append(control)
    if wanted.version == "latest":
        differs("`latest` is the newest Pod Security Standard that webhookd knows")
    return {"level": wanted.level, "version": wanted.version} | ({"skip": skipped} if skipped else {})
