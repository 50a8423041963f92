"""Loading the stored sets into a replica's snapshot whenever they change. This needs no CRD and no leader."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic

from webhookd.background import running, wait_for_event
from webhookd.cluster.cache_feed import CacheFeed
from webhookd.cluster.client import Client
from webhookd.cluster.references import stored_sets_of
from webhookd.cluster.watch import topic_of, watch_object
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.snapshot import Current
from webhookd.installation.names import Installation
from webhookd.installation.policy_sets import FORMAT, StoredSets, stored_in
from webhookd.kube.objects import Object
from webhookd.loading.set_reading import TryAgain
from webhookd.logs import Problems, log
from webhookd.policy.cache import Cache
from webhookd.sets.loader import SetLoader

# How long a new revision waits for its caches. After that, a policy fails until its cache is filled.
_CACHE_SECONDS = 5


class SetFollower:
    def __init__(
        self, client: Client, installation: Installation, current: Current, loader: SetLoader, problems: Problems
    ) -> None:
        self.stored = StoredSets()  # the newest that was seen, which outlives a deleted copy
        self.config_map: Object | None = None
        self.copy: StoredSets | None = None  # what the ConfigMap holds now
        self.faults: dict[str, list[str]] = {}  # by the key of each stored set that this replica cannot load whole
        self.on_change: list[Callable[[], None]] = []
        self.loader = loader
        self._client = client
        self._target = stored_sets_of(installation)
        self._current = current
        self._problems = problems
        self._has_loaded = False
        self._changed = asyncio.Event()
        self._feeds: dict[Cache, tuple[CacheFeed, asyncio.Task[None]]] = {}

    def waiting_for(self) -> str | None:
        waiting = self._problems.current.get(topic_of(self._target), "the stored policy sets have not been loaded yet")
        return None if self._has_loaded else waiting

    def seen(self, config_map: Object | None) -> None:
        self.config_map, self.copy = config_map, stored_in(config_map)
        if self.copy and self.copy.format == FORMAT and self.copy.revision > self.stored.revision:
            self.stored = self.copy
        self._changed.set()
        for notify in self.on_change:
            notify()

    async def run(self) -> None:
        try:
            async with running(partial(watch_object, self._client, self._target, self.seen, self._problems)):
                while await self._changed.wait():
                    self._changed.clear()
                    try:
                        await self._load(self.stored)
                    except TryAgain:
                        await wait_for_event(self._changed, 0.2)
                        self._changed.set()
        finally:
            self._stop_feeds(set())

    async def _load(self, stored: StoredSets) -> None:
        if stored.revision != (revision := self._current.snapshot.revision):
            policy_set, faults = await asyncio.to_thread(self.loader.assemble, stored)
            before = None
            if stored.retiring.revision not in (0, revision):
                before, _ = await asyncio.to_thread(self.loader.assemble, stored.before)
            await self._fill_caches([policy_set, *filter(None, [before])])
            for key in (key for key in faults if faults[key] != self.faults.get(key)):
                log.warning("a part of the set %s is left out: %s", key, faults[key][0])
            self.faults = faults
            await self._current.replace(policy_set, stored.revision, before)
            kept = (policy_set, *(router.policy_set for router in self._current.earlier))
            self._stop_feeds({cache for one in kept for cache in one.server_caches})
        self._has_loaded = True
        for notify in self.on_change:
            notify()

    async def _fill_caches(self, policy_sets: list[PolicySet]) -> None:
        known = {*self.loader.files.server_caches, *self._feeds}
        new = {cache for one in policy_sets for cache in one.server_caches} - known
        for cache in new:
            feed = CacheFeed(self._client, cache, self._problems, lambda *_: None)
            self._feeds[cache] = feed, asyncio.create_task(feed.run())
        due = monotonic() + _CACHE_SECONDS
        while any(self._feeds[cache][0].waiting_for() for cache in new) and monotonic() < due:
            await asyncio.sleep(0.02)

    def _stop_feeds(self, needed: set[Cache]) -> None:
        for cache in self._feeds.keys() - needed:
            self._feeds.pop(cache)[1].cancel()
