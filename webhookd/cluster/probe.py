"""Testing that the API server can call a replica, with a dry run that only the canary entries match."""

import re
import secrets
from typing import Literal

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import lease_of
from webhookd.errors import WebhookdError
from webhookd.installation.canary import CANARY, CANARY_TIMEOUT_SECONDS, CanaryReply
from webhookd.installation.names import Installation

# How far the API server's call got.
Stage = Literal["", "dropped", "refused", "untrusted", "closed"]
_SIGNS: dict[str, Stage] = {
    "x509": "untrusted",
    **dict.fromkeys(("connection refused", "no such host"), "refused"),
    **dict.fromkeys(("deadline exceeded", "timeout", "no route to host"), "dropped"),
    **dict.fromkeys(("eof", "connection reset", "broken pipe", "remote error: tls"), "closed"),
}
_URL = re.compile(r'"https://\S*"')  # its query holds the word "timeout"
_CALLERS_PORT = re.compile(r"\S+:\d+->")


class ProbeFailed(WebhookdError):
    def __init__(self, message: str, *, not_allowed: bool = False, stage: Stage = "") -> None:
        super().__init__(message)
        self.not_allowed = not_allowed  # we may not send the probe, which says nothing about the replicas
        self.stage = stage
        self.only_if_large = False


async def probe(
    client: Client, installation: Installation, labels: dict[str, str] | None = None, padding: int = 0
) -> list[CanaryReply]:
    """A 200 proves nothing, since it also comes back with no entry. Only the nonce does."""
    nonce = secrets.token_hex(8)
    annotations = {CANARY: nonce} | ({f"{CANARY}-padding": "x" * padding} if padding else {})
    patch = {"metadata": {"labels": labels or {CANARY: installation.name}, "annotations": annotations}}
    try:
        warnings = await client.warnings_of_dry_run(lease_of(installation), patch, 2 * CANARY_TIMEOUT_SECONDS + 1)
    except ApiError as error:
        if not error.webhook_failure:
            raise ProbeFailed(f"the canary could not be sent: {error}", not_allowed=error.lacks_grant) from None
        # Without the port, one fault reads the same each time, and is written and logged only once.
        cause = _CALLERS_PORT.sub("", error.webhook_failure)
        words = _URL.sub("", cause).lower()
        stage: Stage = next((stage for sign, stage in _SIGNS.items() if sign in words), "")
        raise ProbeFailed(f"the API server cannot reach webhookd: {cause}", stage=stage) from None
    replies = [reply for reply in map(CanaryReply.parse, warnings) if reply and reply.nonce == nonce]
    if not replies:
        raise ProbeFailed("the API server has not called the canary entry yet")
    return replies
