"""Applying a policy's exceptions to one review."""

import time
from collections.abc import Iterable

from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.engine.outcome import Outcome
from webhookd.engine.scope import selects_namespace
from webhookd.policy.context import Context
from webhookd.policy.exemption import Exemption


async def is_covered(exemption: Exemption, review: Review, context: Context) -> bool | None:
    """Return None if that depends on the labels of a Namespace that is not known."""
    if not exemption.covers(review, time.time()):
        return False
    if not exemption.namespace_selector:
        return True
    return bool(review.attributes.namespace) and await selects_namespace(exemption.namespace_selector, review, context)


def drop_violations(outcome: Outcome, exemptions: Iterable[Exemption], review: Review) -> None:
    obj, reasons = review.object or review.old_object, []
    for exemption in exemptions:
        kept: list[Violation] = []
        dropped: list[Violation] = []
        for violation in outcome.answer.violations:
            (dropped if exemption.drops(violation, obj) else kept).append(violation)
        outcome.answer.violations = kept
        if dropped:
            outcome.dropped = [*outcome.dropped, *dropped]
            reasons.append(exemption.reason)
    outcome.excepted_for = "; ".join(dict.fromkeys(reasons)) or outcome.excepted_for
