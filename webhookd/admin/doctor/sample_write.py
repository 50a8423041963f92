"""Creating an ordinary Pod as a dry run, to find faults that the canary cannot show."""

from collections.abc import Sequence

from webhookd.admin.doctor.findings import Finding
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import ref
from webhookd.installation.names import Installation
from webhookd.kube.objects import Object, labels_of
from webhookd.kube.selectors import matches_label_selector

_MOST_SAMPLES = 5
_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "webhookd-doctor", "labels": {"app": "webhookd-doctor"}},
    "spec": {"containers": [{"name": "sample", "image": "registry.invalid/sample:1"}]},
}


def namespaces_to_sample(judged: Sequence[Object], configurations: Sequence[Object]) -> list[str]:
    """Return one namespace for each combination of webhooks, ours or not, that select any."""
    selectors = [entry["namespaceSelector"] for found in configurations for entry in found.get("webhooks") or ()]
    by_selection: dict[tuple[bool, ...], str] = {}
    for namespace in sorted(judged, key=lambda one: one["metadata"]["name"] != "default"):
        selection = tuple(matches_label_selector(selector, labels_of(namespace)) for selector in selectors)
        if not namespace["metadata"].get("deletionTimestamp"):
            by_selection.setdefault(selection, namespace["metadata"]["name"])
    return list(by_selection.values())[:_MOST_SAMPLES]


async def sample_write(client: Client, installation: Installation, namespace: str) -> list[Finding]:
    """A policy may well refuse it, and the user may lack the right. Neither is a fault."""
    try:
        await client.request("POST", ref("Pod", "", namespace), body=_POD, query={"dryRun": "All"})
    except ApiError as error:
        if error.webhook_failure:
            return [
                Finding(
                    f"a Pod in {namespace} fails on a webhook that cannot be called: {error}",
                    "correct or delete the configuration that holds it; `webhookd doctor --all` inspects each",
                )
            ]
        if error.status == 500 and error.is_denial and installation.entry_name("") in str(error):
            fix = "`webhookd pause` that policy stops it now; then correct it, or roll back"
            return [Finding(f"a policy cannot judge a plain Pod in {namespace}: {error}", fix)]
        if error.status == 422 and not error.is_denial:
            return [
                Finding(
                    f"a mutator makes a valid Pod in {namespace} invalid: {error}",
                    "`webhookd check --diff` shows what ours change; `webhookd pause` the one that sets that field",
                )
            ]
    return []
