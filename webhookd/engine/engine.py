"""The one place where a review gets its verdict, for the server, `check` and `webhookd.testing` alike."""

from collections.abc import Callable, Sequence
from functools import partial

from webhookd.admission.cleanup import is_cleanup
from webhookd.admission.review import Review
from webhookd.engine.evaluation import Evaluation, Overloaded
from webhookd.engine.executor import Executor, PythonRunner
from webhookd.engine.long_work import LONG_WORK, from_other_threads, in_own_thread
from webhookd.engine.outcome import Verdict
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.preview import preview_workload
from webhookd.engine.routing import Plan, Route, Router
from webhookd.engine.scope import applicability
from webhookd.engine.snapshot import Current
from webhookd.engine.witnessing import NotWitnessed, without_the_unheard
from webhookd.policy.cache import Cache
from webhookd.policy.context import LONGEST_TIMEOUT_SECONDS, ClusterView, Context, Deadline
from webhookd.policy.parts import Match
from webhookd.policy.registries import ImageVerifier
from webhookd.policy.store import Store
from webhookd.registration.entries import Binding


class Engine:
    def __init__(self, current: Current, python: PythonRunner | None = None) -> None:
        self.current = current
        self.cluster = ClusterView()
        self.images = ImageVerifier()
        self.paused: frozenset[str] = frozenset()  # the names of the policies to skip
        self.judges_stored = False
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
        if not route.is_witness:
            return await self._answer(route, review, timeout, caches)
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
        if (len(review.encoded) + len(review.attributes.old_object)) * plan.passes <= LONG_WORK:
            return await _judge(Evaluation(route.router, self._executor, context, self.paused), route, plan, review)
        context = context._replace(cluster=from_other_threads(self.cluster), images=from_other_threads(self.images))
        executor = Executor(from_other_threads(self._python))
        apart = Evaluation(route.router, executor, context, self.paused)
        return await in_own_thread(partial(_judge, apart, route, plan, review), context.deadline.start_by())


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
    if route.is_rescoped:
        outcomes = await evaluation.judge_in_scope(direct, review, route.hash)
        on_workloads = [binding for binding in on_workloads if await evaluation.may_apply(binding, review)]
    else:
        outcomes = await evaluation.judge(direct, review)
    if on_workloads:
        outcomes += await preview_workload(evaluation, on_workloads, review)
    return Verdict(review, outcomes, plan.notices)
