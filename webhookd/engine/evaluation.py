"""Running policies for one review: exceptions, existing violations, and the order of mutating entries."""

import time
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from webhookd.admission.review import Review
from webhookd.engine.answer import Answer
from webhookd.engine.calls import Unanswered
from webhookd.engine.executor import Executor
from webhookd.engine.existing import new_violations
from webhookd.engine.outcome import Outcome, Verdict
from webhookd.engine.routing import Router, selects_object
from webhookd.engine.scope import meets_conditions, selects_namespace
from webhookd.kube.pod_defaults import apply_pod_defaults
from webhookd.kube.workloads import PODS
from webhookd.policy.context import Context
from webhookd.policy.entries import Binding, Entry
from webhookd.policy.policy_set import PolicySet

Applies = Callable[[Entry, Review], Awaitable[bool]]


class Overloaded(Exception):
    """There is no verdict, because a policy could not be started in time. The caller should try again."""


class Evaluation:
    __slots__ = ("_executor", "_policy_set", "context", "router")

    def __init__(self, policy_set: PolicySet, router: Router, executor: Executor, context: Context) -> None:
        self._policy_set = policy_set
        self.router = router
        self._executor = executor
        self.context = context

    async def judge(self, bindings: Sequence[Binding], review: Review) -> list[Outcome]:
        """Raises Overloaded, unless the policies that did run have denied the request."""
        outcomes = await self._run_unless_excepted(bindings, review)
        failures = [outcome.answer.failure for outcome in outcomes if outcome.answer.failure]
        if "error" in failures:
            _ = review.object, review.old_object  # raises if the object is what is broken, which is the caller's fault
        if review.attributes.operation == "UPDATE":
            await self.forgive_existing(outcomes, review, review.with_object(review.attributes.old_object))
        if "overloaded" in failures:
            outcomes = [outcome for outcome in outcomes if outcome.answer.failure != "overloaded"]
            if not any(outcome.result == "denied" for outcome in outcomes):
                raise Overloaded
        return outcomes

    async def judge_in_scope(
        self, bindings: Sequence[Binding], review: Review, entry_hash: str | None
    ) -> list[Outcome]:
        """For an entry that another version wrote. A policy whose scope cannot be decided is run."""
        chosen, failed = [], []
        for binding in bindings:
            try:
                if binding.shared.hash == entry_hash or await self.may_apply(binding, review):
                    chosen.append(binding)
            except Unanswered as error:
                if error.failure == "overloaded":
                    raise Overloaded from None
                failed.append(Outcome(binding, error.answer()))
        return failed + await self.judge(chosen, review)

    async def may_apply(self, binding: Binding, review: Review) -> bool:
        """Raises Unanswered if a match condition fails."""
        return (
            selects_object(binding, review)
            and await selects_namespace(binding.shared.namespace_selector, review, self.context) is not False
            and await meets_conditions(binding.shared.match_conditions, review, self.context) is not False
        )

    async def forgive_existing(
        self, outcomes: list[Outcome], review: Review, old: Review, *, warn: bool = False
    ) -> None:
        """Drop the violations that the old object had too, where the policy allows that."""
        doubted = [
            outcome
            for outcome in outcomes
            if outcome.answer.violations and outcome.binding.policy.options.allow_existing
        ]
        if not doubted or old.object is None:
            return
        for outcome, before in zip(doubted, await self._run([doubt.binding for doubt in doubted], old), strict=True):
            if before.answer.failure == "overloaded":
                raise Overloaded
            answer = outcome.answer
            fresh = new_violations(answer.violations, review.object, before.answer.violations, old.object)
            if warn:
                kept = set(answer.violations) - set(fresh)
                answer.warnings += (
                    f"new Pods will be refused: {found}" for found in answer.violations if found in kept
                )
            answer.violations = fresh

    async def _run_unless_excepted(self, bindings: Sequence[Binding], review: Review) -> list[Outcome]:
        if not (exemptions := self._policy_set.exemptions_by_policy):
            return await self._run(bindings, review)
        now = time.time()
        excepted = {
            binding: Outcome(binding, Answer(), exemption.reason)
            for binding in bindings
            for exemption in exemptions.get(binding.policy.name, ())
            if exemption.covers(review, now)
        }
        judged = [binding for binding in bindings if binding not in excepted]
        return [*await self._run(judged, review), *excepted.values()]

    async def _run(self, bindings: Sequence[Binding], review: Review) -> list[Outcome]:
        answers = await self._executor.run([binding.policy for binding in bindings], review, self.context)
        return list(map(Outcome, bindings, answers))


async def mutate_as_api_server(
    router: Router, review: Review, applies: Applies, call: Callable[[Entry, Review], Awaitable[list[Outcome]]]
) -> Verdict:
    """Call the mutating entries one by one, then once more those that asked for it and saw a later change."""
    outcomes: list[Outcome] = []
    current = review
    seen: dict[Entry, Review] = {}
    for again in (False, True):
        for entry in router.mutating_entries:
            if again and not (entry.shared.reinvoke and seen.get(entry, current) is not current):
                continue
            if router.matching(entry, current) and await applies(entry, current):
                verdict = Verdict(current, await call(entry, current))
                outcomes += verdict.outcomes
                if not verdict.allowed:
                    return Verdict(review, outcomes)
                current = seen[entry] = after_mutation(verdict)
    return Verdict(review, outcomes)


def after_mutation(verdict: Verdict) -> Review:
    """Return the review as the API server would pass it on: with its defaults filled in again."""
    review = verdict.final
    if review is verdict.review or review.attributes.resource != PODS or review.attributes.sub_resource:
        return review
    apply_pod_defaults(review.object)
    return review.with_object(msgspec.json.encode(review.object), review.object)
