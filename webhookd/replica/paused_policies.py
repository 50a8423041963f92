"""Following which policies are paused, so that this replica skips them within moments and with no rollout."""

import asyncio
from collections.abc import Callable
from functools import partial

from webhookd.background import running, wait_for_event
from webhookd.cluster.client import Client
from webhookd.cluster.references import configurations_of
from webhookd.cluster.watch import topic_of, watch_object
from webhookd.installation.annotations import SCAN
from webhookd.installation.names import Installation
from webhookd.installation.policy_pauses import PolicyPause, policy_pauses
from webhookd.kube.objects import Object, annotations_of
from webhookd.logs import Problems, log

_LONGEST_WAIT_SECONDS = 60


class PausedPolicies:
    def __init__(self, client: Client, installation: Installation, problems: Problems) -> None:
        self.current: dict[str, PolicyPause] = {}
        self.on_change: list[Callable[[frozenset[str]], None]] = []
        self._client = client
        self._target = configurations_of(installation)["validate"]
        self._problems = problems
        self._configuration: Object | None = None
        self._has_read = False
        self._changed = asyncio.Event()

    @property
    def scan_request(self) -> str:
        """The token of the last `report --scan`, which is on the same configuration as the pauses."""
        return annotations_of(self._configuration).get(SCAN, "")

    def waiting_for(self) -> str | None:
        """A new replica must not enforce a paused policy. But one that may not read the pauses still has to serve."""
        has_failed = topic_of(self._target) in self._problems.current
        self._has_read |= has_failed
        return None if self._has_read else "the paused policies have not been read yet"

    async def run(self) -> None:
        async with running(partial(watch_object, self._client, self._target, self._seen, self._problems)):
            while True:
                self._changed.clear()
                ends = [pause.until - self._client.now() for pause in self.current.values() if pause.until]
                await wait_for_event(self._changed, min([*ends, _LONGEST_WAIT_SECONDS]))
                self._update()

    def _seen(self, configuration: Object | None) -> None:
        self._configuration, self._has_read = configuration and {"metadata": configuration["metadata"]}, True
        self._update()
        self._changed.set()

    def _update(self) -> None:
        before, self.current = self.current, policy_pauses(self._configuration, self._client.now())
        for name in sorted({*before, *self.current}):
            if before.get(name) != self.current.get(name):
                log.warning("the policy %s is %s", name, self.current.get(name, "no longer paused"))
        for notify in self.on_change:
            notify(frozenset(self.current))
