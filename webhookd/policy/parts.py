"""The three parts of a policy: the requests it applies to (Match), its code (Body), and what it reads (Needs)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, NamedTuple, NoReturn

from webhookd.admission.request import AdmissionRequest
from webhookd.kube.objects import GroupVersionResource
from webhookd.kube.resources import Resource
from webhookd.kube.selectors import Selector
from webhookd.policy.cache import Cache
from webhookd.policy.exemption import Exemption
from webhookd.policy.gate_checks import GateChecks
from webhookd.policy.native_form import NativeForm
from webhookd.policy.registries import ImageRule

PolicyFunction = Callable[Concatenate[AdmissionRequest, ...], Any]
Rule = tuple[Resource, tuple[str, ...]]  # a resource and the operations judged on it
Conditions = tuple[tuple[str, str], ...]  # each a name and an expression


@dataclass(frozen=True)
class Match:
    """A field that is left empty selects everything. `engine/scope.py` applies it."""

    rules: tuple[Rule, ...] = ()
    namespace_selector: Selector = Selector()
    object_selector: Selector = Selector()
    conditions: Conditions = ()
    resources: tuple[Resource, ...] = ()  # those that the author named
    unselected_rules: tuple[Rule, ...] = ()  # further rules, to which the object selector does not apply
    exemptions: tuple[Exemption, ...] = ()

    def has_rule_for(self, resource: GroupVersionResource, subresource: str, operation: str, namespaced: bool) -> bool:
        return not self.rules or any(
            operation in operations and rule.matches(resource, subresource, namespaced=namespaced)
            for rule, operations in self.rules
        )


class BuiltInCall(NamedTuple):
    """The call of a function in `webhookd.library` that made a policy."""

    function: str
    arguments: dict[str, Any]


def not_here(*_: object) -> NoReturn:
    raise RuntimeError("this function exists only in the worker")


@dataclass(frozen=True)
class Body:
    """All but its functions is plain data, so that a worker can pass it to the server."""

    gate: GateChecks | str = "no gate has been derived"  # or why there can be none
    function: PolicyFunction = not_here
    is_async: bool = False
    is_from_library: bool = False
    built_in: BuiltInCall | None = None  # set if the server can make this policy itself, and so may run it
    arguments: str = ""  # a digest of a built-in's arguments, or of the sources that define a Python policy
    uses: tuple[str, ...] = ()  # in a policy set: the loaded Python policy that it configures, and its item as JSON
    # These two return a Policy: the same built-in with other options, and a mutator that goes with it.
    remake: Callable[[Mapping[str, Any]], Any] | None = None
    companion: Callable[[Any], Any] | None = None
    native: Callable[[], NativeForm] | None = None  # it raises Unprovable if these arguments leave it none
    writes_labels: tuple[str, ...] = ()  # of a built-in mutator; `*` is any
    reads_anything: bool = False  # a built-in mutator that runs its user's expressions, and so may not be idempotent
    adds_containers: bool = False
    edits_containers: bool = False  # so it runs again on containers that are added later
    judges_new_images: bool = False  # an update that sets an image has no old violations forgiven
    names_containers: bool = False  # its violations can be in a container or an image volume
    drops_itself: bool = False  # it applies narrow exceptions, since its fields do not say which container is at fault
    controls: tuple[str, ...] = ()  # those that its violations name


class Right(NamedTuple):
    """Permission to read a resource: everywhere, or in one namespace, or by one name."""

    group: str
    plural: str
    verbs: tuple[str, ...]
    namespace: str = ""
    name: str = ""

    def as_value(self) -> dict[str, list[str]]:
        """Return it as an item of the chart's `rbac.read`."""
        limits = {"namespaces": self.namespace, "resourceNames": self.name}
        return {"apiGroups": [self.group], "resources": [self.plural]} | {
            key: [value] for key, value in limits.items() if value
        }


def right_to_fill(cache: Cache) -> Right:
    resource = cache._resource
    return Right(resource.group, resource.plural, ("get", "list", "watch"), cache._namespace or "", cache._name or "")


@dataclass(frozen=True)
class Needs:
    caches: tuple[Cache, ...] = ()
    namespaces: bool = False  # it reads the Namespace
    registries: ImageRule | None = None
    rights: tuple[Right, ...] = ()  # beside those of its caches
