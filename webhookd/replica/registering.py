"""The entries and the gates that a replica's policies call for."""

from collections.abc import Collection
from dataclasses import replace

from webhookd.gates.planning import GatePlan, plan_gates
from webhookd.kube.objects import Object
from webhookd.leader.gating import fitting
from webhookd.leader.registration import policy_webhooks
from webhookd.logs import log
from webhookd.policy.image_rules import owner_of
from webhookd.policy.policy_set import PolicySet
from webhookd.replica.settings import Settings


def registration_of(
    settings: Settings, policy_set: PolicySet, paused: Collection[str] = ()
) -> tuple[dict[str, list[Object]], GatePlan]:
    """Raises LoadError."""
    is_registered = settings.registration and settings.clustered
    policies = tuple(policy for policy in policy_set.policies if is_registered and owner_of(policy.name) not in paused)
    # Mutating entries are called in order, which a pause must not change.
    is_kept = set(policies).__contains__
    kept = (
        replace(entry, bindings=tuple(one for one in entry.bindings if is_kept(one.policy)))
        for entry in policy_set.entries
    )
    active = replace(policy_set, policies=policies, entries=tuple(entry for entry in kept if entry.bindings))
    webhooks = policy_webhooks(active.entries, settings.installation, settings.excluded_namespaces)
    planned = plan_gates(active, enabled=settings.gates)
    gates = fitting(planned, webhooks)
    if dropped := len(planned.expressions) - len(gates.expressions):
        log.warning("%d of the entries go without their gates, which would make a configuration too large", dropped)
    return webhooks, gates
