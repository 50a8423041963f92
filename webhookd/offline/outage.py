"""Whether a write would fail with every replica down."""

from collections.abc import Iterable

from webhookd.admission.review import Review
from webhookd.cel.errors import CelError, TooMuchWork
from webhookd.cel.meter import Meter
from webhookd.engine.cel_inputs import Inputs
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.scope import compile_condition
from webhookd.registration.entries import Entry
from webhookd.registration.planning import plan_gates


def needs_replica(policy_set: PolicySet, calls: Iterable[tuple[Entry, Review]]) -> bool:
    """`calls` are those that the API server would make with no gates."""
    plan = plan_gates(policy_set.entries)
    for entry, review in (call for call in calls if call[0].shared.failure_policy == "Fail"):
        request = review.attributes
        asked = request.resource, request.sub_resource, request.operation, review.is_namespaced
        parts = (part for part in plan.entries if part.shared == entry.shared)
        called = (part for part in parts if any(binding.match.has_rule_for(*asked) for binding in part.bindings))
        if any(_is_open(plan.expressions.get(part.key), review) for part in called):
            return True
    return False


def _is_open(gate: str | None, review: Review) -> bool:
    if gate is None or isinstance(program := compile_condition(gate), str):
        return True
    try:
        return program.evaluate(Inputs(review, meter := Meter(), {}, {}), meter) is not False
    except (CelError, TooMuchWork):
        return True
