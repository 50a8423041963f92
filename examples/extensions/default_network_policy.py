"""Keeps a NetworkPolicy in each namespace that has the label isolated=true. It needs these values:

rbac:
  extraRules:
    - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
"""

from kubernetes_asyncio.client import ApiClient, ApiException, CoreV1Api, NetworkingV1Api
from kubernetes_asyncio.watch import Watch

from webhookd import leader_task

ONLY_FROM_INSIDE = {
    "metadata": {"name": "default"},
    "spec": {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]},
}


@leader_task
async def default_network_policy(client: ApiClient):
    # Each new watch starts with every namespace, which also brings back a policy that someone has deleted.
    while True:
        namespaces = Watch().stream(
            CoreV1Api(client).list_namespace, label_selector="isolated=true", resource_version="0", timeout_seconds=300
        )
        async with namespaces:
            async for event in namespaces:
                if event["type"] != "DELETED" and event["object"].status.phase == "Active":
                    await create_in(client, event["object"].metadata.name)


async def create_in(client: ApiClient, namespace: str):
    try:
        await NetworkingV1Api(client).create_namespaced_network_policy(namespace, ONLY_FROM_INSIDE, _request_timeout=10)
    except ApiException as error:
        if error.status not in (404, 409):  # the namespace has gone, or has one already
            raise
