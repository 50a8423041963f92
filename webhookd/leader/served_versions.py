"""Fitting the entries' rules to the API versions that the cluster serves.

A rule for a version that the cluster lacks matches nothing, and so would let every write in.
"""

from collections.abc import Mapping, Sequence

from webhookd.cluster.client import Client
from webhookd.cluster.discovery import served_in
from webhookd.kube.builtin_resources import BY_PLURAL
from webhookd.kube.objects import Object
from webhookd.kube.resources import ANY


async def with_served_versions(client: Client, webhooks: Mapping[str, Sequence[Object]]) -> dict[str, list[Object]]:
    """Where a built-in's usual version is newer than the cluster, match whichever version it has."""
    served: dict[str, set[str]] = {}

    async def adapt(rule: Object) -> Object:
        group, plural = rule["apiGroups"][0], rule["resources"][0].partition("/")[0]
        known = BY_PLURAL.get((group, plural))
        if not known or known.always_served or known.version == ANY or rule["apiVersions"] != [known.version]:
            return rule
        if group not in served:
            served[group] = {found.ref.plural for found in await served_in(client, group, known.version)}
        return rule if plural in served[group] else rule | {"apiVersions": [ANY]}

    return {
        verb: [entry | {"rules": [await adapt(rule) for rule in entry["rules"]]} for entry in entries]
        for verb, entries in webhooks.items()
    }
