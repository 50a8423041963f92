"""Deletes each ConfigMap in the namespace scratch once it is as old as its label keep-seconds says. It needs:

rbac:
  extraRules:
    - {apiGroups: [""], resources: [configmaps], verbs: [watch, delete]}

Those rules hold in every namespace. For this one alone, give the ServiceAccount a Role there instead.
"""

import asyncio
import time

from kubernetes_asyncio.client import ApiClient, ApiException, CoreV1Api
from kubernetes_asyncio.watch import Watch

from webhookd import leader_task

NAMESPACE, LABEL = "scratch", "keep-seconds"


@leader_task
async def delete_by_age(client: ApiClient):
    api = CoreV1Api(client)
    while True:
        waiting: dict[str, asyncio.Task] = {}  # by name
        changes = Watch().stream(
            api.list_namespaced_config_map, NAMESPACE, label_selector=LABEL, resource_version="0", timeout_seconds=300
        )
        async with changes, asyncio.TaskGroup() as timers:
            async for event in changes:
                metadata = event["object"].metadata
                if earlier := waiting.pop(metadata.name, None):
                    earlier.cancel()
                if event["type"] != "DELETED" and metadata.labels[LABEL].isdecimal():
                    waiting[metadata.name] = timers.create_task(delete_when_old(api, metadata))
            for timer in waiting.values():
                timer.cancel()  # the next watch starts with every object again


async def delete_when_old(api: CoreV1Api, metadata):
    await asyncio.sleep(metadata.creation_timestamp.timestamp() + int(metadata.labels[LABEL]) - time.time())
    # If someone has just changed or replaced it, the watch brings the new one.
    unchanged = {"preconditions": {"resourceVersion": metadata.resource_version}}
    try:
        await api.delete_namespaced_config_map(metadata.name, NAMESPACE, body=unchanged, _request_timeout=10)
    except ApiException as error:
        if error.status not in (404, 409):
            raise
