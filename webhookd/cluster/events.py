"""Posting Kubernetes Events. One that cannot be posted is dropped."""

import asyncio
import time
from contextlib import suppress

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import ref
from webhookd.installation.names import Installation
from webhookd.kube.objects import Object
from webhookd.logs import log
from webhookd.timestamps import format_time


async def post_event(
    client: Client,
    installation: Installation,
    reason: str,
    message: str,
    *,
    warning: bool = False,
    about: Object | None = None,
) -> None:
    """`about` is a reference to an object. Without one, the Event is about our Lease."""
    now = format_time(time.time())
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "name": installation.name}
    subject = about or {**lease, "namespace": installation.namespace}
    event: Object = {
        "metadata": {"generateName": f"{installation.name}."},
        "involvedObject": subject,
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "webhookd"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await client.request("POST", ref("Event", namespace=subject["namespace"] or "default"), body=event)
    except ApiError as error:
        log.debug("an Event was not recorded: %s", error)


class EventQueue:
    def __init__(self, client: Client, installation: Installation) -> None:
        self._client = client
        self._installation = installation
        self._queue: asyncio.Queue[tuple[str, str, bool]] = asyncio.Queue(100)

    def add(self, reason: str, message: str, *, warning: bool = False) -> None:
        with suppress(asyncio.QueueFull):
            self._queue.put_nowait((reason, message, warning))

    async def run(self) -> None:
        while True:
            reason, message, warning = await self._queue.get()
            await post_event(self._client, self._installation, reason, message, warning=warning)
