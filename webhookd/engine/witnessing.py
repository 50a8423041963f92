"""Judging a call from a witness, which sends the policies a write that their gate has skipped."""

import time

from webhookd.engine.outcome import Outcome, Verdict

# The API server's clock and ours may disagree by this much on whether an exception has expired.
_CLOCKS_DIFFER_SECONDS = 300


class NotWitnessed(Exception):
    """A policy could not be heard. The write must pass, as it would with no replica."""


def without_the_unheard(verdict: Verdict) -> Verdict:
    """A timeout or a lost worker never refuses such a write. Raises NotWitnessed if no policy acted on it."""
    unheard = [one for one in verdict.outcomes if one.answer.failure == "timeout" or one.answer.is_lost]
    for outcome in unheard:
        outcome.answer.failure = ""
    if unheard and not any(map(_has_acted, verdict.outcomes)):
        raise NotWitnessed
    return verdict


def wrongly_gated(verdict: Verdict) -> set[str]:
    """Return the policies that acted, though their gates said that they surely would not."""
    return {outcome.name for outcome in verdict.outcomes if _has_acted(outcome) and not _is_at_an_expiry(outcome)}


def _has_acted(outcome: Outcome) -> bool:
    answer = outcome.answer
    return bool(answer.violations or answer.warnings or answer.edited or answer.failure)


def _is_at_an_expiry(outcome: Outcome) -> bool:
    ends = (exemption.expires for exemption in outcome.binding.policy.match.exemptions)
    return any(end is not None and 0 <= time.time() - end < _CLOCKS_DIFFER_SECONDS for end in ends)
