"""An entry's gate: true if any of its policies might refuse, warn about or change the write."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from heapq import heappop, heappush
from typing import NamedTuple

from webhookd.kube.resources import ANY, Resource
from webhookd.kube.selectors import Selector
from webhookd.kube.workloads import Workload
from webhookd.policy.definition import Policy
from webhookd.policy.parts import Rule
from webhookd.registration.deriving import (
    COST_BUDGET,
    IS_UPDATE,
    LENGTH_BUDGET,
    LIMITS,
    spared,
    spared_on_template,
    unchanged,
)
from webhookd.registration.entries import Binding, Entry
from webhookd.registration.safe_terms import Clause, Limits, Unprovable, all_of, literal, same_spelling

_TOO_MUCH = "its gate would make its entry's too long or too costly; give it another timeoutSeconds, or simplify it"
_SCOPE_COST = 30  # for each rule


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
    expression: str | None  # None if the entry must always be called
    ungated: dict[str, str]  # why, by the name of each policy that has no gate here


def gate_of(entry: Entry, mutators: "PodMutators") -> EntryGate:
    # By name, so that the text does not depend on the order in which they were loaded.
    bindings = sorted(entry.bindings, key=lambda binding: binding.policy.name)
    if workloads := bindings[0].on_workloads:
        policies = [binding.policy for binding in bindings]
        return _preview_gate(policies, workloads, mutators.within(entry.shared.namespace_selector))
    clauses, ungated = _fitted({binding.policy.name: partial(spared, binding.policy) for binding in bindings})
    needed = []
    for binding in bindings:
        scope = [] if _covers_entry(binding, entry) else [_scope_of(binding.rules)]
        clause = clauses.get(binding.policy.name)
        if not (scope or clause):
            # One policy is always needed, so the others' gates spare nothing.
            return EntryGate(None, ungated)
        needed.append(" && ".join([*scope, *([f"!({clause.text})"] if clause else [])]))
    if not clauses:
        return EntryGate(None, ungated)
    expression = " ||\n".join(dict.fromkeys(needed))
    if len(expression) > 2 * LENGTH_BUDGET:  # with each policy's resources added
        return EntryGate(None, {binding.policy.name: _TOO_MUCH for binding in bindings} | ungated)
    if any("UPDATE" in operations for operations in entry.rules.values()):
        is_cleanup = _is_cleanup(may_hold_doubles=any(resource.may_hold_doubles for resource in entry.rules))
        expression = f"!({is_cleanup}) &&\n({expression})"
    return EntryGate(expression, ungated)


def _fitted(derivers: dict[str, Callable[[Limits], Clause]]) -> tuple[dict[str, Clause], dict[str, str]]:
    """Narrow the limits of the costliest, one step at a time, until all fit in one expression together."""
    clauses, ungated, steps = dict[str, Clause](), dict[str, str](), dict.fromkeys(derivers, 0)
    for name, derive in derivers.items():
        try:
            clauses[name] = derive(LIMITS[0])
        except Unprovable as reason:
            ungated[name] = str(reason)
    users = Counter(clauses.values())
    length = sum(len(clause.text) for clause in users)
    for name in sorted(clauses, key=lambda name: -len(clauses[name].text)):
        if length > LENGTH_BUDGET:
            users[clause := clauses.pop(name)] -= 1
            length -= 0 if users[clause] else len(clause.text)
            ungated[name] = _TOO_MUCH
    cost = sum(clause.cost + _SCOPE_COST for clause in clauses.values())
    costliest = sorted((-clause.cost, name) for name, clause in clauses.items())
    while cost > COST_BUDGET:
        steps[name := heappop(costliest)[1]] += 1
        cost -= clauses[name].cost + _SCOPE_COST
        if steps[name] < len(LIMITS):
            clauses[name] = derivers[name](LIMITS[steps[name]])
            cost += clauses[name].cost + _SCOPE_COST
            heappush(costliest, (-clauses[name].cost, name))
        else:
            del clauses[name]
            ungated[name] = _TOO_MUCH
    return clauses, ungated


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
        is_event = resource.plural == "events" and resource.namespaced
        groups = ["", "events.k8s.io"] if is_event else [reading.group for reading in resource.readings]
        conditions.append(f"request.resource.group in {literal(groups)}")
    return " && ".join(conditions)


class PodMutators:
    """The mutators that may change a previewed Pod, by the namespaces in which they do."""

    def __init__(self, policies: Iterable[Policy]) -> None:
        mutators = sorted((one for one in policies if one.mutates and one.sees_new_pods), key=lambda one: one.name)
        by_namespace: dict[str | None, list[Policy]] = {None: []}
        for policy in mutators:
            for name in policy.match.namespace_selector.namespace_names or [None]:
                by_namespace.setdefault(name, []).append(policy)
        self._by_namespace = {name: _telling(found) for name, found in by_namespace.items()}
        self._anywhere = _telling(mutators)

    def within(self, selector: Selector) -> list[Policy]:
        if (names := selector.namespace_names) is None:
            return self._anywhere
        return [policy for name in (None, *names) for policy in self._by_namespace.get(name, ())]


def _telling(mutators: list[Policy]) -> list[Policy]:
    """Keep one mutator for each gate, or else only the first that leaves a preview with no gate at all."""
    kept: dict[Clause, Policy] = {}
    length = 0
    for policy in mutators:
        try:
            clause = spared_on_template(policy, LIMITS[0])
        except Unprovable:
            return [policy]
        if kept.setdefault(clause, policy) is policy and (length := length + len(clause.text)) > LENGTH_BUDGET:
            return [replace(policy, options=replace(policy.options, gate=False))]
    return list(kept.values())


def _preview_gate(policies: list[Policy], workloads: Sequence[Workload], mutators: Iterable[Policy]) -> EntryGate:
    """An unchanged template is never judged. A new one needs no call if no mutator touches it and all checks pass."""
    if any(policy.options.gate is False for policy in policies):
        return EntryGate(None, {policy.name: "a policy in its preview has `gate: false`" for policy in policies})
    derivers = {policy.name: partial(spared_on_template, policy) for policy in (*policies, *mutators)}
    clauses, ungated = _fitted(dict(sorted(derivers.items())))
    by_path: dict[str, list[str]] = {}
    for workload in (workload for workload in workloads if workload.is_built_in):
        by_path.setdefault(workload.template_path, []).append(workload.resource.plural)
    # A custom kind's template may hold anything, so only the built-in kinds are spared.
    is_built_in = 'request.resource.group in ["apps", "batch"]'
    same = " || ".join(
        f"request.resource.resource in {literal(plurals)} && {unchanged([tuple(path.split('.'))]).text}"
        for path, plurals in by_path.items()
    )
    alternatives = [f"{IS_UPDATE.text} && ({same})"]
    if not ungated:
        template = "has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec.template : object.spec.template"
        alternatives.append(f"[{template}].all(pod, {all_of(list(clauses.values())).text})")
    return EntryGate(
        f"!({is_built_in} && ({' || '.join(alternatives)}))",
        {
            policy.name: f"its preview has no gate, since that of {name} does not hold for a template"
            for name in list(ungated)[:1]
            for policy in policies
        },
    )
