"""Asking the API server which resources it serves."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import GROUPS, Ref
from webhookd.kube.objects import GroupVersionResource
from webhookd.kube.resources import ANY, Resource


class Served(NamedTuple):
    ref: Ref
    kind: str
    namespaced: bool

    @property
    def resource(self) -> GroupVersionResource:
        return GroupVersionResource(*self.ref[:3])


async def served_in(client: Client, group: str, version: str = ANY) -> list[Served]:
    """The resources of a group that can be listed, each in its preferred version."""
    versions = [version]
    if version == ANY:
        found = await client.get(Ref(group, "", "")) if group else {"versions": [{"version": "v1"}]}
        versions = [listed["version"] for listed in (found or {}).get("versions") or ()]
    served: dict[str, Served] = {}
    for served_version in versions:
        for resource in (await client.get(Ref(group, served_version, "")) or {}).get("resources") or ():
            if "list" in (resource.get("verbs") or ()) and "/" not in resource["name"]:
                served.setdefault(
                    resource["name"],
                    Served(Ref(group, served_version, resource["name"]), resource["kind"], resource["namespaced"]),
                )
    return list(served.values())


async def group_names(client: Client) -> list[str]:
    return ["", *(group["name"] for group in (await client.request("GET", GROUPS))["groups"])]


async def locate(client: Client, resource: Resource) -> Served:
    any_version = [replace(resource, version=ANY)] if resource.may_lack_version else []
    for reading in (*resource.readings, *any_version):
        for served in await served_in(client, reading.group, reading.version):
            if served.ref.plural == resource.plural:
                return served
    raise ApiError(404, f"the cluster does not serve {resource}; install its CRD, or correct the name")


async def expand(client: Client, resource: Resource, unread_groups: list[str]) -> list[Served]:
    """Return all that the cluster serves of a name or a wildcard. A group that does not answer is added to the list."""

    async def served_by(group: str, version: str) -> list[Served]:
        try:
            return await served_in(client, group, version)
        except ApiError:
            unread_groups.append(f"*.{group}")
            return []

    version = ANY if resource.may_lack_version else resource.version
    groups = {reading.group: version if reading is resource else ANY for reading in resource.readings}
    groups = dict.fromkeys(await group_names(client), version) if ANY in groups else groups
    return [
        served
        for found in await asyncio.gather(*map(served_by, groups, groups.values()))
        for served in found
        if resource.matches(served.resource, "", namespaced=served.namespaced)
    ]
