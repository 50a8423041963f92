"""A policy, and the two decorators that make one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.errors import LoadError, OptionError
from webhookd.kube.builtin_resources import EXEMPT_GROUP
from webhookd.kube.resources import Resource, parse_resource
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL
from webhookd.policy.exemption import Exemption
from webhookd.policy.gate_checks import GateChecks
from webhookd.policy.image_rules import ImageRule
from webhookd.policy.introspection import check_signature, is_async, note_definition, origin_of, yields
from webhookd.policy.options import MutateOptions, Options, ValidateOptions, name_of, parse_options

if TYPE_CHECKING:
    from webhookd.policy.cache import Cache

PolicyFunction = Callable[Concatenate[AdmissionRequest, ...], Any]
Rule = tuple[Resource, tuple[str, ...]]  # a resource and the operations judged on it

# Both change a running Pod's containers without an update of `pods` itself.
_POD_SUBRESOURCES = ("ephemeralcontainers", "resize")


class BuiltInCall(NamedTuple):
    """The call of a function in `webhookd.library` that made a policy."""

    function: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Traits:
    """What the engine must know about a built-in. It is plain data, so that a worker can pass it to the server."""

    gate: GateChecks | str = "it has no gate"  # or why there can be none
    reads_namespace: bool = False
    adds_containers: bool = False
    edits_containers: bool = False  # so it runs again on containers that are added later
    judges_new_images: bool = False  # an update that sets an image has no old violations forgiven
    names_containers: bool = False  # its violations can be in a container or an image volume
    drops_itself: bool = False  # the fields of its violations do not say which container is at fault
    controls: tuple[str, ...] = ()  # those that its violations name
    extra_rules: tuple[Rule, ...] = ()
    unselected_rules: tuple[Rule, ...] = ()  # extra rules to which its object selector does not apply
    image_rule: ImageRule | None = None  # set if it waits for registries
    pin_reinvokes: bool = True  # of the mutator that goes with an image rule


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """What `validate`, `mutate` and the functions of `webhookd.library` return. Only `name` is public."""

    name: str
    function: PolicyFunction
    mutates: bool
    resources: tuple[Resource, ...]
    rules: tuple[Rule, ...]
    options: Options
    is_async: bool
    origin: str
    summary: str
    built_in: BuiltInCall | None = None  # set if the server can make this policy itself, and so may run it
    traits: Traits | None = None  # set for every built-in
    caches: "tuple[Cache, ...]" = ()  # a built-in's own
    declared: Mapping[str, Any] = field(default_factory=dict)  # the options as they were given
    exemptions: tuple[Exemption, ...] = ()
    remake: "Callable[[Mapping[str, Any]], Policy] | None" = None  # calls a built-in again, with other options

    @property
    def verb(self) -> str:
        return "mutate" if self.mutates else "validate"

    @property
    def is_python_on_trial(self) -> bool:
        """Such a policy only warns or audits, so its faults must not reach those that enforce."""
        return self.built_in is None and self.options.mode != "enforce"

    @property
    def sees_new_pods(self) -> bool:
        return any(resource.is_pods and "CREATE" in operations for resource, operations in self.rules)

    @property
    def image_rule(self) -> ImageRule | None:
        return self.traits.image_rule if self.traits else None

    @property
    def needs_namespaces(self) -> bool:
        keys = {requirement.key for requirement in self.options.namespace_selector.requirements}
        keys.update(found.key for exemption in self.exemptions for found in exemption.namespace_selector.requirements)
        return bool(keys - {NAMESPACE_NAME_LABEL}) or bool(self.traits and self.traits.reads_namespace)

    def __repr__(self) -> str:
        return f"<Policy {self.name}: {self.verb} {', '.join(map(str, self.resources))}>"


def validate(*resources: str, **options: Unpack[ValidateOptions]) -> Callable[[PolicyFunction], Policy]:
    """Judge writes to `resources`. The function yields or returns strings or `Violation`s; none means allowed."""
    return define(resources, options, mutates=False)


def mutate(*resources: str, **options: Unpack[MutateOptions]) -> Callable[[PolicyFunction], Policy]:
    """Change objects on their way in. The function edits `request.object` in place and returns nothing."""
    return define(resources, options, mutates=True)


def define(
    names: Sequence[str],
    given: Mapping[str, Any],
    *,
    mutates: bool,
    traits: Traits | None = None,
    caches: "tuple[Cache, ...]" = (),
) -> Callable[[PolicyFunction], Policy]:
    if not names or callable(names[0]):
        raise OptionError("resources", f'name at least one, as in @{"mutate" if mutates else "validate"}("pods")')
    options, resources = parse_options(given, mutates=mutates), parse_resources(names)
    rules = _rules(resources, options, traits, mutates=mutates)

    def decorate(function: PolicyFunction) -> Policy:
        check_signature(function, "request", may_take_keywords=True)
        name = name_of(function, options.name)
        if mutates and yields(function):
            raise LoadError(f"the mutator {name} yields; edit request.object in place, or use @validate to refuse")
        summary, origin = (inspect.getdoc(function) or "").partition("\n")[0], origin_of(function)
        own = (name, function, mutates, resources, rules, options, is_async(function), origin, summary)
        return note_definition(Policy(*own, traits=traits, caches=caches, declared=given))

    return decorate


def reconfigure(policy: Policy, changes: Mapping[str, Any], parameters: Mapping[str, Any]) -> Policy:
    """Return it with other options or `resources`, and with its keyword-only parameters filled."""
    if policy.remake:
        return policy.remake(changes)  # a built-in checks its options, and its rules and gate may depend on them
    given = {**policy.declared, **changes}
    resources = parse_resources(given.pop("resources")) if "resources" in given else policy.resources
    options = parse_options(given, mutates=policy.mutates)
    return replace(
        policy,
        name=options.name or policy.name,
        function=partial(policy.function, **parameters) if parameters else policy.function,
        resources=resources,
        rules=_rules(resources, options, policy.traits, mutates=policy.mutates),
        options=options,
        declared=given,
    )


def parse_resources(names: Sequence[str]) -> tuple[Resource, ...]:
    if not names:
        raise OptionError("resources", "name at least one, as in [pods]")
    try:
        return tuple(dict.fromkeys(map(parse_resource, names)))
    except LoadError as error:
        raise OptionError("resources", str(error)) from None


def _rules(
    resources: tuple[Resource, ...], options: Options, traits: Traits | None, *, mutates: bool
) -> tuple[Rule, ...]:
    if options.workloads == "enforce" and options.match_conditions:
        raise OptionError("workloads", "a match condition may read what a template cannot tell; drop one of them")
    if options.gate and options.reinvoke:
        raise OptionError("gate", "the API server never reinvokes a webhook that it skipped; set reinvoke to false")
    if mutates and "DELETE" in options.operations:
        raise OptionError("operations", "a DELETE has no object to mutate; use a validator")
    rules: dict[Resource, tuple[str, ...]] = {}
    for resource in resources:
        if resource.group == EXEMPT_GROUP:
            raise OptionError("resources", f"the API server never sends {resource} to a webhook; use RBAC instead")
        rules[resource] = operations = _operations_on(resource, options.operations, mutates=mutates)
        if operations == ("CONNECT",) and options.object_selector:
            raise OptionError("object_selector", f"{resource} has no labels, so it would never match; remove it")
        if resource.is_pods and not mutates and "UPDATE" in operations:
            rules.update({replace(resource, subresource=subresource): ("UPDATE",) for subresource in _POD_SUBRESOURCES})
    return (*rules.items(), *(traits.extra_rules if traits else ()))


def _operations_on(resource: Resource, asked: tuple[str, ...], *, mutates: bool) -> tuple[str, ...]:
    possible = resource.possible_operations
    if not asked:
        return possible[:1] if mutates else possible[:2]
    if "*" in asked:
        return possible[:2] if mutates else possible
    if operations := tuple(operation for operation in possible if operation in asked):
        return operations
    raise OptionError("operations", f"{resource} never sees {' or '.join(asked)}; use {' or '.join(possible)}")
