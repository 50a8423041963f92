"""What was loaded, as a table for people."""

from webhookd.policy.policy_set import Catalog
from webhookd.tables import table


def policy_table(catalog: Catalog) -> str:
    rows = [
        [each.name, each.verb, each.options.mode, ",".join(map(str, each.resources)), each.summary]
        for each in catalog.policies
    ]
    others = [
        *(each.summary for each in catalog.exemptions),
        *(f"cache of {each._resource}" for each in catalog.caches),
        *(f"{each.probe} check {each.name}" for each in catalog.checks),
        *(f"leader task {each.name}" for each in catalog.leader_tasks),
        *(f"conversion of {each.name}" for each in catalog.conversions),
    ]
    listing = table(["POLICY", "TYPE", "MODE", "RESOURCES", "SUMMARY"], rows) if rows else "No policies."
    return f"{listing}\n\n{table(['ALSO LOADED'], [[line] for line in others])}" if others else listing
