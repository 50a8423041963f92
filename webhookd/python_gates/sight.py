"""One reading of a policy (`Run`), and the record of which fields it looks at (`Sight`).

The record tells which updates leave an old violation as it was. When the object is a workload's template, the reading
stops at any field that a controller may change in the Pod.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from webhookd.kube.controller_pods import CONTROLLERS_LABELS
from webhookd.kube.objects import APPARMOR_ANNOTATION, CONTAINER_LISTS
from webhookd.kube.pod_resources import LIMIT_RANGER
from webhookd.policy.parts import Rule
from webhookd.python_gates.facts import Atom
from webhookd.python_gates.paths import Paths
from webhookd.python_gates.values import Data, Unseen, Value

Path = tuple[str, ...]

_NOT_IN_A_TEMPLATE = "a controller may change that in a Pod"
_RESOURCES = ("spec", "containers", "*", "resources")
# In a Pod, these may hold more than in its template.
_GROWING = {
    *(("metadata", "labels", "*")[:end] for end in range(3)),
    *(_RESOURCES[:end] for end in range(5)),
    ("metadata", "annotations"),
    (*_RESOURCES, "limits"),
    (*_RESOURCES, "requests"),
}
_FILLED_IF_ABSENT = [
    ("spec", field)
    for field in ("serviceAccountName", "serviceAccount", "enableServiceLinks", "priority", "preemptionPolicy")
]
_UNFORESEEN = [
    ("spec", field)
    for field in ("hostname", "subdomain", "resources", "tolerations", "affinity", "topologySpreadConstraints")
]
# A replica does not know the ServiceAccount, so a previewed Pod gets its token only if it asks for one.
_GETS_NO_TOKEN = "object.spec.?automountServiceAccountToken.orValue(false) == false"
_HAS_NO_APPARMOR = f"object.?metadata.?annotations.orValue({{}}).all(key, !key.startsWith('{APPARMOR_ANNOTATION}'))"
# Each stays as it is, under a condition.
_KEPT_IF = {
    ("spec", "volumes"): f"(workloadRequest.resource.resource != 'statefulsets' && {_GETS_NO_TOKEN})",
    ("spec", "containers", "*", "volumeMounts"): _GETS_NO_TOKEN,
    ("spec", "terminationGracePeriodSeconds"): "object.spec.?terminationGracePeriodSeconds.orValue(0) >= 0",
    ("spec", "containers", "*", "env"): "workloadRequest.resource.group != 'batch'",
    ("spec", "containers", "*", "securityContext"): _HAS_NO_APPARMOR,
    ("spec", "containers", "*", "ports"): "object.spec.?hostNetwork.orValue(false) == false",
}


@dataclass
class Sight:
    rules: Sequence[Rule]
    is_template: bool = False  # `object` is a workload's template, and the policy is given its Pod
    forgives: bool = False  # a violation does not count as acting
    whole: set[Path] = field(default_factory=set)  # the paths whose whole value matters
    holders: set[Path] = field(default_factory=set)  # those that were asked for a key
    asked_for: set[Path] = field(default_factory=set)  # those whose presence matters


class Run(Paths):
    """One reading of a policy's function."""

    call: Callable[[Value, Sequence[Value], Mapping[str, Value]], Value]  # for built-ins that take a function

    def __init__(self, sight: Sight) -> None:
        super().__init__()
        self.sight = sight
        self.items: frozenset[str] = frozenset()  # those of the loops that it is in

    def read(self, data: Data, *, only_its_length: bool = False) -> str:
        """Return its CEL, for any use but asking for one key."""
        if (path := self.note(data)) is not None and self.sight.is_template:
            is_kept = only_its_length and path == ("spec", "containers")
            if path in _GROWING and not is_kept:
                raise Unseen(_NOT_IN_A_TEMPLATE)
        return data.cel

    def note(self, data: Data) -> Path | None:
        """For a use on which only a message depends."""
        if not data.path or data.path[0] != "object":
            return None
        self.sight.whole.add(data.path[1:])
        return _as_for_containers(data.path[1:])

    def enter(self, holder: Data, child: Data) -> None:
        """Call it for each key or item that is asked for."""
        if not (holder.path and child.path) or holder.path[0] != "object":
            return
        self.sight.holders.add(holder.path[1:])
        if "*" in child.path:
            self.sight.whole.add(child.path[1:])
        if self.sight.is_template:
            self._enter_template(_as_for_containers(child.path[1:]), child)

    def _enter_template(self, path: Path, child: Data) -> None:
        if path in _KEPT_IF:
            self.require(_KEPT_IF[path])
        elif path in _FILLED_IF_ABSENT or (path[:4] == _RESOURCES and child.chain):
            self.require(Atom(f"{child.chain}.hasValue()"))
        elif path[:-1] in _GROWING and not _is_foreseen(path):
            raise Unseen(_NOT_IN_A_TEMPLATE)


def _as_for_containers(path: Path) -> Path:
    return ("spec", "containers", *path[2:]) if path[:1] == ("spec",) and {*path[1:2]} & {*CONTAINER_LISTS} else path


def _is_foreseen(path: Path) -> bool:
    if path[0] == "spec":
        return path not in _UNFORESEEN and (path[-1] != "*" or path == ("spec", "containers", "*"))
    if path[0] != "metadata" or path[1:2] not in ((), ("labels",), ("annotations",)):
        return False
    key = path[-1]
    return (
        key != "*"
        and key not in (*CONTROLLERS_LABELS, LIMIT_RANGER)
        and not key.startswith(("batch.kubernetes.io/", "rollouts-"))
    )
