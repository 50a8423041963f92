"""The one place where a review gets its verdict, for the server, `check` and `webhookd.testing` alike."""

from collections.abc import Callable, Sequence
from functools import partial

from webhookd.admission.cleanup import is_cleanup
from webhookd.admission.review import Review
from webhookd.engine.evaluation import Evaluation
from webhookd.engine.executor import Executor, PythonRunner
from webhookd.engine.long_work import LONG_WORK, from_other_threads, in_own_thread
from webhookd.engine.outcome import Verdict
from webhookd.engine.preview import preview_workload
from webhookd.engine.routing import Plan, Route, Router, selects_object
from webhookd.policy.cache import Cache, Store
from webhookd.policy.context import LONGEST_TIMEOUT_SECONDS, ClusterView, Context, Deadline
from webhookd.policy.entries import Binding
from webhookd.policy.image_rules import ImageVerifier
from webhookd.policy.policy_set import PolicySet


class Engine:
    def __init__(self, policy_set: PolicySet, python: PythonRunner | None = None) -> None:
        self.policy_set = policy_set
        self.router = Router(policy_set)
        self.cluster = ClusterView()
        self.images = ImageVerifier()
        self.paused: frozenset[str] = frozenset()  # the names of the policies to skip
        self.judges_stored = False
        self._python = python
        self._executor = Executor(python)

    def evaluation(self, timeout: float, caches: Callable[[Cache], Store] | None = None) -> Evaluation:
        context = Context(Deadline.after(timeout), caches, self.cluster, self.images, self.judges_stored)
        return Evaluation(self.policy_set, self.router, self._executor, context, self.paused)

    async def answer(
        self,
        route: Route,
        review: Review,
        timeout: float = LONGEST_TIMEOUT_SECONDS,
        caches: Callable[[Cache], Store] | None = None,
    ) -> Verdict:
        """`timeout` is how long the caller will wait. Raises MalformedReview and Overloaded."""
        plan = self.router.plan(route, review)
        if not (plan.direct or plan.on_workloads):
            return Verdict(review, [], plan.notices)
        evaluation = self.evaluation(min(timeout, plan.timeout_seconds), caches)
        if (len(review.encoded) + len(review.attributes.old_object)) * plan.passes <= LONG_WORK:
            return await _judge(evaluation, route, plan, review)
        context = evaluation.context._replace(
            cluster=from_other_threads(self.cluster), images=from_other_threads(self.images)
        )
        executor = Executor(from_other_threads(self._python))
        apart = Evaluation(self.policy_set, self.router, executor, context, self.paused)
        return await in_own_thread(partial(_judge, apart, route, plan, review), context.deadline.start_by())


async def _judge(evaluation: Evaluation, route: Route, plan: Plan, review: Review) -> Verdict:
    if review.attributes.operation == "UPDATE" and is_cleanup(review):
        return Verdict(review, [])
    direct = plan.direct if route.hash else [binding for binding in plan.direct if selects_object(binding, review)]
    on_workloads: Sequence[Binding] = plan.on_workloads
    if route.is_rescoped:
        outcomes = await evaluation.judge_in_scope(direct, review, route.hash)
        on_workloads = [binding for binding in on_workloads if await evaluation.may_apply(binding, review)]
    else:
        outcomes = await evaluation.judge(direct, review)
    if on_workloads:
        outcomes += await preview_workload(evaluation, on_workloads, review)
    return Verdict(review, outcomes, plan.notices)
