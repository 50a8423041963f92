"""The one place where a review gets its verdict, for the server, `check` and `webhookd.testing` alike."""

from collections.abc import Callable, Sequence
from functools import partial

from webhookd.admission.cleanup import is_cleanup
from webhookd.admission.review import Review
from webhookd.engine.api_server import as_decoded
from webhookd.engine.backstop import is_sealed, lasting_changes, refuse_unmutated, seal_patch
from webhookd.engine.evaluation import Evaluation, Overloaded
from webhookd.engine.executor import Executor, PythonRunner
from webhookd.engine.long_work import LONG_WORK, TENANTS_LONG_WORK, from_other_threads, in_own_thread
from webhookd.engine.outcome import Outcome, Verdict
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.preview import preview_workload
from webhookd.engine.routing import Plan, Route, Router
from webhookd.engine.scope import applicability
from webhookd.engine.snapshot import Current
from webhookd.engine.witnessing import NotWitnessed, without_the_unheard
from webhookd.installation.stored_entries import BACKSTOP, GUARDED
from webhookd.policy.cache import Cache
from webhookd.policy.context import LONGEST_TIMEOUT_SECONDS, ClusterView, Context, Deadline
from webhookd.policy.parts import Match
from webhookd.policy.registries import ImageVerifier
from webhookd.policy.store import Store
from webhookd.registration.entries import Binding

_MOST_PASSES = 4  # after the first; the backstop refuses what has not settled by then


class Engine:
    def __init__(self, current: Current, python: PythonRunner | None = None) -> None:
        self.current = current
        self.cluster = ClusterView()
        self.images = ImageVerifier()
        self.paused: frozenset[str] = frozenset()  # the names of the policies to skip
        self.judges_stored = False
        self.shared_secret: Callable[[], bytes] = bytes  # the same on every replica
        self._python = python
        self._executor = Executor(python)

    @property
    def policy_set(self) -> PolicySet:
        return self.current.snapshot.policy_set

    @property
    def router(self) -> Router:
        return self.current.snapshot.router

    def context(self, timeout: float, caches: Callable[[Cache], Store] | None = None) -> Context:
        return Context(Deadline.after(timeout), caches, self.cluster, self.images, self.judges_stored)

    async def answer(
        self,
        route: Route,
        review: Review,
        timeout: float = LONGEST_TIMEOUT_SECONDS,
        caches: Callable[[Cache], Store] | None = None,
    ) -> Verdict:
        """`timeout` is how long the caller will wait. Raises MalformedReview, Overloaded and NotWitnessed."""
        if route.marker == BACKSTOP and is_sealed(self.shared_secret(), route.hash or "", review):
            return Verdict(review, [])
        if not route.is_witness:
            verdict = await self._answer(route, review, timeout, caches)
            if route.marker == GUARDED and not route.is_own:
                verdict.seal = seal_patch(self.shared_secret(), route.hash or "", review)
            return verdict
        try:
            return without_the_unheard(await self._answer(route, review, timeout, caches))
        except Overloaded:
            raise NotWitnessed from None

    async def _answer(
        self, route: Route, review: Review, timeout: float, caches: Callable[[Cache], Store] | None
    ) -> Verdict:
        plan = route.router.plan(route, review)
        if not (plan.direct or plan.on_workloads):
            return Verdict(review, [], plan.notices)
        context = self.context(min(timeout, plan.timeout_seconds), caches)
        work = (len(review.encoded) + len(review.attributes.old_object)) * plan.passes
        if work <= (TENANTS_LONG_WORK if route.tenant else LONG_WORK):
            return await _judge(Evaluation(route.router, self._executor, context, self.paused), route, plan, review)
        context = context._replace(cluster=from_other_threads(self.cluster), images=from_other_threads(self.images))
        executor = Executor(from_other_threads(self._python))
        apart = Evaluation(route.router, executor, context, self.paused)
        judge = partial(_judge, apart, route, plan, review)
        return await in_own_thread(judge, context.deadline.start_by(), for_tenant=bool(route.tenant))


async def _judge(evaluation: Evaluation, route: Route, plan: Plan, review: Review) -> Verdict:
    if review.attributes.operation == "UPDATE" and is_cleanup(review):
        return Verdict(review, [])
    direct: Sequence[Binding] = plan.direct
    on_workloads: Sequence[Binding] = plan.on_workloads
    if not route.hash:  # an entry that a person wrote, which may lack the selector
        direct = [
            binding
            for binding in direct
            if not (selector := binding.shared.object_selector)
            or (await applicability(Match(object_selector=selector), review, evaluation.context)).may_apply
        ]
    judge = partial(evaluation.judge, direct)
    if route.is_rescoped:
        judge = partial(evaluation.judge_in_scope, direct, entry_hash=route.hash)
        on_workloads = [binding for binding in on_workloads if await evaluation.may_apply(binding, review)]
    outcomes = await (refuse_unmutated(judge, review) if route.marker == BACKSTOP else judge(review))
    if route.marker == GUARDED and route.is_own:
        outcomes += await _mutate_again(evaluation, direct, Verdict(review, outcomes))
    if on_workloads:
        outcomes += await preview_workload(evaluation, on_workloads, review)
    return Verdict(review, outcomes, plan.notices)


async def _mutate_again(evaluation: Evaluation, bindings: Sequence[Binding], first: Verdict) -> list[Outcome]:
    """A mutator may act on what a later one added. If it did not do so now, its backstop would refuse the write."""
    editors = [outcome.binding for outcome in first.outcomes if outcome.answer.edited]
    if not (editors and first.allowed) or (len(bindings) == 1 and not bindings[0].policy.match.exemptions):
        return []
    again = [
        one
        for one in bindings
        if one.policy.options.gate or (one.policy.options.gate is None and not isinstance(one.policy.body.gate, str))
    ]
    kept, current = list[Outcome](), first.final
    for _ in range(_MOST_PASSES):
        outcomes = await evaluation.judge(again, decoded := as_decoded(current))
        for outcome in outcomes:
            outcome.answer.warnings = []  # the first pass has given them
        is_needed = lasting_changes(decoded, current := Verdict(decoded, outcomes).final)
        kept += (outcome for outcome in outcomes if outcome.answer.failure or (outcome.answer.edited and is_needed))
        if not is_needed or any(outcome.answer.failure for outcome in outcomes):
            break
    return kept
