"""`register`, the way into this package: from entries to the webhooks and the gates of one installation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from webhookd.installation.names import Installation, owner_of
from webhookd.installation.policy_sets import SetRules
from webhookd.kube.objects import Object
from webhookd.registration.entries import Entry, Guarded, WitnessMode
from webhookd.registration.fitting import TOO_LARGE, gates_to_drop
from webhookd.registration.planning import GatePlan, plan_gates
from webhookd.registration.webhooks import policy_webhooks

# For commands that do not know the installation. No namespace counts as its own.
ANYWHERE = Installation(namespace="")


class Placement(NamedTuple):
    """What a registration depends on, beside the policies."""

    installation: Installation
    excluded_namespaces: Sequence[str] = ()
    gates: bool = True
    witness: WitnessMode = "python"
    mutators: bool = False  # reinvoking mutators get a backstop
    native: bool = False  # which implies `mutators`
    sets: SetRules | None = None  # None if policies come from files alone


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
    guarded: dict[str, Guarded] = {}
    native = None
    if placement.gates and (placement.mutators or placement.native):
        from webhookd.registration.backstops import with_backstops  # both bring in CEL
        from webhookd.registration.native import plan_native

        native = plan_native(active) if placement.native else None
        active, guarded = with_backstops(active)
    dropped: dict[str, dict[str, str]] = {}
    while True:
        plan = plan_gates(active, enabled=placement.gates, witness=placement.witness, dropped=dropped)
        plan = replace(plan, guarded=guarded, native=native)
        webhooks = policy_webhooks(
            plan.entries, placement.installation, placement.excluded_namespaces, has_sets=bool(placement.sets)
        )
        if not (too_large := list(gates_to_drop(plan, webhooks))):
            return Registration(webhooks, plan)
        for entry, name in too_large:
            dropped.setdefault(entry.whole_key, {})[name] = TOO_LARGE
