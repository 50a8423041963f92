"""The entries and the gates that some policies call for, in one installation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from webhookd.installation.names import Installation, owner_of
from webhookd.kube.objects import Object
from webhookd.registration.entries import Entry
from webhookd.registration.fitting import fitting
from webhookd.registration.planning import GatePlan, plan_gates
from webhookd.registration.webhooks import policy_webhooks


class Placement(NamedTuple):
    """What a registration depends on, beside the policies."""

    installation: Installation
    excluded_namespaces: Sequence[str] = ()
    gates: bool = True


class Registration(NamedTuple):
    webhooks: Mapping[str, Sequence[Object]]  # by verb, without their gates
    gates: GatePlan


def register(entries: Sequence[Entry], placement: Placement, paused: Collection[str] = ()) -> Registration:
    """Raises LoadError."""
    # Mutating entries are called in order, which a pause must not change.
    narrowed = (
        replace(entry, bindings=tuple(one for one in entry.bindings if owner_of(one.policy.name) not in paused))
        for entry in entries
    )
    active = tuple(entry for entry in narrowed if entry.bindings)
    webhooks = policy_webhooks(active, placement.installation, placement.excluded_namespaces)
    return Registration(webhooks, fitting(plan_gates(active, enabled=placement.gates), webhooks))
