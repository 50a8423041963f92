"""Finding the installation that a command is meant for."""

from webhookd.admin.survey import or_default
from webhookd.cluster.client import Client
from webhookd.cluster.references import configurations_of, ref
from webhookd.errors import WebhookdError
from webhookd.installation.names import CANARY_PATH, INSTALLATION_LABEL, NAMESPACE_LABEL, Installation
from webhookd.kube.objects import labels_of

_DEFAULT = Installation()


async def find_installation(client: Client, name: str | None, namespace: str | None) -> Installation:
    """Take the namespace from the webhook configuration, else from a Deployment, else from the kubeconfig."""
    name = name or await _choose_name(client, namespace)
    found = await client.get(configurations_of(Installation(name))["validate"]) or {}
    url = None
    for entry in found.get("webhooks") or ():
        if entry["name"] == Installation(name).canary_entry:
            url = entry["clientConfig"].get("url", "").removesuffix(CANARY_PATH) or None
    namespace = namespace or labels_of(found).get(NAMESPACE_LABEL) or (await _deployed(client)).get(name)
    return Installation(name, namespace or client.login.namespace or "default", url)


async def _choose_name(client: Client, namespace: str | None) -> str:
    configuration = configurations_of(_DEFAULT)["validate"]
    # Asked for by name first, since a user may have the right to read this one and no right to list.
    found = await or_default(client.get(configuration), None, [])
    if found and (namespace is None or labels_of(found).get(NAMESPACE_LABEL, namespace) == namespace):
        return _DEFAULT.name
    listed = await or_default(
        client.list_all(configuration._replace(name=""), {"labelSelector": NAMESPACE_LABEL}), [], []
    )
    everywhere = await _deployed(client)
    everywhere.update(
        {item["metadata"]["name"]: labels_of(item)[NAMESPACE_LABEL] for item in [*listed, *filter(None, [found])]}
    )
    names = [name for name, home in everywhere.items() if namespace in (None, home)]
    if _DEFAULT.name in names or not everywhere:
        return _DEFAULT.name
    if len(names) == 1:
        return names[0]
    problem = "there are several installations" if names else f"there is no installation in the namespace {namespace}"
    choices = ", ".join(f"{name} (in {home})" for name, home in sorted(everywhere.items()))
    raise WebhookdError(f"{problem}; choose one with --name: {choices}")


async def _deployed(client: Client) -> dict[str, str]:
    """Return the namespace of each installation that has a Deployment. With webhooks off, it has nothing else."""
    deployments = await or_default(client.list_all(ref("Deployment"), {"labelSelector": INSTALLATION_LABEL}), [], [])
    return {
        labels_of(deployment)[INSTALLATION_LABEL]: deployment["metadata"]["namespace"] for deployment in deployments
    }
