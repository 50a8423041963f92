"""`webhookd report --scan`: asking the leader for an audit now, and waiting for it."""

import asyncio
import secrets
import sys
from collections.abc import Sequence
from time import monotonic

from webhookd.admin.pausing import not_installed, update
from webhookd.admin.survey import survey_all
from webhookd.cluster.client import Client
from webhookd.cluster.references import configurations_of
from webhookd.errors import WebhookdError
from webhookd.installation.annotations import SCAN
from webhookd.installation.names import Installation
from webhookd.kube.objects import annotations_of
from webhookd.logs import printable

# A new leader takes over within this time.
_PATIENCE_SECONDS = 20


async def scan_now(client: Client, installation: Installation, replica_urls: Sequence[str]) -> None:
    """Raises WebhookdError."""
    target, tokens = configurations_of(installation)["validate"], {token := secrets.token_hex(8)}
    if not await client.get(target):
        raise not_installed(installation)
    await update(client, target, lambda _: {"metadata": {"annotations": {SCAN: token}}})
    heard_at, shown = monotonic(), ""
    while True:
        survey = await survey_all(client, installation, replica_urls)
        tokens.add(annotations_of(survey.configurations["validate"]).get(SCAN, token))  # a later request covers ours
        leader = next((one.status for one in survey.replicas if one.status and one.status.leader), None)
        if leader and leader.audit and leader.ready:
            heard_at, (done, total) = monotonic(), leader.audit.progress
            if leader.audit.answered in tokens:
                for problem in leader.audit.problems:
                    print(f"\rnote: {printable(str(problem))}", file=sys.stderr)
                print(f"\rscanned {max(total - 1, 0)} namespaces, and what is in none", file=sys.stderr)
                return
            if shown != (shown := f"\rscanning: {done} of {total}") and sys.stderr.isatty():
                print(shown, end="", file=sys.stderr, flush=True)
        elif monotonic() - heard_at > (_PATIENCE_SECONDS if not leader or leader.audit else 3):
            fix = (
                "set audit.enabled=true" if leader and not leader.audit else "see `webhookd doctor`, or give --replica"
            )
            raise WebhookdError(f"the audit is off, or no leader is ready; {fix}")
        await asyncio.sleep(0.5)
