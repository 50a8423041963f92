"""The workload preview: telling whoever writes a workload that its Pods will be refused."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from webhookd.admission.review import Review
from webhookd.engine.answer import Answer
from webhookd.engine.api_server import Applies, mutate_as_api_server
from webhookd.engine.evaluation import Evaluation
from webhookd.engine.outcome import Outcome
from webhookd.engine.scope import applicability
from webhookd.engine.workload_pods import locator, place_of, pod_review, workload_of
from webhookd.kube.admission_plugins import Surroundings
from webhookd.kube.selectors import Selector
from webhookd.kube.workloads import Workload
from webhookd.policy.registries import StandInVerifier
from webhookd.registration.entries import Binding, Entry


async def preview_workload(evaluation: Evaluation, bindings: Sequence[Binding], review: Review) -> list[Outcome]:
    if not (workload := workload_of(review, evaluation.router.policy_set)):
        return []
    template = workload.template(review.object)
    if template is None or template == workload.template(review.old_object):
        return []
    cluster, namespace = evaluation.context.cluster, review.attributes.namespace
    surroundings = await cluster.surroundings(namespace)
    outcomes = await _Preview(evaluation, bindings, surroundings).run(workload, template, review)
    # A LimitRange that came in the same `kubectl apply` may not have reached our watch yet.
    is_denied = any(outcome.result == "denied" for outcome in outcomes)
    if is_denied and (latest := await cluster.surroundings(namespace, fresh=True)) != surroundings:
        return await _Preview(evaluation, bindings, latest).run(workload, template, review)
    return outcomes


class _Preview:
    def __init__(self, evaluation: Evaluation, bindings: Sequence[Binding], surroundings: Surroundings) -> None:
        self._evaluation = evaluation
        self._bindings = bindings
        self._surroundings = surroundings
        self._unsure: set[Entry] = set()  # the mutating entries whose scope could not be decided

    async def run(self, workload: Workload, template: dict[str, Any], review: Review) -> list[Outcome]:
        policy_set = self._evaluation.router.policy_set
        if not (pod := pod_review(review.object, template, review, policy_set, self._surroundings)):
            return []
        mutated, remarks = await self._mutate(pod, self._surely_applies)
        outcomes = await self._judge(mutated)
        if self._unsure and any(outcome.answer.violations for outcome in outcomes):
            await self._drop_what_may_be_fixed(outcomes, pod, mutated)
        enforced = [outcome for outcome in outcomes if outcome.result == "denied"]
        old_template = workload.template(review.old_object) if enforced else None
        if old_template and (
            old_pod := pod_review(review.old_object, old_template, review, policy_set, self._surroundings)
        ):
            old, _ = await self._mutate(old_pod, self._surely_applies)
            await self._evaluation.forgive_existing(enforced, mutated, old, warn=True)
        locate = locator(workload, template, mutated.object)
        for outcome in outcomes:
            outcome.answer.violations = list(map(locate, outcome.answer.violations))
        return [*outcomes, *remarks]

    async def _drop_what_may_be_fixed(self, outcomes: list[Outcome], pod: Review, mutated: Review) -> None:
        """A mutator that may apply gets the benefit of the doubt; the real Pod is judged in any case."""
        # Only whether a tag gets a digest matters here, so no registry is asked.
        offline = _Preview(self._evaluation.with_images(StandInVerifier(())), self._bindings, self._surroundings)
        hopeful, _ = await offline._mutate(pod, self._possibly_applies)
        # By place and not by message, since a message may quote a value that the mutator changed but did not fix.
        remaining = {
            (outcome.binding, place_of(violation.field, hopeful.object))
            for outcome in await offline._judge(hopeful)
            for violation in outcome.answer.violations
        }
        for outcome in outcomes:
            outcome.answer.violations = [
                violation
                for violation in outcome.answer.violations
                if (outcome.binding, place_of(violation.field, mutated.object)) in remaining
            ]

    async def _mutate(self, pod: Review, applies: Applies) -> tuple[Review, list[Outcome]]:
        """Return the Pod for validators, and the built-ins' warnings, which only its controller would see."""
        router = self._evaluation.router

        async def call(entry: Entry, current: Review) -> list[Outcome]:
            # Python on trial changes nothing, and could only use up the time of the policies that enforce.
            bindings = [found for found in router.matching(entry, current) if not found.policy.is_python_on_trial]
            return await self._evaluation.judge(bindings, current)

        verdict, mutated = await mutate_as_api_server(router, pod, applies, call, self._surroundings)
        warned = {outcome.binding: outcome.answer.warnings for outcome in verdict.outcomes if outcome.answer.warnings}
        return mutated, [
            Outcome(binding, Answer(warnings=warnings))
            for binding, warnings in warned.items()
            if binding.policy.body.is_from_library
        ]

    async def _judge(self, pod: Review) -> list[Outcome]:
        selected = []
        for binding in self._bindings:
            # The API server has applied the namespace selector. A condition may read what only the real Pod has.
            match = replace(binding.policy.match, rules=(), namespace_selector=Selector())
            if (await applicability(match, pod, self._evaluation.context)).is_sure:
                selected.append(binding)
        return await self._evaluation.judge(selected, pod)

    async def _surely_applies(self, entry: Entry, pod: Review) -> bool:
        if not self._evaluation.router.matching(entry, pod):
            return False
        match = entry.shared.match
        if match.namespace_selector == self._bindings[0].shared.namespace_selector:
            match = replace(match, namespace_selector=Selector())
        found = await applicability(match, pod, self._evaluation.context)
        # A mutator that waits for registries would hold up every policy's preview, so it is left in doubt.
        if found.error or (found.may_apply and (found.doubt or entry.bindings[0].policy.needs.registries)):
            self._unsure.add(entry)
            return False
        return found.may_apply

    async def _possibly_applies(self, entry: Entry, pod: Review) -> bool:
        return await self._surely_applies(entry, pod) or entry in self._unsure
