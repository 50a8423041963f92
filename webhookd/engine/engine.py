"""The one place where a review gets its verdict, for the server, `check` and `webhookd.testing` alike."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache

import msgspec

from webhookd.admission.cleanup import is_cleanup
from webhookd.admission.review import Review
from webhookd.engine.existing import new_violations
from webhookd.engine.grouping import bindings_of, group
from webhookd.engine.outcome import Outcome, Verdict
from webhookd.engine.preview import locate, pod_review, workload_of
from webhookd.engine.routing import Plan, Route, find_route, make_plan
from webhookd.engine.runner import Deadline, Runner
from webhookd.kube.objects import labels_of
from webhookd.kube.pod_defaults import apply_pod_defaults
from webhookd.kube.workloads import PODS, Workload
from webhookd.policy.entries import Binding, Entry
from webhookd.policy.exemption import Exemption
from webhookd.policy.policy_set import PolicySet

Applies = Callable[[Entry, Review], bool]


class Engine:
    def __init__(self, policy_set: PolicySet) -> None:
        bindings = [binding for policy in policy_set.policies for binding in bindings_of(policy)]
        self.entries = group(bindings)
        self._runner = Runner()
        self._exemptions: dict[str, list[Exemption]] = {}
        for exemption in policy_set.exemptions:
            self._exemptions.setdefault(exemption.policy, []).append(exemption)
        self._run = self._run_unless_excepted if self._exemptions else self._runner.run
        # Callers choose the paths and resources, so both lookups are bounded. No verdict is kept.
        self.route: Callable[[str], Route | None] = lru_cache(256)(lambda path: find_route(path, bindings))
        self._plan = lru_cache(4096)(make_plan)

    def plan(self, route: Route, review: Review) -> Plan:
        request = review.attributes
        namespaced = bool(request.namespace) and request.resource.resource != "namespaces"
        return self._plan(route, request.resource, request.sub_resource, request.operation, namespaced)

    def entry_route(self, entry: Entry) -> Route:
        return self.route(entry.path) or Route(entry.shared.verb, ())

    async def answer(self, route: Route, review: Review, timeout: float = 30) -> Verdict:
        """`timeout` is how long the caller will wait. Raises MalformedReview for an object that is not one."""
        plan = self.plan(route, review)
        if not (plan.direct or plan.on_workloads):
            return Verdict(review, [], plan.notices)
        if review.attributes.operation == "UPDATE" and is_cleanup(review):
            return Verdict(review, [])
        deadline = Deadline(min(timeout, plan.timeout_seconds))
        direct = plan.direct if route.hash else [each for each in plan.direct if selects_object(each, review)]
        outcomes = await self._run(direct, review, deadline)
        for outcome in outcomes:
            if outcome.result == "error":
                _ = review.object  # raises if the object is what is broken, which is the caller's fault
        if review.attributes.operation == "UPDATE":
            await self._forgive_existing(outcomes, review, review.with_object(review.attributes.old_object), deadline)
        if plan.on_workloads and (workload := workload_of(review)):
            outcomes += await self._judge_workload(plan.on_workloads, workload, review, deadline)
        return Verdict(review, outcomes, plan.notices)

    async def mutate_as_api_server(self, review: Review, applies: Applies, deadline: Deadline | None = None) -> Verdict:
        """Call the mutating entries one by one, then once more those that asked for it and saw a later change."""
        outcomes: list[Outcome] = []
        current = review
        seen: dict[Entry, Review] = {}
        for again in (False, True):
            for entry in self.entries:
                due = entry.shared.reinvoke and seen.get(entry, current) is not current if again else True
                if entry.shared.verb != "mutate" or not due:
                    continue
                route = self.entry_route(entry)
                if not self.plan(route, current).direct or not applies(entry, current):
                    continue
                verdict = await self.answer(route, current, deadline.at - time.monotonic() if deadline else 30)
                outcomes += verdict.outcomes
                if not verdict.allowed:
                    return Verdict(review, outcomes)
                current = after_mutation(verdict)
                seen[entry] = current
        return Verdict(review, outcomes)

    async def _run_unless_excepted(
        self, bindings: Sequence[Binding], review: Review, deadline: Deadline
    ) -> list[Outcome]:
        now = time.time()
        excepted: dict[Binding, Outcome] = {}
        for binding in bindings:
            for exemption in self._exemptions.get(binding.policy.name, ()):
                if exemption.covers(review, now):
                    excepted[binding] = Outcome(binding, "excepted", exemption.reason)
        judged = [binding for binding in bindings if binding not in excepted]
        return [*await self._runner.run(judged, review, deadline), *excepted.values()]

    async def _forgive_existing(
        self, outcomes: list[Outcome], review: Review, old: Review, deadline: Deadline, *, warn: bool = False
    ) -> None:
        doubted = [each for each in outcomes if each.violations and each.binding.policy.options.allow_existing]
        if not doubted or old.object is None:
            return
        earlier = await self._runner.run([outcome.binding for outcome in doubted], old, deadline)
        for outcome, before in zip(doubted, earlier, strict=True):
            fresh = new_violations(outcome.violations, review.object, before.violations, old.object)
            if warn:
                outcome.warnings += (f"new Pods will be refused: {v}" for v in outcome.violations if v not in fresh)
            outcome.set_violations(fresh)

    async def _judge_workload(
        self, bindings: Sequence[Binding], workload: Workload, review: Review, deadline: Deadline
    ) -> list[Outcome]:
        template, old_template = workload.template(review.object), workload.template(review.old_object)
        if template is None or template == old_template:
            return []
        pod = pod_review(workload, template, review)
        # We do not know the namespace's labels, only that they match the entry that was called.
        called_for = bindings[0].shared.namespace_selector
        unsure: set[Entry] = set()

        def surely_applies(entry: Entry, current: Review) -> bool:
            selector = entry.shared.namespace_selector
            selected = selector == called_for or selector.matches_namespace(pod.attributes.namespace, None)
            if selected is False or not selects_object(entry.bindings[0], current):
                return False
            if selected is None or entry.shared.match_conditions:
                unsure.add(entry)
            return entry not in unsure

        async def judge(pod: Review, applies: Applies) -> tuple[Review, list[Outcome]]:
            mutated = after_mutation(await self.mutate_as_api_server(pod, applies, deadline))
            selected = [
                each for each in bindings if each.policy.options.object_selector.matches(labels_of(mutated.object))
            ]
            return mutated, await self._run(selected, mutated, deadline)

        mutated, outcomes = await judge(pod, surely_applies)
        if unsure and any(outcome.violations for outcome in outcomes):
            # A mutator that may apply gets the benefit of the doubt; the real Pod is judged in any case.
            _, hopeful = await judge(pod, lambda entry, current: surely_applies(entry, current) or entry in unsure)
            remaining = {(each.binding, violation.message) for each in hopeful for violation in each.violations}
            for each in (outcome for outcome in outcomes if outcome.violations):
                each.set_violations([v for v in each.violations if (each.binding, v.message) in remaining])
        if old_template and (enforced := [each for each in outcomes if each.result == "denied"]):
            old = await self.mutate_as_api_server(pod_review(workload, old_template, review), surely_applies, deadline)
            await self._forgive_existing(enforced, mutated, after_mutation(old), deadline, warn=True)
        for outcome in outcomes:
            outcome.violations = [locate(workload, violation) for violation in outcome.violations]
        return outcomes


def selects_object(binding: Binding, review: Review) -> bool:
    """As in Kubernetes, an object selector matches if either the old or the new object does."""
    selector = binding.shared.object_selector
    return not selector or any(obj and selector.matches(labels_of(obj)) for obj in (review.object, review.old_object))


def after_mutation(verdict: Verdict) -> Review:
    """The object as the API server would pass it on: through JSON, and with its defaults filled in again."""
    if (review := verdict.final) is verdict.review:
        return review
    obj = review.with_object(review.encoded).object
    if review.attributes.resource == PODS and not review.attributes.sub_resource:
        apply_pod_defaults(obj)
    return review.with_object(msgspec.json.encode(obj), obj)
