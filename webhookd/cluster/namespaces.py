"""The cluster's Namespaces, for `namespaceObject` and for selectors that a replica applies itself."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import ref
from webhookd.cluster.watch import list_and_watch
from webhookd.kube.objects import Object
from webhookd.logs import Problems
from webhookd.policy.cache import Store

_TOPIC = "namespaces"
# Well inside the shortest timeout that a review can have.
_READ_SECONDS = 0.7


class Namespaces:
    """A replica does not wait for these to be ready, since an older Role does not let it read them."""

    def __init__(self, client: Client, problems: Problems) -> None:
        self._client = client
        self._problems = problems
        self._store = Store()
        self._is_forbidden = False

    async def get(self, name: str) -> Object | None:
        """Return None if it cannot be read. One that was made a moment ago is fetched."""
        if (found := self._store.get(name, "")) or self._is_forbidden:
            return found
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_READ_SECONDS):
                return await self._client.get(ref("Namespace", name))
        return None

    async def run(self) -> None:
        await list_and_watch(self._client, ref("Namespace"), {}, self, self._report)

    def _report(self, error: ApiError | None) -> None:
        self._is_forbidden = error is not None and error.status == 403
        if error is None:
            self._problems.clear(_TOPIC)
            return
        fix = "; upgrade the chart, or grant get, list and watch on namespaces" if self._is_forbidden else ""
        self._problems.report(_TOPIC, f"cannot watch Namespaces, which a policy needs: {error}{fix}")

    async def replace(self, items: AsyncIterator[Object]) -> None:
        self._store = Store([item async for item in items])

    def change(self, obj: Object, *, deleted: bool) -> None:
        (self._store.remove if deleted else self._store.put)(obj)

    def confirm(self) -> None:
        pass
