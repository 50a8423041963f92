"""Proving that the API server uses the new entries, and writing each set's status."""

import asyncio
from collections.abc import Callable

from webhookd.background import Backoff, running, wait_for_event
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.events import post_event
from webhookd.cluster.probe import ProbeFailed, probe
from webhookd.engine.snapshot import Current
from webhookd.installation.policy_sets import PROOF
from webhookd.kube.objects import Object
from webhookd.loading.applying import applying_to
from webhookd.logs import log
from webhookd.sets.conditions import RELABELLED, Standing, Written, status_of
from webhookd.sets.proposals import Proposal

# How long before a status says `Waiting`. Most changes are in force sooner, and so cost only one write.
_BEFORE_WAITING_SECONDS = 2
_AT_REST_SECONDS = 60


class SetReporter:
    def __init__(
        self, client: Client, current: Current, standings: Callable[[], list[Standing]], on_proof: Callable[[], None]
    ) -> None:
        assert current.placement and current.placement.sets
        self.written: Written | None = None
        self.proved: Written | None = None  # the last entries that the API server was seen to use
        self._installation = current.placement.installation
        self._resources = list(current.placement.sets.tenant_resources or ())
        self._client = client
        self._current = current
        self._standings = standings
        self._on_proof = on_proof
        self._to_prove, self._to_report = asyncio.Event(), asyncio.Event()
        self._applying: dict[str, Object] = {}  # by namespace
        self._applying_as_of = -1

    def wake(self) -> None:
        self._to_prove.set()
        self._to_report.set()

    async def run(self) -> None:
        async with running(self._keep_proving):
            while True:
                self._to_report.clear()
                try:
                    pause = await self._report()
                except ApiError as error:
                    log.warning("the status of a policy set was not written: %s", error)
                    await asyncio.sleep(1)
                    continue
                await wait_for_event(self._to_report, pause)

    async def _keep_proving(self) -> None:
        answered, backoff = set[str](), Backoff(0.01, 1)
        while await self._to_prove.wait():
            if not (written := self.written):
                self._to_prove.clear()
                continue
            answered &= {*written.proofs}
            try:
                for label in {*written.proofs} - answered:
                    await probe(self._client, self._installation, {PROOF: label})
                    answered.add(label)
            except ProbeFailed:
                await asyncio.sleep(backoff.delay())
                continue
            backoff.reset()
            if self.written == written:
                self._to_prove.clear()
            if self.proved != written:
                self.proved = written
                self._to_report.set()
                self._on_proof()

    async def _report(self) -> float:
        """Return the time until it should look again."""
        pause, standings = float(_AT_REST_SECONDS), self._standings()
        for standing in standings:
            proposal, now = standing.proposal, self._client.now()
            if not (status := status_of(standing, self.written, self.proved, now)):
                continue
            if standing.record and status["conditions"][1]["reason"] == "Waiting":
                left = standing.record.revision / 1000 + _BEFORE_WAITING_SECONDS - now
                if 0 < left <= _BEFORE_WAITING_SECONDS + 1:
                    pause = min(pause, left)
                    continue
            if any(proposal.status.get(key) != value for key, value in status.items()):
                if standing.refusal and standing.refusal != RELABELLED:
                    about = proposal.subject
                    await post_event(self._client, self._installation, *standing.refusal, warning=True, about=about)
                await self._write(proposal, status | await self._shown_to(proposal))
        # One change to the platform's policies changes every tenant's `applying`, which can be many writes.
        # So they come last, and stop as soon as a set has new conditions to report.
        for proposal in (one.proposal for one in standings if one.proposal.status and one.refusal != RELABELLED):
            if self._to_report.is_set():
                break
            if (shown := await self._shown_to(proposal)) and shown["applying"] != proposal.status.get("applying"):
                await self._write(proposal, shown)
        return pause

    async def _shown_to(self, proposal: Proposal) -> Object:
        if not (namespace := proposal.given.namespace):
            return {}
        policy_set = self._current.snapshot.policy_set
        if (revision := self._current.snapshot.revision) != self._applying_as_of:
            self._applying, self._applying_as_of = {}, revision
        if namespace not in self._applying:
            self._applying[namespace] = await asyncio.to_thread(applying_to, namespace, policy_set)
        return {"applying": self._applying[namespace] | {"resources": self._resources}}

    async def _write(self, proposal: Proposal, status: Object) -> None:
        target, read = proposal.ref._replace(subresource="status"), {"metadata": proposal.metadata}
        try:
            written = await self._client.patch(target, read, {"status": status})
        except ApiError as error:
            if not error.is_stale:  # if it is, the watch brings the new object
                raise
        else:
            proposal.status = written["status"]
            proposal.metadata["resourceVersion"] = written["metadata"]["resourceVersion"]
