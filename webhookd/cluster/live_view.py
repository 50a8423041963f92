"""Namespaces, LimitRanges and other objects that the engine and the built-ins look up during a review."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from time import monotonic

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.discovery import Served, expand
from webhookd.cluster.references import Ref, ref
from webhookd.cluster.watch import list_and_watch
from webhookd.engine.policy_set import PolicySet
from webhookd.kube.admission_plugins import Surroundings
from webhookd.kube.objects import GroupVersionResource, Object
from webhookd.kube.resources import Resource
from webhookd.kube.selectors import Selector
from webhookd.logs import Problems
from webhookd.policy.context import ClusterView, Search
from webhookd.policy.store import Store

# Well inside the shortest timeout that a review can have.
_READ_SECONDS = 0.7
_LISTS_AT_ONCE = 16


class _Watched:
    """A replica does not wait for these to be ready, since an older Role does not let it read them."""

    def __init__(self, client: Client, collection: Ref, problems: Problems) -> None:
        self.store = Store()
        self.may_read = False
        self._client = client
        self._collection = collection
        self._problems = problems

    async def run(self) -> None:
        self.may_read = True
        await list_and_watch(self._client, self._collection, {}, self, self._report)

    def _report(self, error: ApiError | None) -> None:
        self.may_read, plural = error is None or error.status != 403, self._collection.plural
        if error is None:
            self._problems.clear(plural)
            return
        fix = "" if self.may_read else f"; upgrade the chart, or grant get, list and watch on {plural}"
        self._problems.report(plural, f"cannot watch {plural}, which a policy needs: {error}{fix}")

    async def replace(self, items: AsyncIterator[Object]) -> None:
        self.store = Store([item async for item in items])

    def change(self, obj: Object, *, deleted: bool) -> None:
        (self.store.remove if deleted else self.store.put)(obj)

    def confirm(self) -> None:
        pass


class LiveView(ClusterView):
    def __init__(self, client: Client, problems: Problems) -> None:
        self._client = client
        self._problems = problems
        self._namespaces = _Watched(client, ref("Namespace"), problems)
        self._limit_ranges = _Watched(client, ref("LimitRange"), problems)

    def watches_for(self, policy_set: PolicySet, *, may_change: bool) -> list[Callable[[], Awaitable[None]]]:
        previews = any(entry.bindings[0].on_workloads for entry in policy_set.entries)
        needed = ((self._namespaces, policy_set.needs_namespaces), (self._limit_ranges, previews))
        return [watched.run for watched, is_needed in needed if is_needed or may_change]

    async def namespace(self, name: str) -> Object | None:
        """Fetch it if the watch has not shown it yet."""
        if (found := self._namespaces.store.get(name, "")) or not self._namespaces.may_read:
            return found
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_READ_SECONDS):
                return await self._client.get(ref("Namespace", name))
        return None

    async def get(self, resource: GroupVersionResource, namespace: str, name: str) -> Object | None:
        target = Ref(resource.group, resource.version, resource.resource, name, namespace)
        topic = f"reading {target.resource}"
        try:
            found = await self._client.get(target, _READ_SECONDS) if name else None
        except ApiError as error:
            if error.lacks_grant:
                problem = f"an exception does not apply, since we may not get {target.resource}; add them to rbac.read"
                self._problems.report(topic, problem)
            return None
        self._problems.clear(topic)
        return found

    async def surroundings(self, namespace: str, *, fresh: bool = False) -> Surroundings:
        """Of what the admission plugins look up, a replica knows only the LimitRanges."""
        found = self._limit_ranges.store.select(namespace, Selector())
        if fresh and self._limit_ranges.may_read:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_READ_SECONDS / 2):
                    found = await self._client.list_all(ref("LimitRange", "", namespace))
        return Surroundings({"LimitRange": {one["metadata"]["name"]: {"spec": one["spec"]} for one in found}})

    async def search(self, resources: Sequence[Resource], namespace: str, selector: Selector, by: float) -> Search:
        search, turns = Search([], []), asyncio.Semaphore(_LISTS_AT_ONCE)

        async def read(served: Served) -> None:
            try:
                async with asyncio.timeout(by - monotonic()), turns:
                    query = {"labelSelector": str(selector)}
                    found = await self._client.list_all(served.ref._replace(namespace=namespace), query)
                search.found.extend((served.resource, obj) for obj in found)
            except (ApiError, TimeoutError):
                search.unread.append(served.ref.resource)

        try:
            async with asyncio.timeout(by - monotonic()):
                expanded = await asyncio.gather(*(expand(self._client, found, search.unread) for found in resources))
        except (ApiError, TimeoutError):
            return await super().search(resources, namespace, selector, by)
        targets = {served for found in expanded for served in found if served.namespaced or not namespace}
        await asyncio.gather(*map(read, targets))
        return search
