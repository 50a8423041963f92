"""The workload preview: telling whoever writes a workload that its Pods will be refused."""

from collections.abc import Sequence

from webhookd.admission.review import Review
from webhookd.engine.calls import Unanswered
from webhookd.engine.evaluation import Applies, Evaluation, after_mutation, mutate_as_api_server
from webhookd.engine.outcome import Outcome
from webhookd.engine.routing import selects_object
from webhookd.engine.scope import Conditions, meets_conditions, selects_namespace
from webhookd.engine.workload_pods import locate, pod_review, workload_of
from webhookd.kube.objects import labels_of
from webhookd.policy.entries import Binding, Entry


async def preview_workload(evaluation: Evaluation, bindings: Sequence[Binding], review: Review) -> list[Outcome]:
    if not (workload := workload_of(review)):
        return []
    template, old_template = workload.template(review.object), workload.template(review.old_object)
    if template is None or template == old_template:
        return []
    pod = pod_review(workload, template, review)
    called_for, context = bindings[0].shared.namespace_selector, evaluation.context
    unsure: set[Entry] = set()

    async def meets(conditions: Conditions, current: Review) -> bool | None:
        try:
            return await meets_conditions(conditions, current, context)
        except Unanswered:
            return None  # it may read something that only the real Pod has

    async def surely_applies(entry: Entry, current: Review) -> bool:
        if not selects_object(entry.bindings[0], current):
            return False
        selector = entry.shared.namespace_selector
        selected = selector == called_for or await selects_namespace(selector, current, context)
        scope = (selected, await meets(entry.shared.match_conditions, current))
        if None in scope and False not in scope:
            unsure.add(entry)
        return all(scope)

    async def possibly_applies(entry: Entry, current: Review) -> bool:
        return await surely_applies(entry, current) or entry in unsure

    async def call(entry: Entry, current: Review) -> list[Outcome]:
        return await evaluation.judge(evaluation.router.matching(entry, current), current)

    async def mutate(pod: Review, applies: Applies) -> Review:
        return after_mutation(await mutate_as_api_server(evaluation.router, pod, applies, call))

    async def judge(mutated: Review) -> list[Outcome]:
        labels = labels_of(mutated.object)
        selected = [
            binding
            for binding in bindings
            if binding.policy.options.object_selector.matches(labels)
            and await meets(binding.policy.options.match_conditions, mutated)
        ]
        return await evaluation.judge(selected, mutated)

    mutated = await mutate(pod, surely_applies)
    outcomes = await judge(mutated)
    if unsure and any(outcome.answer.violations for outcome in outcomes):
        # A mutator that may apply gets the benefit of the doubt; the real Pod is judged in any case.
        hopeful = await judge(await mutate(pod, possibly_applies))
        remaining = {(outcome.binding, found.message) for outcome in hopeful for found in outcome.answer.violations}
        for outcome in outcomes:
            answer = outcome.answer
            answer.violations = [found for found in answer.violations if (outcome.binding, found.message) in remaining]
    if old_template and (enforced := [outcome for outcome in outcomes if outcome.result == "denied"]):
        old = await mutate(pod_review(workload, old_template, review), surely_applies)
        await evaluation.forgive_existing(enforced, mutated, old, warn=True)
    for outcome in outcomes:
        outcome.answer.violations = [locate(workload, violation) for violation in outcome.answer.violations]
    return outcomes
