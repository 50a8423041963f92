"""List-and-watch. It never gives up: any error, a 410 included, leads to a new list after a pause.

A connection can die without closing. So every watch asks the server to end it, and we end it a little later.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Mapping
from time import monotonic
from typing import Protocol

from webhookd.background import Backoff
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.bodies import decode_body
from webhookd.cluster.client import TIMEOUT_SECONDS, Client
from webhookd.cluster.references import Ref
from webhookd.kube.objects import Object
from webhookd.logs import Problems

# With the request timeout, the longest that a silent watch can hide a change. A new CA settles for longer.
WATCH_SECONDS = 20
RELIST_SECONDS = 30 * 60


class Observer(Protocol):
    async def replace(self, items: AsyncIterator[Object]) -> None: ...
    def change(self, obj: Object, *, deleted: bool) -> None: ...
    def confirm(self) -> None:
        """The server has just shown that we are up to date."""


async def list_and_watch(
    client: Client,
    collection: Ref,
    query: Mapping[str, str],
    observer: Observer,
    report: Callable[[ApiError | None], None],
    *,
    until_gone: bool = False,
) -> None:
    backoff = Backoff(0.2, 5)
    while True:
        try:
            version = await _list(client, collection, query, observer)
            listed_at = monotonic()
            while version and monotonic() - listed_at < RELIST_SECONDS:
                started = monotonic()
                version = await _watch(client, collection, query, version, observer, lambda: report(None))
                if monotonic() - started > 1:
                    backoff.reset()
                else:
                    await asyncio.sleep(backoff.delay())
        except ApiError as error:
            if error.status != 410:
                report(error)
            if error.status == 404 and until_gone:
                return
            await asyncio.sleep(backoff.delay())


async def _list(client: Client, collection: Ref, query: Mapping[str, str], observer: Observer) -> str:
    version = ""

    async def items() -> AsyncIterator[Object]:
        nonlocal version
        timeout = TIMEOUT_SECONDS if "fieldSelector" in query else 30
        async for page in client.pages(collection, query, timeout):
            version = page["metadata"]["resourceVersion"]
            for item in page["items"]:
                yield item

    await observer.replace(items())
    observer.confirm()
    return version


async def _watch(
    client: Client,
    collection: Ref,
    query: Mapping[str, str],
    version: str,
    observer: Observer,
    opened: Callable[[], None],
) -> str:
    """Return the version to go on from, or nothing if a new list is needed."""
    seconds = random.randint(WATCH_SECONDS * 3 // 4, WATCH_SECONDS)
    query = {
        **query,
        "watch": "true",
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": str(seconds),
    }
    async with client.respond("GET", collection, query=query, timeout=seconds + TIMEOUT_SECONDS) as response:
        opened()
        rest = b""
        async for chunk in response.content.iter_any():
            *lines, rest = (rest + chunk).split(b"\n")
            for event in map(decode_body, filter(None, lines)):
                if event["type"] == "ERROR":
                    return ""
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    observer.change(event["object"], deleted=event["type"] == "DELETED")
                observer.confirm()
    observer.confirm()
    return version


class _OneObject:
    def __init__(self, seen: Callable[[Object | None], None]) -> None:
        self._seen = seen

    async def replace(self, items: AsyncIterator[Object]) -> None:
        found = [item async for item in items]
        self._seen(found[0] if found else None)

    def change(self, obj: Object, *, deleted: bool) -> None:
        self._seen(None if deleted else obj)

    def confirm(self) -> None:
        pass


async def watch_object(client: Client, ref: Ref, seen: Callable[[Object | None], None], problems: Problems) -> None:
    """RBAC by name allows a list or a watch only with this field selector."""
    topic = topic_of(ref)

    def report(error: ApiError | None) -> None:
        if error is None:
            problems.clear(topic)
        else:
            problems.report(topic, f"{error} (for {ref.name})" if error.status == 403 else f"{error}; trying again")

    await list_and_watch(
        client, ref._replace(name=""), {"fieldSelector": f"metadata.name={ref.name}"}, _OneObject(seen), report
    )


def topic_of(ref: Ref) -> str:
    """Return the topic under which a failing watch of one object is reported."""
    return f"watching {ref}"
