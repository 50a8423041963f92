"""Telling from an object's owner which workload it belongs to, with no lookup."""

import re
from typing import Any, NamedTuple

from webhookd.errors import LoadError, suggest
from webhookd.kube.objects import GroupVersionResource, labels_of, mappings_in, metadata_of

# Kubernetes makes a template's hash from these characters, and names a CronJob's Jobs after the minutes since 1970.
# Those pass 28,000,000 in 2023, so a suffix such as 20261229 or a time in seconds is not taken for one.
_HASH, _MINUTE = "[bcdfghjklmnpqrstvwxz2456789]{1,10}", "(2[89]|[3-9][0-9])[0-9]{6}"


class _Kind(NamedTuple):
    group: str
    controller: str  # the ServiceAccount in kube-system that creates what it owns
    through: str = ""  # the kind between it and its Pods
    suffix: str = ""  # what follows its own name in the names of that kind
    hash_label: str = ""  # the label that repeats the suffix


_KINDS = {
    "Deployment": _Kind("apps", "deployment-controller", "ReplicaSet", _HASH, "pod-template-hash"),
    "StatefulSet": _Kind("apps", "statefulset-controller"),
    "DaemonSet": _Kind("apps", "daemon-set-controller"),
    "ReplicaSet": _Kind("apps", "replicaset-controller"),
    "Job": _Kind("batch", "job-controller"),
    "CronJob": _Kind("batch", "cronjob-controller", "Job", _MINUTE),
    "ReplicationController": _Kind("", "replication-controller"),
    "Rollout": _Kind("argoproj.io", "", "ReplicaSet", _HASH, "rollouts-pod-template-hash"),
}
HASH_LABELS = tuple(kind.hash_label for kind in _KINDS.values() if kind.hash_label)
# The user of every controller, in a cluster that does not give each its own ServiceAccount.
_CONTROLLER_MANAGER = "system:kube-controller-manager"


class Owner(NamedTuple):
    """How the controlling owner of an object must look."""

    kind: str
    name: str
    suffix: str = ""  # a pattern for what follows the name
    hash_label: str = ""

    @property
    def group(self) -> str:
        return _KINDS[self.kind].group

    @property
    def writers(self) -> tuple[str, ...]:
        """The users as whom its controller creates objects."""
        account = _KINDS[self.kind].controller
        return (f"system:serviceaccount:kube-system:{account}", _CONTROLLER_MANAGER) if account else ()


class WorkloadName(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def resources(self) -> list[tuple[str, str]]:
        """The group and the plural of the workload, and of what its controllers make."""
        kinds = filter(None, [self.kind, _KINDS[self.kind].through])
        return [*((_KINDS[kind].group, f"{kind.lower()}s") for kind in kinds), ("", "pods")]

    def is_named_by(self, resource: GroupVersionResource, name: str) -> bool:
        return name == self.name and (resource.group, resource.resource) == self.resources[0]

    def owner_of(self, resource: tuple[str, str]) -> Owner:
        """For one of `resources` that its controllers make."""
        own = _KINDS[self.kind]
        if own.through and resource[1] == "pods":
            return Owner(own.through, self.name, f"-(?:{own.suffix})", own.hash_label)
        return Owner(self.kind, self.name)

    def owns(self, resource: GroupVersionResource, obj: Any) -> bool:
        """Whether it is one of the workload's Pods, ReplicaSets or Jobs, if its owner can be believed."""
        found = controller_of(obj)
        if not found or (resource.group, resource.resource) not in self.resources[1:]:
            return False
        wanted, name = self.owner_of((resource.group, resource.resource)), str(found.get("name"))
        if (found.get("kind"), str(found.get("apiVersion")).rpartition("/")[0]) != (wanted.kind, wanted.group):
            return False
        if not wanted.suffix:
            return name == self.name
        prefix, _, suffix = name.rpartition("-")
        return bool(
            prefix == self.name[: 252 - len(suffix)]
            and re.fullmatch(wanted.suffix, f"-{suffix}")
            and (not wanted.hash_label or labels_of(obj).get(wanted.hash_label) == suffix)
        )


def parse_workload_name(text: str) -> WorkloadName:
    written, _, name = text.partition("/")
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", name):
        raise LoadError(f"write {text!r} as KIND/NAME, like Deployment/web, with no wildcard")
    for kind in _KINDS:
        if written.lower() in (kind.lower(), f"{kind.lower()}s"):
            return WorkloadName(kind, name)
    raise LoadError(
        f"unknown kind {written!r}{suggest(written, _KINDS)} "
        "(for another controller's Pods, give its ServiceAccount under serviceAccounts, and names)"
    )


def controller_of(obj: Any) -> dict[str, Any] | None:
    return next((owner for owner in mappings_in(metadata_of(obj), "ownerReferences") if owner.get("controller")), None)


def is_by_its_controller(obj: Any, username: str) -> bool:
    """For an object that a WorkloadName `owns`."""
    return username in Owner((controller_of(obj) or {})["kind"], "").writers


def workload_name_of(obj: Any) -> str:
    """Return `KIND/NAME` of what a stored object belongs to, or of the object itself."""
    owner = controller_of(obj) or {"kind": obj["kind"], "name": metadata_of(obj).get("name")}
    prefix, _, suffix = str(owner.get("name")).rpartition("-")
    for kind, own in _KINDS.items() if controller_of(obj) else ():
        is_hashed = not own.hash_label or labels_of(obj).get(own.hash_label) == suffix
        if own.through == owner.get("kind") and is_hashed and re.fullmatch(own.suffix, suffix):
            return f"{kind}/{prefix}"
    return f"{owner.get('kind')}/{owner.get('name')}"
