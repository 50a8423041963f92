"""Proving that the API server reaches replicas that hold the leader's policies."""

import asyncio
from collections.abc import Callable

from webhookd.background import Backoff, wait_for_event
from webhookd.cluster.client import Client
from webhookd.cluster.probe import ProbeFailed, probe
from webhookd.engine.snapshot import Current
from webhookd.installation.canary import CanaryReply
from webhookd.installation.names import Installation

# Each probe makes two new connections, so five probes miss one of three replicas less than 2% of the time.
PROBES_IN_A_ROW = 5
_AT_REST_SECONDS = 30
_WHILE_NEEDED_SECONDS = 2
_NOT_YET = "waiting for the canary"


class Canary:
    """Probes in a task of its own, since a probe that hangs must not hold up a bundle."""

    def __init__(
        self, client: Client, installation: Installation, current: Current, changed: Callable[[], None]
    ) -> None:
        self.obstacle: str | None = _NOT_YET
        self.reachable: bool | None = None
        self.replies: list[CanaryReply] = []
        self._client = client
        self._installation = installation
        self._current = current
        self._changed = changed
        self._needed = False
        self._start_over = asyncio.Event()

    def set_needed(self, needed: bool) -> None:
        """Count probes anew when proof becomes necessary, since earlier ones may have reached older replicas."""
        if needed and not self._needed:
            self.obstacle = _NOT_YET
            self._start_over.set()
        self._needed = needed

    async def run(self) -> None:
        streak, backoff = 0, Backoff(0.05, 1)
        while True:
            if self._start_over.is_set():
                self._start_over.clear()
                streak = 0
                backoff.reset()
            failure = await self._probe()
            if self._start_over.is_set():
                continue
            streak = 0 if failure else streak + 1
            if failure or streak >= PROBES_IN_A_ROW:
                if failure != self.obstacle:
                    self.obstacle = failure
                    self._changed()
                pause = backoff.delay() if failure else _WHILE_NEEDED_SECONDS
                await wait_for_event(self._start_over, pause)
                if not self._needed and self.reachable:
                    await wait_for_event(self._start_over, _AT_REST_SECONDS - pause)

    async def _probe(self) -> str | None:
        try:
            self.replies = await probe(self._client, self._installation)
        except ProbeFailed as error:
            self.reachable, self.replies = False, []
            return str(error)
        self.reachable = True
        fingerprint = self._current.snapshot.fingerprint
        if any(reply.fingerprint != fingerprint for reply in self.replies):
            return f"waiting for every replica to hold the policies {fingerprint}"
        return None
