"""`webhookd rotate`: ask the leader for a new CA, and follow it through its stages."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic

from webhookd.admin.pausing import update
from webhookd.admin.survey import Survey, survey_all
from webhookd.cluster.client import Client
from webhookd.cluster.references import secret_of
from webhookd.errors import WebhookdError
from webhookd.installation.annotations import REVOKE, ROTATE
from webhookd.installation.names import Installation
from webhookd.pki.bundles import bundles_for
from webhookd.pki.keyring import Keyring, fingerprints, read_keyring

# A replica whose watch has gone silent catches up within this.
_STRAGGLER_SECONDS = 30


def live_bundles(survey: Survey) -> list[set[str]]:
    configurations = filter(None, survey.configurations.values())
    return [
        {ca.fingerprint for ca in bundle}
        for configuration in configurations
        for bundle in bundles_for(configuration, survey.installation)
    ]


def rotation_stage(survey: Survey) -> str:
    keyring = survey.keyring or Keyring()
    if coming := keyring.next_signer:
        published = all(coming.fingerprint in bundle for bundle in live_bundles(survey))
        return f"the new CA {coming.fingerprint} is {'published, and settling' if published else 'being published'}"
    in_use = keyring.leaf.issuers(keyring.authorities) if keyring.leaf else []
    others = [authority for authority in keyring.authorities if authority not in in_use]
    return f"none under way; also trusted: {fingerprints(others)}" if others else "none under way"


class Rotation:
    def __init__(
        self,
        client: Client,
        installation: Installation,
        urls: Sequence[str],
        timeout: float,
        say: Callable[[str], None],
    ) -> None:
        self._client = client
        self._installation = installation
        self._urls = urls
        self._ends = monotonic() + timeout
        self._say = say
        self._old: set[str] = set()

    async def run(self, *, revoke: bool, force: bool) -> None:
        secret = await self._client.get(secret_of(self._installation))
        keyring = read_keyring(secret)
        if not (keyring.signer or keyring.next_signer):
            raise WebhookdError(
                f"the Secret {self._installation.namespace}/{self._installation.secret} holds no CA of webhookd's; "
                "check --name and -n, and renew a supplied certificate at its issuer"
            )
        self._old = {authority.fingerprint for authority in keyring.authorities}
        await self._annotate(ROTATE)
        self._say("a new CA settles for tls.settleTime, 2m by default; the rotation goes on if you stop this command")
        await self._follow(self._until_issued)
        self._say("the new leaf is issued")
        unconfirmed = await self._until_served()
        if unconfirmed and revoke and not force:
            raise WebhookdError(
                f"the old CA is still trusted, since these may serve the old leaf: {'; '.join(unconfirmed)}\n"
                "Fix or remove them and run this again, or add --force: writes that reach them will then fail."
            )
        self._say(f"not confirmed: {'; '.join(unconfirmed)}" if unconfirmed else "every replica serves the new leaf")
        if not revoke:
            self._say("the old CA stays trusted until its last leaf ends")
            return
        await self._annotate(REVOKE)
        await self._follow(self._until_dropped)
        self._say("the old CA is revoked")

    async def _annotate(self, key: str) -> None:
        patch = {"metadata": {"annotations": {key: ",".join(sorted(self._old))}}}
        await update(self._client, secret_of(self._installation), lambda _: patch)

    async def _follow(self, stage_of: Callable[[Survey], str | None]) -> None:
        shown = None
        while stage := stage_of(await survey_all(self._client, self._installation, self._urls)):
            if stage != shown:
                self._say(shown := stage)
            if monotonic() > self._ends:
                raise WebhookdError(f"timed out while {stage}; the request stands, and `webhookd doctor` can say more")
            await asyncio.sleep(0.25)

    def _until_issued(self, survey: Survey) -> str | None:
        keyring = survey.keyring or Keyring()
        if keyring.signer and keyring.signer.fingerprint not in self._old:
            return None
        staged = keyring.next_signer and keyring.next_signer.fingerprint not in self._old
        return rotation_stage(survey) if staged else "waiting for the leader to make a new CA"

    def _until_dropped(self, survey: Survey) -> str | None:
        stored = {authority.fingerprint for authority in (survey.keyring or Keyring()).authorities}
        trusted = stored.union(*live_bundles(survey))
        return "waiting for the leader to drop the old CA" if trusted & self._old else None

    async def _until_served(self) -> list[str]:
        """Return the replicas that were not seen to serve the new leaf."""
        ends = min(self._ends, monotonic() + _STRAGGLER_SECONDS)
        while True:
            survey = await survey_all(self._client, self._installation, self._urls)
            # Count Pods that are stopping, since they still answer, and Pods on a lost node, which may return.
            serving = [replica for replica in survey.replicas if replica.answers_reviews and replica.running]
            silent = [
                f"{replica.name} could not be asked ({replica.error})" for replica in serving if not replica.status
            ]
            behind = [
                f"{replica.name} serves the old leaf"
                for replica in serving
                if replica.status and replica.status.leaf and replica.status.leaf.issuer in self._old
            ]
            if not serving:
                return ["no replica was found; name those outside the cluster with --replica"]
            if not behind or monotonic() > ends:
                return silent + behind
            await asyncio.sleep(0.25)
