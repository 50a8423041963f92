"""Which entries get a gate, and which good writes therefore still need a replica."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from webhookd.installation.status import PARTIAL, POLICIES_SHOWN, ReplicaNeeds
from webhookd.kube.objects import GroupVersionResource
from webhookd.kube.resources import ANY, Resource
from webhookd.policy.options import MAX_MATCH_CONDITIONS, OWN_CONDITION_PREFIX
from webhookd.registration.entries import Entry, Witness, WitnessMode

GATE_CONDITION = f"{OWN_CONDITION_PREFIX}gate"


@dataclass(frozen=True)
class GatePlan:
    entries: tuple[Entry, ...] = ()
    expressions: Mapping[str, str] = field(default_factory=dict)  # by the entry's key
    ungated: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # why, by the key and the policy's name
    witnesses: Mapping[str, Witness] = field(default_factory=dict)  # one counts only while its gate is there
    sizes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # of each policy's share in a gate

    def written_length(self, key: str) -> int:
        """A witness repeats its gate."""
        return len(self.expressions[key]) * (2 if key in self.witnesses else 1)

    def without(self, keys: Collection[str], reason: str) -> "GatePlan":
        dropped = {
            entry.key: {binding.policy.name: reason for binding in entry.bindings}
            | {name: why for name, why in self.ungated[entry.key].items() if not why.startswith(PARTIAL)}
            for entry in self.entries
            if entry.key in keys
        }
        kept = {key: expression for key, expression in self.expressions.items() if key not in keys}
        return replace(self, expressions=kept, ungated={**self.ungated, **dropped})

    def needs(self, fingerprint: str = "") -> ReplicaNeeds:
        needs = ReplicaNeeds(fingerprint)
        failing = (entry for entry in self.entries if entry.shared.failure_policy == "Fail")
        found: dict[Resource, dict[str, str]] = {}
        for resource, policy, reason in (reason for entry in failing for reason in self._reasons_in(entry)):
            found.setdefault(resource, {}).update({policy: reason} if reason else {})
        wildcards = [resource for resource in found if resource.plural == ANY]
        for resource, own in found.items():
            asked = GroupVersionResource(resource.group, resource.version, resource.plural)
            reasons = dict(own)
            for wildcard in wildcards:
                if wildcard.matches(asked, resource.subresource, namespaced=resource.namespaced is not False):
                    reasons.update(islice(found[wildcard].items(), POLICIES_SHOWN))
            policies = needs.resources[str(resource)] = [
                *dict.fromkeys([*needs.resources.get(str(resource), ()), *reasons])
            ][:POLICIES_SHOWN]
            needs.reasons.update({policy: reasons[policy] for policy in policies if policy in reasons})
        return needs

    def _reasons_in(self, entry: Entry) -> Iterator[tuple[Resource, str, str]]:
        """Yield a resource, a policy on it, and why that needs a replica there, if it does."""
        for binding in entry.bindings:
            policy, reason = binding.policy, self.ungated[entry.key].get(binding.policy.name, "")
            if binding.rules == policy.match.unselected_rules:
                reason = reason or "it looks for protected objects inside what is deleted"
            for resource, _ in binding.rules:
                if binding.on_workloads and "." in resource.group:
                    yield resource, policy.name, reason or "the preview of a custom kind has no gate"
                elif binding.on_workloads or not resource.subresource or resource in policy.match.resources:
                    yield resource, policy.name, reason


def plan_gates(
    entries: Sequence[Entry],
    *,
    enabled: bool = True,
    witness: WitnessMode = "python",
    dropped: Mapping[str, Mapping[str, str]] | None = None,
) -> GatePlan:
    """`dropped` says, by an entry's hash and a policy's name, why that policy must go without its gate there."""
    if not (enabled and entries):
        ungated: dict[str, dict[str, str]] = {entry.key: {} for entry in entries}
        return GatePlan(tuple(entries), {}, ungated).without(ungated, "gates are turned off")
    from webhookd.registration.entry_gates import GateMaker  # brings in CEL

    maker = GateMaker({binding.policy for entry in entries for binding in entry.bindings}, witness)
    gates = [gate for entry in entries for gate in maker.gates_of(entry, (dropped or {}).get(entry.shared.hash, {}))]
    plan = GatePlan(
        tuple(gate.entry for gate in gates),
        {gate.entry.key: gate.expression for gate in gates if gate.expression},
        {gate.entry.key: gate.ungated for gate in gates},
        {gate.entry.key: gate.witness for gate in gates if gate.witness},
        {gate.entry.key: gate.sizes for gate in gates},
    )
    crowded = {entry.key for entry in plan.entries if len(entry.shared.match_conditions) >= MAX_MATCH_CONDITIONS}
    return plan.without(crowded, "its match conditions leave no room for a gate; join two of them with &&")
