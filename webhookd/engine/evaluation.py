"""Running policies for one review, with their exceptions, pauses and existing violations."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from webhookd.admission.review import Review
from webhookd.engine.answer import Answer
from webhookd.engine.calls import Unanswered
from webhookd.engine.exceptions import drop_violations, is_covered, note_lapsed
from webhookd.engine.executor import Covering, Executor
from webhookd.engine.existing import new_violations, sets_an_image
from webhookd.engine.outcome import Outcome, Verdict
from webhookd.engine.routing import Router
from webhookd.engine.scope import applicability
from webhookd.installation.names import owner_of
from webhookd.kube.selectors import Selector
from webhookd.policy.context import Context
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.policy.parts import Match
from webhookd.policy.registries import ImageVerifier
from webhookd.registration.entries import Binding


class Overloaded(Exception):
    """There is no verdict, because a policy could not be started in time. The caller should try again."""


class Evaluation:
    __slots__ = ("_executor", "_paused", "context", "router")

    def __init__(self, router: Router, executor: Executor, context: Context, paused: frozenset[str]) -> None:
        self._paused = paused
        self.router = router
        self._executor = executor
        self.context = context

    def with_images(self, images: ImageVerifier) -> "Evaluation":
        context = self.context._replace(images=images)
        return Evaluation(self.router, self._executor, context, self._paused)

    async def judge(self, bindings: Sequence[Binding], review: Review) -> list[Outcome]:
        """Raises Overloaded, unless the policies that did run have denied the request."""
        if self.router.catching_up and any(binding in self.router.catching_up for binding in bindings):
            return await self._mutate_and_catch_up(bindings, review)
        return await self._judge(bindings, review)

    async def _mutate_and_catch_up(self, bindings: Sequence[Binding], review: Review) -> list[Outcome]:
        """Right after containers are added, run the earlier built-ins on them, so that load order holds."""
        outcomes: list[Outcome] = []
        ends = [end for end, binding in enumerate(bindings, 1) if binding in self.router.catching_up]
        for start, end in pairwise(dict.fromkeys([0, *ends, len(bindings)])):
            outcomes += await self._judge(bindings[start:end], Verdict(review, outcomes).final)
            injector = bindings[end - 1]
            if any(outcome.binding is injector and outcome.answer.edited for outcome in outcomes):
                current = Verdict(review, outcomes).final
                earlier = self.router.catching_up.get(injector, ())
                again = [binding for binding in earlier if await self._surely_applies(binding, injector, current)]
                outcomes += await self._judge(again, current)
        return outcomes

    async def _surely_applies(self, binding: Binding, called: Binding, review: Review) -> bool:
        """The API server has applied the scope of `called`."""
        match = Match(binding.rules) if binding.shared == called.shared else binding.match
        if match.namespace_selector == called.shared.namespace_selector:
            match = replace(match, namespace_selector=Selector())
        return (await applicability(match, review, self.context)).is_sure

    def _unpaused(self, bindings: Sequence[Binding]) -> list[Binding]:
        return [binding for binding in bindings if owner_of(binding.policy.name) not in self._paused]

    async def _judge(self, bindings: Sequence[Binding], review: Review) -> list[Outcome]:
        if self._paused:
            bindings = self._unpaused(bindings)
        covering = await self._covering(bindings, review) if self.router.policy_set.exemptions else {}
        outcomes = await (self._run_unless_excepted if covering else self._run)(bindings, review, covering)
        failures = [outcome.answer.failure for outcome in outcomes if outcome.answer.failure]
        if "error" in failures:
            _ = review.object, review.old_object  # raises if the object is what is broken, which is the caller's fault
        for outcome in outcomes if covering else ():
            if self.context.deadline.caller_has_left():
                break  # its thread is needed for the reviews that are still wanted
            drop_violations(outcome, covering.get(outcome.binding.policy, ()), review)
        # After the exceptions, so that an excepted violation does not use up the excuse of an old one like it.
        if review.attributes.operation == "UPDATE":
            await self.forgive_existing(outcomes, review, review.with_object(review.attributes.old_object))
        for outcome in outcomes if self.router.policy_set.exemptions else ():
            if outcome.answer.violations:
                await note_lapsed(outcome, review, self.context)
        for outcome in outcomes if "overloaded" in failures else ():
            # A 429 could fail the write, if this is an entry that other policies need.
            if outcome.answer.failure == "overloaded" and outcome.binding.policy.options.mode != "enforce":
                outcome.answer.failure, outcome.answer.reason = "timeout", "was not run, since its worker was not free"
        if "overloaded" in failures and any(outcome.answer.failure == "overloaded" for outcome in outcomes):
            outcomes = [outcome for outcome in outcomes if outcome.answer.failure != "overloaded"]
            if not any(outcome.result == "denied" for outcome in outcomes):
                raise Overloaded
        return outcomes

    async def judge_in_scope(
        self, bindings: Sequence[Binding], review: Review, entry_hash: str | None
    ) -> list[Outcome]:
        """For an entry that another version wrote. A policy whose scope cannot be decided is run."""
        chosen, failed = [], []
        for binding in self._unpaused(bindings):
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
        found = await applicability(binding.match, review, self.context)
        if found.error:
            raise found.error
        return found.may_apply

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
        if review.attributes.operation == "UPDATE" and sets_an_image(review.object, old.object):
            doubted = [outcome for outcome in doubted if not outcome.binding.policy.body.judges_new_images]
        bindings = [outcome.binding for outcome in doubted]
        covering = await self._covering(bindings, old)
        for outcome, before in zip(doubted, await self._run(bindings, old, covering), strict=True):
            if before.answer.failure == "overloaded" and outcome.binding.policy.options.mode == "enforce":
                raise Overloaded
            # Old violations that an exception covered must not count as existing once it stops matching.
            drop_violations(before, covering.get(outcome.binding.policy, ()), old)
            answer = outcome.answer
            fresh = new_violations(answer.violations, review.object, before.answer.violations, old.object)
            if warn:
                kept = set(answer.violations) - set(fresh)
                answer.warnings += (
                    f"new Pods will be refused: {found}" for found in answer.violations if found in kept
                )
            answer.violations = fresh

    async def _covering(self, bindings: Sequence[Binding], review: Review) -> Covering:
        covering: dict[Policy, list[Exemption]] = {}
        for policy in (binding.policy for binding in bindings):
            for exemption in policy.match.exemptions:
                if await is_covered(exemption, review, self.context):
                    covering.setdefault(policy, []).append(exemption)
        return covering

    async def _run_unless_excepted(
        self, bindings: Sequence[Binding], review: Review, covering: Covering
    ) -> list[Outcome]:
        excepted = {
            binding: Outcome(binding, Answer(), exemption.reason)
            for binding in bindings
            for exemption in covering.get(binding.policy, ())
            if not exemption.is_narrow
        }
        judged = [binding for binding in bindings if binding not in excepted]
        return [*await self._run(judged, review, covering), *excepted.values()]

    async def _run(self, bindings: Sequence[Binding], review: Review, covering: Covering) -> list[Outcome]:
        answers = await self._executor.run([binding.policy for binding in bindings], review, self.context, covering)
        return list(map(Outcome, bindings, answers))
