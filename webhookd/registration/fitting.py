"""Putting gates on the entries, and doing without those that do not fit."""

from collections.abc import Mapping, Sequence

from webhookd.installation.stored_entries import hash_of
from webhookd.kube.objects import Object
from webhookd.registration.planning import GATE_CONDITION, GatePlan, stored_size
from webhookd.registration.size import ETCD_LIMIT_BYTES, size_in_rotation

Webhooks = Mapping[str, Sequence[Object]]
TOO_LARGE = "its gate would make the configuration too large to compile, or for a CA rotation"
# For the annotation that says what needs a replica, and for others' entries.
_SPARE_BYTES = 128 * 1024
# The API server compiles every gate while it takes our write, and needs a second or two for this much.
_MAX_GATE_BYTES = 256 * 1024


def with_gates(webhooks: Webhooks, plan: GatePlan) -> dict[str, list[Object]]:
    def gated(entry: Object) -> Object:
        if not (expression := plan.expressions.get(hash_of(entry))):
            return entry
        gate = {"name": GATE_CONDITION, "expression": expression}
        return entry | {"matchConditions": [*entry.get("matchConditions", ()), gate]}

    return {verb: list(map(gated, entries)) for verb, entries in webhooks.items()}


def fitting(plan: GatePlan, webhooks: Webhooks) -> GatePlan:
    """Drop gates until each configuration fits in etcd during a rotation: those of `Ignore` entries first."""
    dropped = set()
    for entries in webhooks.values():
        room = min(ETCD_LIMIT_BYTES - _SPARE_BYTES - size_in_rotation(entries), _MAX_GATE_BYTES)
        gated = [entry for entry in entries if hash_of(entry) in plan.expressions]
        sizes = {hash_of(entry): stored_size(plan.expressions[hash_of(entry)]) for entry in gated}
        for entry in sorted(gated, key=lambda entry: (entry["failurePolicy"], sizes[hash_of(entry)], entry["name"])):
            if (room := room - sizes[hash_of(entry)]) < 0:
                dropped.add(hash_of(entry))
    return plan.without(dropped, TOO_LARGE)
