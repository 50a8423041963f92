"""Applying a policy's exceptions to one review."""

import time
from collections.abc import Iterable

from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.engine.outcome import Outcome
from webhookd.engine.scope import selects_namespace
from webhookd.kube.builtin_resources import SUBRESOURCES_OF_ANOTHER_KIND
from webhookd.policy.context import Context
from webhookd.policy.exemption import Exemption, Subjects


async def is_covered(exemption: Exemption, review: Review, context: Context) -> bool | None:
    """Return None if that depends on an object that is not known: the Namespace, or the owner of a subresource."""
    if not exemption.covers_request(review, time.time()):
        return False
    if (by_object := await _covers_object(exemption, review, context)) is False or not exemption.namespace_selector:
        return by_object
    selector = exemption.namespace_selector
    return bool(review.attributes.namespace) and await selects_namespace(selector, review, context) and by_object


async def _covers_object(exemption: Exemption, review: Review, context: Context) -> bool | None:
    request = review.attributes
    if not exemption.reads_object(review):
        return True
    if request.sub_resource in SUBRESOURCES_OF_ANOTHER_KIND:
        whole = await context.cluster.get(request.resource, request.namespace, review.name)
        return None if whole is None else exemption.covers_object(review, whole, whole)
    stored = review.object if context.judges_stored else review.old_object
    return exemption.covers_object(review, review.object or review.old_object, stored)


def drop_violations(outcome: Outcome, exemptions: Iterable[Exemption], review: Review) -> None:
    subjects = Subjects(review.object or review.old_object)
    outcome.dropped = [found.violation for found in outcome.answer.excepted]
    reasons = [found.reason for found in outcome.answer.excepted]
    for exemption in () if outcome.binding.policy.body.drops_itself else exemptions:
        kept: list[Violation] = []
        dropped: list[Violation] = []
        for violation in outcome.answer.violations:
            (dropped if exemption.drops(violation, subjects) else kept).append(violation)
        outcome.answer.violations = kept
        if dropped:
            outcome.dropped = [*outcome.dropped, *dropped]
            reasons.append(exemption.reason)
    outcome.excepted_for = "; ".join(dict.fromkeys(reasons)) or outcome.excepted_for
