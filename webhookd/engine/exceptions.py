"""Applying a policy's exceptions to one review."""

import time
from collections.abc import Iterable
from dataclasses import replace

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


async def note_lapsed(outcome: Outcome, review: Review, context: Context) -> None:
    """Tell the writer if only an exception's date stands between the write and its admission."""
    now, subjects = time.time(), Subjects(review.object or review.old_object)
    for exemption in (one for one in outcome.binding.policy.match.exemptions if one.has_expired(now)):
        is_about_it = any(exemption.drops(violation, subjects) for violation in outcome.answer.violations)
        if is_about_it and await is_covered(replace(exemption, expires=None), review, context):
            outcome.lapsed_at = max(outcome.lapsed_at, exemption.expires or 0)


async def excuse_unknown_writer(outcome: Outcome, review: Review, context: Context) -> None:
    """For a stored object. What depends on who wrote it is neither a violation nor an error."""
    policy, answer = outcome.binding.policy, outcome.answer
    if not (answer.violations or answer.failure):
        return
    excused: list[Violation] = []
    if answer.read_writer or any("userInfo" in expression for _, expression in policy.match.conditions):
        excused, answer.failure = answer.violations, ""
    subjects = Subjects(review.object)
    for exemption in (one for one in policy.match.exemptions if one.usernames or one.groups):
        if await is_covered(replace(exemption, users=(), groups=(), service_accounts=()), review, context):
            excused = [one for one in answer.violations if one in excused or exemption.drops(one, subjects)]
            answer.failure = answer.failure if exemption.is_narrow else ""
    answer.violations = [one for one in answer.violations if one not in excused]
    if excused or not (answer.violations or answer.failure):
        outcome.dropped, outcome.excepted_for = [*outcome.dropped, *excused], "it depends on who wrote the object"
