"""A policy, and the two decorators that make one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Unpack, cast

from webhookd.errors import LoadError, OptionError
from webhookd.installation.policy_sets import tenant_of
from webhookd.kube.builtin_resources import EXEMPT_GROUP
from webhookd.kube.resources import Resource, parse_resource
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL, Selector
from webhookd.policy.introspection import check_signature, is_async, note_definition, origin_of, yields
from webhookd.policy.options import MutateOptions, Options, ValidateOptions, name_of, parse_options
from webhookd.policy.parts import Body, Match, Needs, PolicyFunction, Rule

# Both change a running Pod's containers without an update of `pods` itself.
_POD_SUBRESOURCES = ("ephemeralcontainers", "resize")


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """What `validate`, `mutate` and the functions of `webhookd.library` return. Only `name` is public."""

    name: str
    mutates: bool
    match: Match
    body: Body
    needs: Needs
    options: Options
    origin: str
    summary: str
    declared: Mapping[str, Any] = field(default_factory=dict)  # the options as they were given
    revision: int = 0  # of the stored sets, when a set last changed it or its exceptions

    @cached_property
    def tenant(self) -> str:
        """The namespace whose PolicySet holds it, if one does."""
        return tenant_of(self.name)

    @property
    def verb(self) -> str:
        return "mutate" if self.mutates else "validate"

    @property
    def is_python_on_trial(self) -> bool:
        """Such a policy only warns or audits, so its faults must not reach those that enforce."""
        return self.body.built_in is None and self.options.mode != "enforce"

    @property
    def sees_new_pods(self) -> bool:
        return any(resource.is_pods and "CREATE" in operations for resource, operations in self.match.rules)

    @property
    def needs_namespaces(self) -> bool:
        selectors = [self.match.namespace_selector, *(one.namespace_selector for one in self.match.exemptions)]
        keys = {requirement.key for selector in selectors for requirement in selector.requirements}
        return bool(keys - {NAMESPACE_NAME_LABEL}) or self.needs.namespaces

    def __repr__(self) -> str:
        return f"<Policy {self.name}: {self.verb} {', '.join(map(str, self.match.resources))}>"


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
    body: Body = Body(),
    needs: Needs = Needs(),
    also: Match = Match(),
) -> Callable[[PolicyFunction], Policy]:
    """`also` has the rules that a built-in adds to those of its resources."""
    if not names or callable(names[0]):
        raise OptionError("resources", f'name at least one, as in @{"mutate" if mutates else "validate"}("pods")')
    options, match = _parse(given, names, mutates=mutates)
    match = replace(match, rules=match.rules + also.rules, unselected_rules=also.unselected_rules)

    def decorate(function: PolicyFunction) -> Policy:
        check_signature(function, "request", may_take_keywords=True)
        name = name_of(function, options.name)
        if mutates and yields(function):
            raise LoadError(f"the mutator {name} yields; edit request.object in place, or use @validate to refuse")
        summary, origin = (inspect.getdoc(function) or "").partition("\n")[0], origin_of(function)
        own = replace(body, function=function, is_async=is_async(function))
        return note_definition(Policy(name, mutates, match, own, needs, options, origin, summary, given))

    return decorate


def reconfigure(policy: Policy, changes: Mapping[str, Any], parameters: Mapping[str, Any]) -> Policy:
    """Return it with other options or `resources`, and with its keyword-only parameters filled."""
    if policy.body.remake:
        return cast(Policy, policy.body.remake(changes))  # its rules and its gate may depend on its options
    given = {**policy.declared, **changes}
    options, match = _parse(given, given.pop("resources", policy.match.resources), mutates=policy.mutates)
    body = replace(policy.body, function=partial(policy.body.function, **parameters)) if parameters else policy.body
    return replace(policy, name=options.name or policy.name, match=match, body=body, options=options, declared=given)


def _parse(given: Mapping[str, Any], names: Sequence[str | Resource], *, mutates: bool) -> tuple[Options, Match]:
    parsed = parse_options(given, mutates=mutates)
    selectors = (parsed.pop(f"{of}_selector", Selector()) for of in ("namespace", "object"))
    match = Match((), next(selectors), next(selectors), parsed.pop("match_conditions", ()), parse_resources(names))
    options = Options(**parsed)
    return options, replace(match, rules=_rules(match, options, mutates=mutates))


def parse_resources(names: Sequence[str | Resource]) -> tuple[Resource, ...]:
    if not names:
        raise OptionError("resources", "name at least one, as in [pods]")
    try:
        return tuple(dict.fromkeys(name if isinstance(name, Resource) else parse_resource(name) for name in names))
    except LoadError as error:
        raise OptionError("resources", str(error)) from None


def _rules(match: Match, options: Options, *, mutates: bool) -> tuple[Rule, ...]:
    if options.workloads == "enforce" and match.conditions:
        raise OptionError("workloads", "a match condition may read what a template cannot tell; drop one of them")
    if mutates and "DELETE" in options.operations:
        raise OptionError("operations", "a DELETE has no object to mutate; use a validator")
    rules: dict[Resource, tuple[str, ...]] = {}
    for resource in match.resources:
        if resource.group == EXEMPT_GROUP:
            raise OptionError("resources", f"the API server never sends {resource} to a webhook; use RBAC instead")
        rules[resource] = operations = _operations_on(resource, options.operations, mutates=mutates)
        if operations == ("CONNECT",) and match.object_selector:
            raise OptionError("object_selector", f"{resource} has no labels, so it would never match; remove it")
        if resource.is_pods and not mutates and "UPDATE" in operations:
            rules.update({replace(resource, subresource=subresource): ("UPDATE",) for subresource in _POD_SUBRESOURCES})
    return tuple(rules.items())


def _operations_on(resource: Resource, asked: tuple[str, ...], *, mutates: bool) -> tuple[str, ...]:
    possible = resource.possible_operations
    if not asked:
        return possible[:1] if mutates else possible[:2]
    if "*" in asked:
        return possible[:2] if mutates else possible
    if operations := tuple(operation for operation in possible if operation in asked):
        return operations
    raise OptionError("operations", f"{resource} never sees {' or '.join(asked)}; use {' or '.join(possible)}")
