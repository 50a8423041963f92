"""Which entries get a gate, and which good writes therefore still need a replica."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from webhookd.installation.status import PARTIAL, POLICIES_SHOWN, UNLESS_MUTATED, UNUSUAL, ReplicaNeeds
from webhookd.kube.objects import GroupVersionResource
from webhookd.kube.resources import ANY, Resource
from webhookd.policy.options import MAX_MATCH_CONDITIONS, OWN_CONDITION_PREFIX
from webhookd.registration.entries import Binding, Entry, Guarded, Witness, WitnessMode
from webhookd.registration.exception_gates import why_not_in_gate
from webhookd.registration.native_plan import NATIVE_RESOURCES, NativePlan

GATE_CONDITION = f"{OWN_CONDITION_PREFIX}gate"


@dataclass(frozen=True)
class GatePlan:
    entries: tuple[Entry, ...] = ()
    expressions: Mapping[str, str] = field(default_factory=dict)  # by the entry's key
    ungated: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # why, by the key and the policy's name
    witnesses: Mapping[str, Witness] = field(default_factory=dict)  # written only if its key has an expression
    sizes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # of each policy's share in a gate
    guarded: Mapping[str, Guarded] = field(default_factory=dict)
    native: NativePlan | None = None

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
        needs = ReplicaNeeds(fingerprint, native=self.native.summary if self.native else "")
        # What a tenant's policy needs concerns one namespace, and this is about all of them.
        failing = (entry for entry in self.entries if entry.shared.failure_policy == "Fail" and not entry.tenant)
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
        needs.shares = {entry.key: masks for entry in self.entries if (masks := _shares_of(entry))}
        return needs

    def reason_of(self, entry: Entry, binding: Binding) -> str | None:
        """Say why its gate is not full there, if it is not. Return None if a backstop stands in for it."""
        if (guarded := self.guarded.get(entry.key)) is None:
            return self.ungated[entry.key].get(binding.policy.name, "")
        return guarded.reasons.get(binding.policy.name)

    def _reasons_in(self, entry: Entry) -> Iterator[tuple[Resource, str, str]]:
        """Yield a resource, a policy on it, and why that needs a replica there, if it does."""
        for binding in entry.bindings:
            if (reason := self.reason_of(entry, binding)) is None:
                continue
            policy = binding.policy
            if binding.rules == policy.match.unselected_rules:
                reason = reason or "it looks for protected objects inside what is deleted"
            for exemption in () if reason or binding.on_workloads else policy.match.exemptions:
                if why := why_not_in_gate(exemption, mutates=policy.mutates):
                    reason = f"{PARTIAL}an exception needs a replica, since {why}"
            for resource, _ in binding.rules:
                if binding.on_workloads and "." in resource.group:
                    yield resource, policy.name, reason or "the preview of a custom kind has no gate"
                elif entry.shared.verb == "mutate" and (not reason or reason.startswith(PARTIAL)):
                    yield resource, policy.name, self._what_a_mutator_needs(policy.name, resource, reason)
                elif binding.on_workloads or not resource.subresource or resource in policy.match.resources:
                    yield resource, policy.name, reason

    def _what_a_mutator_needs(self, name: str, resource: Resource, partial: str) -> str:
        native = self.native
        if native and native.covers(name) and (resource.group, resource.plural) in NATIVE_RESOURCES:
            return partial or UNUSUAL
        why = native.left_out.get(name, "") if native else ""
        return "; ".join(filter(None, [UNLESS_MUTATED, why, partial]))


def plan_gates(
    entries: Sequence[Entry],
    *,
    enabled: bool = True,
    witness: WitnessMode = "python",
    dropped: Mapping[str, Mapping[str, str]] | None = None,
) -> GatePlan:
    """`dropped` says, by an entry's whole key and a policy's name, why that policy must go without its gate there."""
    if not (enabled and entries):
        ungated: dict[str, dict[str, str]] = {entry.key: {} for entry in entries}
        return GatePlan(tuple(entries), {}, ungated).without(ungated, "gates are turned off")
    from webhookd.registration.entry_gates import GateMaker  # brings in CEL

    maker = GateMaker({binding.policy for entry in entries for binding in entry.bindings}, witness)
    gates = [gate for entry in entries for gate in maker.gates_of(entry, (dropped or {}).get(entry.whole_key, {}))]
    plan = GatePlan(
        tuple(gate.entry for gate in gates),
        {gate.entry.key: gate.expression for gate in gates if gate.expression},
        {gate.entry.key: gate.ungated for gate in gates},
        {gate.entry.key: gate.witness for gate in gates if gate.witness},
        {gate.entry.key: gate.sizes for gate in gates},
    )
    crowded = {entry.key for entry in plan.entries if len(entry.shared.match_conditions) >= MAX_MATCH_CONDITIONS}
    return plan.without(crowded, "its match conditions leave no room for a gate; join two of them with &&")


def _shares_of(entry: Entry) -> dict[str, str]:
    """For `pause`: which policies match each resource, as a bit mask. Empty if it fails open, or all match alike."""
    names, masks = sorted({binding.policy.name for binding in entry.bindings}), dict[str, int]()
    for binding in entry.bindings if entry.shared.failure_policy == "Fail" and names[1:] else ():
        for reading in (reading for resource, _ in binding.rules for reading in resource.readings):
            key = f"{reading.group}/{reading.rule_name}"
            masks[key] = masks.get(key, 0) | 1 << bisect_left(names, binding.policy.name)
    return {key: f"{mask:x}" for key, mask in masks.items()} if len({*masks.values()}) > 1 else {}
