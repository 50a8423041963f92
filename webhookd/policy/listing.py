"""What was loaded, as a table for people."""

from webhookd.policy.policy_set import PolicySet
from webhookd.tables import table


def policy_table(policy_set: PolicySet) -> str:
    rows = [
        [each.name, each.verb, each.options.mode, ",".join(map(str, each.resources)), each.summary]
        for each in policy_set.policies
    ]
    others = [
        *(each.summary for each in policy_set.exemptions),
        *(f"cache of {each._resource}" for each in policy_set.caches),
        *(f"{each.probe} check {each.name}" for each in policy_set.checks),
        *(f"leader task {each.name}" for each in policy_set.leader_tasks),
        *(f"conversion of {each.name}" for each in policy_set.conversions),
    ]
    listing = table(["POLICY", "TYPE", "MODE", "RESOURCES", "SUMMARY"], rows) if rows else "No policies."
    return f"{listing}\n\n{table(['ALSO LOADED'], [[line] for line in others])}" if others else listing
