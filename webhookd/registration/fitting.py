"""Adding gates and witnesses to the webhooks, and choosing the gates to drop if a configuration gets too large."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from webhookd.installation.stored_entries import GUARDED, POLICIES_PREFIX, key_of, marker_of, path_of
from webhookd.kube.objects import Object
from webhookd.registration.entries import Entry
from webhookd.registration.planning import GATE_CONDITION, GatePlan
from webhookd.registration.size import ETCD_LIMIT_BYTES, size_in_rotation

Webhooks = Mapping[str, Sequence[Object]]
TOO_LARGE = "its gate would make the configuration too large to compile, or for a CA rotation"
# For the annotation that says what needs a replica, and for others' entries.
_SPARE_BYTES = 128 * 1024
# The API server compiles every gate while it takes our write, and needs a second or two for this much.
_MAX_GATE_BYTES = 256 * 1024
_TENANTS_SHARE_BYTES = 16 * 1024


def with_gates(webhooks: Webhooks, plan: GatePlan) -> dict[str, list[Object]]:
    def gated(entry: Object, expression: str) -> Object:
        gate = {"name": GATE_CONDITION, "expression": expression}
        return entry | {"matchConditions": [*entry.get("matchConditions", ()), gate]}

    def written(entry: Object) -> Iterator[Object]:
        expression = plan.expressions.get(key := key_of(entry))
        # The witness comes first, so that a mutator does not run on its own output.
        if expression and (witness := plan.witnesses.get(key)):
            yield gated(_as_witness(entry, witness.path), witness.expression)
        if marker_of(entry) == GUARDED:
            yield from _failing_open(entry, plan.guarded[key].held)
        else:
            yield gated(entry, expression) if expression else entry

    return {verb: [one for entry in entries for one in written(entry)] for verb, entries in webhooks.items()}


def _failing_open(entry: Object, held: Collection[tuple[str, str, str]]) -> Iterator[Object]:
    """The entry still fails closed where one of its policies has no backstop. A `spare` entry then takes the rest."""

    def rules(*, are_held: bool) -> list[Object]:
        narrowed = (
            rule
            | {
                "operations": [
                    one
                    for one in rule["operations"]
                    if ((*rule["apiGroups"], *rule["resources"], one) in held) == are_held
                ]
            }
            for rule in entry["rules"]
        )
        return [rule for rule in narrowed if rule["operations"]]

    if held:
        yield entry | {"rules": rules(are_held=True)}
    if others := rules(are_held=False):
        name = entry["name"].replace(POLICIES_PREFIX, "spare-", 1) if held else entry["name"]
        yield entry | {"name": name, "rules": others, "failurePolicy": "Ignore"}


def _as_witness(entry: Object, path: str) -> Object:
    target = entry["clientConfig"]
    if "service" in target:
        target = {"service": target["service"] | {"path": path}}
    else:
        target = {"url": target["url"].removesuffix(path_of(entry)) + path}
    return entry | {
        "name": entry["name"].replace(POLICIES_PREFIX, "witness-", 1),
        "clientConfig": target,
        "failurePolicy": "Ignore",
    }


def gates_to_drop(plan: GatePlan, webhooks: Webhooks) -> Iterator[tuple[Entry, str]]:
    """Yield entries and policies' names until each configuration should fit in etcd during a rotation.

    Tenants' gates go before the platform's, and within each group those of `Ignore` entries go first. Of the
    platform's, the largest go next. Of the tenants', next go those of tenants over their share and then the newest,
    so that one tenant's edit costs no other a gate.
    """
    entries = {entry.key: entry for entry in plan.entries}
    for verb, gated in with_gates(webhooks, plan).items():
        whole = size_in_rotation(gated)
        excess = max(
            whole + _SPARE_BYTES - ETCD_LIMIT_BYTES, whole - size_in_rotation(webhooks[verb]) - _MAX_GATE_BYTES
        )
        keys, by_tenant = [key for key in map(key_of, webhooks[verb]) if key in plan.expressions], Counter[str]()
        for key in keys:
            by_tenant[entries[key].tenant] += plan.written_length(key)
        shares: list[tuple[tuple[int, ...], float, str, str]] = []
        for key in keys:
            scale = plan.written_length(key) / (sum(plan.sizes[key].values()) or 1)
            is_needed = entries[key].shared.failure_policy == "Fail"
            rank = (1, is_needed, 0, 0)
            if tenant := entries[key].tenant:
                rank = (0, is_needed, by_tenant[tenant] <= _TENANTS_SHARE_BYTES, -entries[key].revision)
            shares += ((rank, -max(own * scale, 1), name, key) for name, own in plan.sizes[key].items())
        for _, saved, name, key in sorted(shares):
            if excess > 0:
                excess += int(saved)
                yield entries[key], name
