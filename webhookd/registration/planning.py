"""Which entries get a gate, and which good writes therefore still need a replica."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from webhookd.installation.status import ReplicaNeeds
from webhookd.kube.objects import GroupVersionResource
from webhookd.kube.resources import ANY, Resource
from webhookd.policy.options import MAX_MATCH_CONDITIONS, OWN_CONDITION_PREFIX
from webhookd.registration.entries import Entry

GATE_CONDITION = f"{OWN_CONDITION_PREFIX}gate"
_POLICIES_SHOWN = 10


@dataclass(frozen=True)
class GatePlan:
    entries: tuple[Entry, ...] = ()
    expressions: Mapping[str, str] = field(default_factory=dict)  # by the entry's hash
    ungated: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # why, by the hash and the policy's name

    def without(self, hashes: Collection[str], reason: str) -> "GatePlan":
        dropped = {
            entry.shared.hash: {binding.policy.name: reason for binding in entry.bindings}
            | {**self.ungated[entry.shared.hash]}
            for entry in self.entries
            if entry.shared.hash in hashes
        }
        kept = {key: expression for key, expression in self.expressions.items() if key not in hashes}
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
                    reasons.update(islice(found[wildcard].items(), _POLICIES_SHOWN))
            policies = needs.resources[str(resource)] = [
                *dict.fromkeys([*needs.resources.get(str(resource), ()), *reasons])
            ][:_POLICIES_SHOWN]
            needs.reasons.update({policy: reasons[policy] for policy in policies if policy in reasons})
        return needs

    def ungated_but_harmless(self) -> dict[str, str]:
        """Return why each `Ignore` policy has no gate. In an outage these delay writes, but fail none."""
        ignored = (entry for entry in self.entries if entry.shared.failure_policy == "Ignore")
        direct = (entry for entry in ignored if not entry.bindings[0].on_workloads)
        return {policy: reason for entry in direct for _, policy, reason in self._reasons_in(entry) if reason}

    def _reasons_in(self, entry: Entry) -> Iterator[tuple[Resource, str, str]]:
        """Yield a resource, a policy on it, and why that needs a replica there, if it does."""
        for binding in entry.bindings:
            policy, reason = binding.policy, self.ungated[entry.shared.hash].get(binding.policy.name, "")
            if binding.rules == policy.match.unselected_rules:
                reason = reason or "it looks for protected objects inside what is deleted"
            for resource, _ in binding.rules:
                if binding.on_workloads and "." in resource.group:
                    yield resource, policy.name, reason or "the preview of a custom kind has no gate"
                elif binding.on_workloads or not resource.subresource or resource in policy.match.resources:
                    yield resource, policy.name, reason


def plan_gates(entries: tuple[Entry, ...], *, enabled: bool = True) -> GatePlan:
    every_hash = {entry.shared.hash for entry in entries}
    if not (enabled and entries):
        return GatePlan(entries, {}, {key: {} for key in every_hash}).without(every_hash, "gates are turned off")
    from webhookd.registration.entry_gates import PodMutators, gate_of  # brings in CEL

    mutators = PodMutators({binding.policy for entry in entries for binding in entry.bindings})
    gates = {entry.shared.hash: gate_of(entry, mutators) for entry in entries}
    expressions = {key: gate.expression for key, gate in gates.items() if gate.expression}
    plan = GatePlan(entries, expressions, {key: gate.ungated for key, gate in gates.items()})
    crowded = {entry.shared.hash for entry in entries if len(entry.shared.match_conditions) >= MAX_MATCH_CONDITIONS}
    return plan.without(crowded, "its match conditions leave no room for a gate; join two of them with &&")


def stored_size(expression: str) -> int:
    return len(json.dumps({"name": GATE_CONDITION, "expression": expression}))
