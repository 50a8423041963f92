"""Keeping a worker's copy of the caches equal to the server's, which the watches fill."""

import asyncio
import itertools
from collections.abc import Sequence
from functools import partial

import msgspec

from webhookd.errors import WebhookdError
from webhookd.kube.objects import Object
from webhookd.policy.cache import Cache
from webhookd.policy.store import Store
from webhookd.worker.messages import CacheRows, Channel, Fetch, Fetched

# About a megabyte, which neither process's reviews notice.
_ROWS_A_MESSAGE = 250


class CacheSender:
    """In the server, one for each worker. It sends each object as it is at that moment, so changes never pile up."""

    def __init__(self, caches: Sequence[Cache], channel: Channel) -> None:
        self._caches = {cache._key: cache for cache in caches}
        self._channel = channel
        self._whole = dict.fromkeys(caches)  # the caches to send whole
        self._changed: dict[tuple[Cache, str, str], None] = {}
        self._has_work = asyncio.Event()
        self._fetches: set[asyncio.Task[None]] = set()
        self.is_complete = not caches  # whether everything that the server held has been sent

    def changed(self, cache: Cache, place: tuple[str, str] | None) -> None:
        """`place` is an object's namespace and name, or None if the whole cache has changed."""
        if place:
            self._changed[cache, *place] = None
        else:
            self._whole[cache], self.is_complete = None, False
        self._has_work.set()

    async def run(self) -> None:
        while True:
            self._has_work.clear()
            while self._whole:
                del self._whole[cache := next(iter(self._whole))]
                await self._send_whole(cache)
            self.is_complete = True
            changed, self._changed = self._changed, {}
            for cache, namespace, name in changed:
                if cache._store is not None:
                    await self._send(CacheRows(cache._key, [cache._store.row(namespace, name)]))
            await self._has_work.wait()

    def fetch(self, asked: Fetch) -> None:
        self._fetches.add(task := asyncio.create_task(self._fetch(asked)))
        task.add_done_callback(self._fetches.discard)

    async def _send_whole(self, cache: Cache) -> None:
        if cache._store is None:
            await self._send(CacheRows(cache._key, [], problem=cache._problem))
            return
        rows = cache._store.rows()
        for start in range(0, len(rows) + 1, _ROWS_A_MESSAGE):
            end = start + _ROWS_A_MESSAGE
            await self._send(CacheRows(cache._key, rows[start:end], begins=start == 0, ends=end > len(rows)))

    async def _send(self, message: CacheRows) -> None:
        await self._channel.has_room.wait()
        self._channel.send(message)
        await asyncio.sleep(0)

    async def _fetch(self, asked: Fetch) -> None:
        read_through = self._caches[asked.cache]._read_through
        try:
            found = await read_through(asked.name, asked.namespace) if read_through else None
        except WebhookdError as error:
            self._channel.send(Fetched(asked.number, b"null", str(error)))
        else:
            self._channel.send(Fetched(asked.number, msgspec.json.encode(found)))


class CacheCopies:
    """In the worker."""

    def __init__(self, caches: Sequence[Cache], channel: Channel) -> None:
        self._channel = channel
        self._caches: dict[str, list[Cache]] = {}
        self._filling: dict[str, Store] = {}
        self._numbers = itertools.count()
        self._fetches: dict[int, asyncio.Future[Fetched]] = {}
        for cache in caches:
            self._caches.setdefault(cache._key, []).append(cache)
            cache._read_through = partial(self._read_through, cache._key)

    def receive(self, message: CacheRows) -> None:
        caches = self._caches[message.cache]
        if message.begins:
            self._filling[message.cache] = Store(
                indexes=[keys_of for cache in caches for keys_of in cache._indexes.values()]
            )
        if (store := self._filling.get(message.cache, caches[0]._store)) is not None:
            for row in message.rows:
                store.set_row(row)
        for cache in caches:
            cache._problem = message.problem or cache._problem
            if message.ends:
                cache._store = store
        if message.ends:
            del self._filling[message.cache]

    def fetched(self, message: Fetched) -> None:
        if not (waiting := self._fetches.pop(message.number)).cancelled():
            waiting.set_result(message)

    async def _read_through(self, key: str, name: str, namespace: str) -> Object | None:
        number = next(self._numbers)
        self._channel.send(Fetch(number, key, f"{name}", f"{namespace}"))
        self._fetches[number] = asyncio.get_running_loop().create_future()
        reply = await self._fetches[number]
        if reply.error:
            raise WebhookdError(reply.error)
        found: Object | None = msgspec.json.decode(reply.object)
        return found
