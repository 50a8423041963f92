"""Listing what the policies found whatever their modes, and making them all enforce for `--enforce`."""

from collections.abc import Iterator
from dataclasses import replace

from webhookd.engine.outcome import Outcome
from webhookd.engine.policy_set import PolicySet, with_companions
from webhookd.offline.result import Finding


def findings_of(outcome: Outcome, mode: str, *, is_about_template: bool) -> Iterator[Finding]:
    """`mode` is the one that the policy was written with."""
    for violation in outcome.findings:
        yield Finding(outcome.name, violation.message, violation.field, mode, outcome.result, is_about_template)
    for violation in outcome.dropped:
        yield Finding(outcome.name, violation.message, violation.field, mode, "excepted", is_about_template)
    if outcome.excepted_for and not outcome.dropped:
        yield Finding(outcome.name, outcome.excepted_for, None, mode, "excepted", is_about_template)


def enforcing(policy_set: PolicySet) -> PolicySet:
    """Return it with every policy in the mode `enforce`. Exceptions still hold."""
    policies = tuple(replace(policy, options=replace(policy.options, mode="enforce")) for policy in policy_set.policies)
    return replace(policy_set, policies=with_companions(policies))
