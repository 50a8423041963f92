"""Keeping a policy's Cache filled, by listing and watching its resource."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from time import monotonic

from webhookd.background import Backoff
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.discovery import locate
from webhookd.cluster.references import Ref
from webhookd.cluster.watch import list_and_watch
from webhookd.installation.status import CacheStatus
from webhookd.kube.objects import Object
from webhookd.logs import Problems
from webhookd.policy.cache import Cache
from webhookd.policy.parts import right_to_fill


async def collection_of(client: Client, cache: Cache) -> tuple[Ref, dict[str, str]]:
    served = await locate(client, cache._resource)
    # RBAC by name covers a list or a watch that selects that name.
    by_name = {"fieldSelector": f"metadata.name={cache._name}"} if cache._name else {}
    return served.ref._replace(namespace=cache._namespace or ""), {"labelSelector": str(cache._selector), **by_name}


class CacheFeed:
    def __init__(
        self, client: Client, cache: Cache, problems: Problems, changed: Callable[[Cache, tuple[str, str] | None], None]
    ) -> None:
        """`changed` is told an object's namespace and name, or None when the whole cache has changed."""
        self._changed = changed
        self._client = client
        self._cache = cache
        self._problems = problems
        self._topic = f"the cache of {cache._resource}"
        self._confirmed_at: float | None = None
        self._unavailable = False

    def waiting_for(self) -> str | None:
        """Only the first sync counts. After it, a stale answer is better than none."""
        if self._confirmed_at is not None or self._unavailable:
            return None
        return self._problems.current.get(self._topic, f"{self._topic} has not synced yet")

    def status(self) -> CacheStatus:
        age = None if self._confirmed_at is None else monotonic() - self._confirmed_at
        return CacheStatus(str(self._cache._resource), len(self._cache._store or ()), age)

    async def run(self) -> None:
        backoff = Backoff(0.5, 5)
        while True:
            try:
                await self._follow(*await collection_of(self._client, self._cache))
            except ApiError as error:
                self._report(error)
            await asyncio.sleep(backoff.delay())

    async def _follow(self, collection: Ref, query: dict[str, str]) -> None:
        """Return when the resource is no longer served there. It may come back in another version."""

        async def read_through(name: str, namespace: str) -> Object | None:
            found = await self._client.get(collection._replace(name=name, namespace=namespace)) if name else None
            if found:
                found["metadata"].pop("managedFields", None)
            return found

        self._cache._read_through = read_through
        await list_and_watch(self._client, collection, query, self, self._report, until_gone=True)

    def _report(self, error: ApiError | None) -> None:
        if error is None:
            self._problems.clear(self._topic)
            return
        resource = self._cache._resource
        # Whatever serves a custom resource may itself be waiting for us, so it must not keep a replica unready.
        # This is never taken back, or one later error would make every replica unready at once.
        self._unavailable |= error.status == 404 or (error.status >= 500 and resource.namespaced is None)
        if self._cache._store is None and self._cache._problem != str(error):
            self._cache._problem = str(error)
            self._changed(self._cache, None)
        rule = json.dumps(right_to_fill(self._cache).as_value())
        fix = f"; in the chart, add {rule} to rbac.read" if error.status == 403 else ""
        self._problems.report(self._topic, f"{self._topic} cannot sync: {error}{fix}")

    async def replace(self, items: AsyncIterator[Object]) -> None:
        store = self._cache._new_store()
        async for item in items:
            store.put(item)
        self._cache._store = store
        self._changed(self._cache, None)

    def change(self, obj: Object, *, deleted: bool) -> None:
        if (store := self._cache._store) is not None:
            (store.remove if deleted else store.put)(obj)
            self._changed(self._cache, (obj["metadata"].get("namespace", ""), obj["metadata"]["name"]))

    def confirm(self) -> None:
        self._confirmed_at = monotonic()
