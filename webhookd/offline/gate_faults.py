"""Finding wrong gates. Offline every policy runs, so a gate is wrong if it skips a write that its policy acts on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from webhookd.admission.review import Attributes, Rehearsal, Review
from webhookd.engine.outcome import Outcome
from webhookd.kube.fields import object_problems
from webhookd.policy.definition import Policy

if TYPE_CHECKING:
    from webhookd.cel.program import Program


class GateVerifier:
    def __init__(self, *, conditions_are_assumed: bool) -> None:
        self._conditions_are_assumed = conditions_are_assumed
        self._conditions: dict[Policy, Program | None] = {}

    def faults_in(self, outcomes: Sequence[Outcome], review: Review) -> Iterator[tuple[str, str]]:
        """`outcomes` are those of one entry's call with `review`."""
        for outcome in outcomes:
            answer, policy = outcome.answer, outcome.binding.policy
            # A derived gate may skip an update that keeps both a violation and its exception.
            dropped = outcome.dropped and (policy.options.gate or review.attributes.operation != "UPDATE")
            acted = bool(answer.violations or answer.warnings or answer.edited or dropped or answer.failure == "error")
            # A derived gate cannot raise, so it matters only where the policy acted.
            if (policy.options.gate or (acted and not isinstance(policy.body.gate, str))) and (
                fault := self._fault(policy, review, acted)
            ):
                yield policy.name, fault
            review = review.with_object(answer.edited) if answer.edited else review

    def _fault(self, policy: Policy, review: Review, acted: bool) -> str | None:
        # Imported here, so that a run in which nothing is found does not pay for CEL.
        from webhookd.cel.errors import CelError, TooMuchWork
        from webhookd.cel.meter import Meter
        from webhookd.engine.cel_inputs import Inputs
        from webhookd.engine.cel_rules import is_true
        from webhookd.engine.scope import compile_condition
        from webhookd.registration.deriving import widest
        from webhookd.registration.safe_terms import Unprovable

        if policy not in self._conditions:
            try:
                compiled = compile_condition(
                    widest(replace(policy, options=replace(policy.options, reinvoke=False)))[0].text
                )
            except Unprovable:
                compiled = ""
            self._conditions[policy] = None if isinstance(compiled, str) else compiled
        if not (condition := self._conditions[policy]):
            return None
        if isinstance(review.attributes, Rehearsal) and not policy.body.is_from_library:
            # The gate must see the dry run that the function saw.
            fields = {name: getattr(review.attributes, name) for name in Attributes.__struct_fields__}
            review = Review(Attributes(**fields), review.api_version, review.encoded)
        try:
            is_spared = is_true(condition, Inputs(review, Meter(), {}, {}))
        except (CelError, TooMuchWork) as error:
            # In a cluster, a false match condition outweighs an error in the gate.
            may_be_guarded = self._conditions_are_assumed and policy.match.conditions
            return (
                f"its gate raises, so the API server would follow failurePolicy: {error}"
                if policy.options.gate and not may_be_guarded
                else None
            )
        if not (acted and is_spared):
            return None
        if policy.options.gate:
            return "it acted on a write that its gate would have skipped; make the gate true for this write"
        # A derived gate is written for objects that the API server could decode.
        if any(
            problem.fault == "shape"
            for problem in object_problems({"apiVersion": "", "kind": "", **(review.object or {})})
        ):
            return None
        return "it acted on a write that its derived gate would have skipped; set `gate: false`, and report this bug"
