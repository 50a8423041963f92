"""A leader task. The chart grants what it needs with rbac.extraRules."""

import asyncio
import logging

from kubernetes_asyncio.client import ApiClient, CoreV1Api

from webhookd import leader_task


@leader_task
async def count_namespaces(client: ApiClient):
    while True:
        namespaces = await CoreV1Api(client).list_namespace(_request_timeout=10)
        logging.info("the cluster has %d namespaces", len(namespaces.items))
        await asyncio.sleep(3600)
