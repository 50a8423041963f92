"""The table of loaded policies that `policies` and `serve` print."""

from collections.abc import Mapping

from webhookd.engine.policy_set import PolicySet
from webhookd.tables import table


def policy_table(policy_set: PolicySet, gates: Mapping[str, str] | None = None) -> str:
    """`gates` says how far each policy's gate goes."""
    rows = [
        [
            policy.name,
            policy.verb,
            policy.options.mode,
            ",".join(map(str, policy.match.resources)),
            *([gates[policy.name]] if gates else []),
            policy.summary,
        ]
        for policy in policy_set.policies
    ]
    others = [
        *(exemption.summary for exemption in policy_set.exemptions),
        *(f"cache of {cache._resource}" for cache in policy_set.caches),
        *(f"{check.probe} check {check.name}" for check in policy_set.checks),
        *(f"leader task {task.name}" for task in policy_set.leader_tasks),
        *(f"conversion of {conversion.name}" for conversion in policy_set.conversions),
    ]
    listing = (
        table(["POLICY", "TYPE", "MODE", "RESOURCES", *["GATE"] * bool(gates), "SUMMARY"], rows)
        if rows
        else "No policies."
    )
    return f"{listing}\n\n{table(['ALSO LOADED'], [[line] for line in others])}" if others else listing
