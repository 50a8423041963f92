"""A report for each policy's author: which writes its gate skips, and why the others need a replica."""

from typing import Literal

import msgspec

from webhookd.installation.status import PARTIAL
from webhookd.policy.definition import Policy
from webhookd.policy.gate_checks import GateChecks, Stop
from webhookd.registration.deriving import checks_of, widest
from webhookd.registration.exception_gates import why_not_in_gate
from webhookd.registration.planning import GatePlan
from webhookd.registration.safe_terms import Unprovable


class GateReport(msgspec.Struct, rename="camel"):
    extent: Literal["full", "partial", "none"]
    stops: tuple[Stop, ...]
    has_witness: bool = False
    spares: str | None = None  # the CEL under which it is not called, if it had an entry to itself
    limits: dict[str, int] | None = None  # likewise
    exceptions_needing_a_replica: list[str] = []


def explain_gates(plan: GatePlan) -> dict[str, GateReport]:
    """By the name of each policy. The preview of workloads is left out."""
    reasons: dict[str, list[str]] = {}
    policies: dict[str, Policy] = {}  # a backstop comes later, and takes the place of its mutator
    for entry in (entry for entry in plan.entries if not entry.bindings[0].on_workloads):
        for binding in entry.bindings:
            policy, why = binding.policy, plan.reason_of(entry, binding)
            policies[policy.name] = policy
            reasons.setdefault(policy.name, []).extend([why] if why and not why.startswith(PARTIAL) else [])
    watched = {
        one.policy.name
        for key in plan.witnesses.keys() & plan.expressions.keys()
        for one in plan.witnesses[key].entry.bindings
    }
    return {name: _report(policies[name], found, has_witness=name in watched) for name, found in reasons.items()}


def _report(policy: Policy, reasons: list[str], *, has_witness: bool) -> GateReport:
    left_out = ((one, why_not_in_gate(one, mutates=policy.mutates)) for one in policy.match.exemptions)
    exceptions = [f"{exemption.origin}: {why}" for exemption, why in left_out if why]
    try:
        if reasons:
            raise Unprovable(reasons[0])
        clause, limits = widest(policy)
    except Unprovable as why:
        gate = policy.body.gate
        is_its_own = isinstance(gate, GateChecks) and not gate.checks and str(why) == str(gate.stops[0])
        stops = gate.stops if isinstance(gate, GateChecks) and is_its_own else (Stop(str(why)),)
        return GateReport("none", stops, exceptions_needing_a_replica=exceptions)
    stops = () if policy.options.gate else checks_of(policy).stops
    sizes = {"items": limits.items, "innerItems": limits.inner_items, "characters": limits.text}
    return GateReport("partial" if stops else "full", stops, has_witness, clause.text, sizes, exceptions)
