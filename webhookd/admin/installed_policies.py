"""The policies that an installation runs, read from its Pod template, for `check --cluster` with no sources."""

import re
from typing import NamedTuple

from webhookd.admin.locating import find_installation
from webhookd.admin.survey import survey_objects
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import stored_sets_of
from webhookd.errors import WebhookdError
from webhookd.field_paths import follow
from webhookd.installation.names import CONTAINER_NAME
from webhookd.installation.policy_sets import TENANT_RESOURCES, SetRules, StoredSets, stored_in
from webhookd.installation.stored_entries import policies_of
from webhookd.kube.objects import annotations_of


class Installed(NamedTuple):
    files: dict[str, str]
    image: str
    excluded: list[str]
    registered: set[str]  # the names of the policies in force
    sets: StoredSets
    set_rules: SetRules


async def installed_policies(client: Client, name: str | None) -> Installed:
    try:
        survey = await survey_objects(client, await find_installation(client, name, None))
    except ApiError as error:
        raise WebhookdError(f"the installation's policies cannot be read: {error}; name them with -p") from None
    installation = survey.installation
    deployment = next((found for found in survey.deployments if found["metadata"]["name"] == installation.name), None)
    if not deployment:
        problem = next(iter(survey.unread), f"there is no Deployment {installation.name} in {installation.namespace}")
        raise WebhookdError(f"the installation's policies cannot be read: {problem}; name them with -p")
    template = deployment["spec"]["template"]
    container = next(found for found in template["spec"]["containers"] if found["name"] == CONTAINER_NAME)
    volume: object = next((found for found in template["spec"].get("volumes") or () if found["name"] == "policies"), {})
    files = {
        item["path"]: annotations_of(template).get(key[1], "")
        for item in follow(volume, "downwardAPI.items")[1] or ()
        if (key := re.fullmatch(r"metadata\.annotations\['(.*)'\]", follow(item, "fieldRef.fieldPath")[1] or ""))
    }
    arguments = container.get("args") or ()
    if not (files or "--policy-sets" in arguments):
        raise WebhookdError(
            f"the policies of {installation.name} are in its image, {container['image']}; name them with -p"
        )
    flags = {flag.partition("=")[0]: flag.partition("=")[2] for flag in arguments}
    excluded = [installation.namespace, *flags.get("--excluded-namespaces", "").split(",")]
    try:
        stored = stored_in(await client.get(stored_sets_of(installation))) if "--policy-sets" in flags else None
    except ApiError as error:
        raise WebhookdError(f"the installation's policy sets cannot be read: {error}; name them with -p") from None
    resources = tuple(flags.get("--tenant-resources", TENANT_RESOURCES).split(",")) if "--tenants" in flags else None
    entries = installation.policy_entries(*survey.configurations.values())
    registered = {policy for entry in entries for policy in policies_of(entry)}
    return Installed(files, container["image"], excluded, registered, stored or StoredSets(), SetRules(resources))
