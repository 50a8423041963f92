"""What `webhookd policies` prints."""

import json
from collections.abc import Iterator

import msgspec

from webhookd.engine.policy_set import PolicySet
from webhookd.installation.status import PARTIAL, UNLESS_MUTATED, UNUSUAL
from webhookd.loading.file_format import BUILT_IN_POLICIES
from webhookd.loading.listing import policy_table
from webhookd.logs import printable
from webhookd.registration.explaining import GateReport, explain_gates
from webhookd.registration.registering import Placement, register
from webhookd.tables import table


class Overview:
    def __init__(self, policy_set: PolicySet | None, placement: Placement, *, with_library: bool) -> None:
        self._policy_set = policy_set
        plan = register(policy_set.entries if policy_set else (), placement).gates
        self._gates, self._needs = explain_gates(plan), plan.needs()
        self._library = [
            {"use": use, "with": list(built_in.parameters), "summary": built_in.description.partition("\n")[0]}
            for use, built_in in BUILT_IN_POLICIES.items()
            if with_library
        ]

    def as_json(self) -> str:
        policies = [
            {
                "name": policy.name,
                "type": policy.verb,
                "mode": policy.options.mode,
                "resources": list(map(str, policy.match.resources)),
                "origin": policy.origin,
                "summary": policy.summary,
                "gate": _as_object(self._gates[policy.name]),
            }
            for policy in (self._policy_set.policies if self._policy_set else ())
        ]
        needs = {"resources": self._needs.resources, "reasons": self._needs.reasons}
        return json.dumps({"policies": policies, "needsReplica": needs, "library": self._library}, indent=2)

    def as_text(self, *, with_cel: bool) -> str:
        parts = []
        if self._policy_set:
            parts.append(policy_table(self._policy_set, {name: gate.extent for name, gate in self._gates.items()}))
        if remarks := "\n".join(map(printable, self._remarks(with_cel=with_cel))):
            parts.append(remarks)
        if needs := self._needs.rows(with_reasons=False):
            parts.append(table([key.upper() for key in needs[0]], [list(row.values()) for row in needs]))
        if self._library:
            rows = [[str(one["use"]), ", ".join(one["with"]), str(one["summary"])] for one in self._library]
            parts.append(table(["LIBRARY (USE)", "WITH", "SUMMARY"], rows))
        return "\n\n".join(parts)

    def _remarks(self, *, with_cel: bool) -> Iterator[str]:
        for name, gate in self._gates.items():
            lines = list(map(str, gate.stops))
            if (reason := self._needs.reasons.get(name, "")).startswith((UNLESS_MUTATED, UNUSUAL)):
                lines.append(f"with no replica: {reason.partition(f'; {PARTIAL}')[0]}")
            lines += (f"an exception needs a replica: {why}" for why in gate.exceptions_needing_a_replica)
            if with_cel and gate.spares and gate.limits:
                sizes = "lists of up to {items} items, {innerItems} in a loop, and text of {characters} characters"
                lines += [f"it is skipped, for {sizes.format(**gate.limits)}, if:", *gate.spares.splitlines()]
            yield from (f"{name}:", *(f"  {line}" for line in lines)) if lines else ()


def _as_object(gate: GateReport) -> dict[str, object]:
    """msgspec would write each stop as a list."""
    return {**msgspec.to_builtins(gate), "stops": [stop._asdict() for stop in gate.stops]}
