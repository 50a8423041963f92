"""Creating an ordinary Pod as a dry run, to find faults that the canary cannot show."""

from collections.abc import Sequence

from webhookd.admin.doctor.findings import Finding
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import ref
from webhookd.installation.names import Installation

_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "webhookd-doctor", "labels": {"app": "webhookd-doctor"}},
    "spec": {"containers": [{"name": "sample", "image": "registry.invalid/sample:1"}]},
}


async def sample_write(client: Client, installation: Installation, judged: Sequence[str]) -> list[Finding]:
    """A policy may well refuse it, and the user may lack the right. Neither is a fault."""
    if not judged:
        return []
    namespace = "default" if "default" in judged else judged[0]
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
