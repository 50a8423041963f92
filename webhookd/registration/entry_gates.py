"""An entry's gate: true if any of its policies might refuse, warn about or change the write."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from webhookd.cel.writing import literal
from webhookd.installation.status import PARTIAL
from webhookd.kube.resources import ANY, Resource
from webhookd.kube.selectors import Selector
from webhookd.policy.definition import Policy
from webhookd.policy.parts import Rule
from webhookd.registration.budget import Deriver, fitted, length_of, split
from webhookd.registration.deriving import (
    IS_UPDATE,
    LENGTH_BUDGET,
    LIMITS,
    TOO_MUCH,
    Clauses,
    checks_of,
    excepted,
    is_derived_from_python,
    spared,
    spared_on_template,
    unchanged,
)
from webhookd.registration.entries import Binding, Entry, Witness, WitnessMode
from webhookd.registration.safe_terms import FALSE, Clause, Limits, Unprovable, all_of, one_of, same_spelling

_GAINS_NOTHING = "its failurePolicy is Ignore, so a gate that needs a witness would gain nothing"


def _is_cleanup(*, may_hold_doubles: bool) -> str:
    """As admission/cleanup.py decides it, for objects of ordinary size."""

    def holds(root: str) -> str:
        return f"{root}.?metadata.?finalizers.orValue([]) + {root}.?metadata.?ownerReferences.orValue([])"

    def is_same(new: str, old: str, but: Sequence[str]) -> str:
        return " && ".join(
            f"size({one}) <= 30 && {one}.all(key, key in {literal(but)} || [{new}[?key]] == [{old}[?key]])"
            for one in (new, old)
        )

    may_differ = ["finalizers", "ownerReferences", "managedFields", "resourceVersion", "generation"]
    new, old = (f"{root}[?key].orValue(null)" for root in ("object", "oldObject"))
    is_exact = f' && object.all(key, key == "metadata" || {same_spelling(new, old).text})' if may_hold_doubles else ""
    return (
        f"{IS_UPDATE.text} && [{holds('object')}].all(kept, [{holds('oldObject')}].all(held, "
        "size(held) <= 30 && size(kept) < size(held) && kept.all(item, item in held))) && "
        f"{is_same('object', 'oldObject', ['metadata'])} && "
        f"{is_same('object.?metadata.orValue({})', 'oldObject.?metadata.orValue({})', may_differ)}{is_exact}"
    )


class EntryGate(NamedTuple):
    entry: Entry  # the one that was given, or a part of it
    expression: str | None  # None if the entry must always be called
    ungated: dict[str, str]  # why, by the name of each policy for which a good write may need a replica here
    witness: Witness | None = None
    sizes: Mapping[str, int] = {}  # about how much of the expression is each policy's


class GateMaker:
    def __init__(self, policies: Iterable[Policy], witness: WitnessMode) -> None:
        self._mutators = _PodMutators(policies)
        self._witness = witness

    def gates_of(self, entry: Entry, dropped: Mapping[str, str]) -> list[EntryGate]:
        """`dropped` says, by name, why some policies must go without their gates."""
        # By name, so that the text does not depend on the order in which they were loaded.
        policies = sorted((binding.policy for binding in entry.bindings), key=lambda policy: policy.name)
        if entry.bindings[0].on_workloads:
            return [self._preview_gate(entry, policies, dropped)]
        derivers, ungated = self._derivers(entry, policies, spared, dropped)
        if entry.shared.failure_policy == "Fail":  # elsewhere an outage fails no excepted write
            for policy in (one for one in policies if one.name not in dropped and excepted(one, LIMITS[0])):
                derivers[policy.name] = partial(_spared_or_excepted, policy, derivers.get(policy.name))
        if any(binding.policy.name not in derivers and _covers_entry(binding, entry) for binding in entry.bindings):
            return [EntryGate(entry, None, ungated)]  # one policy is always needed, so the others' gates spare nothing
        # A replica of 0.2.0 runs the whole entry for each part, and not every mutator can run twice.
        groups = split(dict(sorted(derivers.items()))) if entry.shared.verb == "validate" else [list(derivers)]
        part_of = {name: number for number, names in enumerate(groups) for name in names}
        members: list[list[Binding]] = [[] for _ in groups]
        for binding in entry.bindings:
            members[part_of.get(binding.policy.name, 0)].append(binding)
        parts = (replace(entry, bindings=tuple(bindings), part=number) for number, bindings in enumerate(members, 1))
        return [self._gate(part, derivers, ungated) for part in parts]

    def _derivers(
        self,
        entry: Entry,
        policies: Iterable[Policy],
        derive: Callable[[Policy, Limits], Clauses],
        dropped: Mapping[str, str],
    ) -> tuple[dict[str, Deriver], dict[str, str]]:
        derivers, ungated = dict[str, Deriver](), dict[str, str]()
        for policy in policies:
            try:
                if reason := dropped.get(policy.name):
                    raise Unprovable(reason)
                derive(policy, LIMITS[0])
                if self._needs_witness(policy) and entry.shared.failure_policy == "Ignore":
                    raise Unprovable(_GAINS_NOTHING)
            except Unprovable as reason:
                ungated[policy.name] = str(reason)
            else:
                derivers[policy.name] = partial(derive, policy)
                if not policy.options.gate and (stops := checks_of(policy).stops):
                    ungated[policy.name] = f"{PARTIAL}{stops[0]}"
        return derivers, ungated

    def _needs_witness(self, policy: Policy) -> bool:
        return self._witness == "all" or (self._witness == "python" and is_derived_from_python(policy))

    def _gate(self, entry: Entry, derivers: Mapping[str, Deriver], reasons: Mapping[str, str]) -> EntryGate:
        bindings = {binding.policy.name: binding for binding in sorted(entry.bindings, key=lambda one: one.policy.name)}
        kept = fitted({name: derivers[name] for name in bindings if name in derivers})
        ungated = {name: reasons[name] for name in bindings if name in reasons}
        ungated |= {name: TOO_MUCH for name in bindings if name in derivers and name not in kept}
        by_scope: dict[str, list[Clause]] = {}
        for name, binding in bindings.items():
            scope = "" if _covers_entry(binding, entry) else _scope_of(binding.rules)
            by_scope.setdefault(scope, []).extend(kept.get(name, [FALSE]))
        if not kept or FALSE in by_scope.get("", ()):
            return EntryGate(entry, None, ungated)
        expression = " ||\n".join(
            scope if FALSE in clauses else f"{scope and f'{scope} && '}!({all_of(clauses).text})"
            for scope, clauses in by_scope.items()
        )
        if len(expression) > 2 * LENGTH_BUDGET:  # with each policy's resources added
            return EntryGate(entry, None, dict.fromkeys(bindings, TOO_MUCH) | ungated)
        if any("UPDATE" in operations for operations in entry.rules.values()):
            is_cleanup = _is_cleanup(may_hold_doubles=any(resource.may_hold_doubles for resource in entry.rules))
            expression = f"!({is_cleanup}) &&\n({expression})"
        watched = [one for one in entry.bindings if one.policy.name in kept and self._needs_witness(one.policy)]
        # The mutating entry behind a backstop is called for every write, and so is its witness.
        watched = [] if entry.is_backstop else watched
        sizes = {name: length_of(clauses) for name, clauses in kept.items()}
        return EntryGate(entry, expression, ungated, _witness(entry, watched, expression), sizes)

    def _preview_gate(self, entry: Entry, policies: list[Policy], dropped: Mapping[str, str]) -> EntryGate:
        """An unchanged template is never judged. A new one is spared if no mutator touches it and all checks pass."""
        if any(policy.options.gate is False for policy in policies):
            return EntryGate(entry, None, {one.name: "a policy in its preview has `gate: false`" for one in policies})
        if reason := next(iter(dropped.values()), None):
            return EntryGate(entry, None, {policy.name: reason for policy in policies})
        involved = [*policies, *self._mutators.within(entry.shared.namespace_selector)]
        derivers, ungated = self._derivers(entry, involved, spared_on_template, {})
        kept = fitted(dict(sorted(derivers.items())))
        lacking = sorted(policy.name for policy in involved if policy.name not in kept)
        by_path: dict[str, list[str]] = {}
        for workload in (workload for workload in entry.bindings[0].on_workloads if workload.is_built_in):
            by_path.setdefault(workload.template_path, []).append(workload.resource.plural)
        same = " || ".join(
            f"request.resource.resource in {literal(plurals)} && {unchanged([tuple(path.split('.'))]).text}"
            for path, plurals in by_path.items()
        )
        alternatives = [f"{IS_UPDATE.text} && ({same})"]
        if lacking:
            reason = f"its preview has no gate, since that of {lacking[0]} does not hold for a template"
            ungated = {policy.name: reason for policy in policies}
        else:
            template = "has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec.template : object.spec.template"
            passes = all_of([clause for name in sorted(kept) for clause in kept[name]])
            alternatives.append(f"[{template}].all(pod, {passes.text})")
        # A custom kind's template may hold anything, so only the built-in kinds are spared.
        expression = f'!(request.resource.group in ["apps", "batch"] && ({" || ".join(alternatives)}))'
        is_watched = not lacking and any(map(self._needs_witness, involved))
        witness = _witness(entry, entry.bindings if is_watched else (), expression)
        return EntryGate(entry, expression, ungated, witness, {policies[0].name: len(expression)})


def _spared_or_excepted(policy: Policy, derive: Deriver | None, limits: Limits) -> Clauses:
    covered = excepted(policy, limits) or (FALSE,)
    return tuple(one_of([covered, derive(limits)])) if derive else covered


def _witness(entry: Entry, bindings: Sequence[Binding], gate: str) -> Witness | None:
    if not bindings:
        return None
    watched = replace(entry, bindings=tuple(bindings))
    rules = sorted(((resource, tuple(sorted(verbs))) for resource, verbs in watched.rules.items()), key=repr)
    scope = "" if watched.rules == entry.rules else f"{_scope_of(rules)} && "
    return Witness(watched, f"{scope}!({gate})")


def _covers_entry(binding: Binding, entry: Entry) -> bool:
    return {resource: set(operations) for resource, operations in binding.rules} == entry.rules


def _scope_of(rules: Iterable[Rule]) -> str:
    alternatives = (
        f"{_is_request_for(resource)} && request.operation in {literal(operations)}" for resource, operations in rules
    )
    return f"({' || '.join(alternatives)})"


def _is_request_for(resource: Resource) -> str:
    conditions = [f'dyn(request).?subResource.orValue("") == {literal(resource.subresource)}']
    if resource.plural != ANY:
        conditions.append(f"request.resource.resource == {literal(resource.plural)}")
    if resource.group != ANY:
        # A request names the group that the client used, and Events are served by two.
        groups = ["", "events.k8s.io"] if resource.is_events else [reading.group for reading in resource.readings]
        conditions.append(f"request.resource.group in {literal(groups)}")
    return " && ".join(conditions)


class _PodMutators:
    """The mutators that may change a previewed Pod, by the namespaces in which they do."""

    def __init__(self, policies: Iterable[Policy]) -> None:
        mutators = sorted((one for one in policies if one.mutates and one.sees_new_pods), key=lambda one: one.name)
        by_namespace: dict[str | None, list[Policy]] = {None: []}
        for policy in mutators:
            for name in policy.match.namespace_selector.namespace_names or [None]:
                by_namespace.setdefault(name, []).append(policy)
        self._by_namespace = {name: _distinct_gates(found) for name, found in by_namespace.items()}
        self._anywhere = _distinct_gates(mutators)

    def within(self, selector: Selector) -> list[Policy]:
        if (names := selector.namespace_names) is None:
            return self._anywhere
        return [policy for name in (None, *names) for policy in self._by_namespace.get(name, ())]


def _distinct_gates(mutators: list[Policy]) -> list[Policy]:
    """Keep one mutator for each gate, or else only the first that leaves a preview with no gate at all."""
    kept: dict[tuple[Clauses, bool], Policy] = {}
    length = 0
    for policy in mutators:
        try:
            clause = spared_on_template(policy, LIMITS[0])
        except Unprovable:
            return [policy]
        is_new = kept.setdefault((clause, is_derived_from_python(policy)), policy) is policy
        if is_new and (length := length + length_of(clause)) > LENGTH_BUDGET:
            return [replace(policy, options=replace(policy.options, gate=False))]
    return list(kept.values())
