"""Users' leader tasks: started with the term, restarted when they fail, cancelled before it ends."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from time import monotonic

from webhookd.background import Backoff
from webhookd.cluster.client import Client
from webhookd.engine.invoke import CallFailed, without_exit
from webhookd.logs import log
from webhookd.policy.extensions import LeaderTask

_LONGEST_BACKOFF_SECONDS = 60


@asynccontextmanager
async def leader_tasks(tasks: Sequence[LeaderTask], client: Client) -> AsyncIterator[None]:
    """The block is left only when every task has ended, so the Lease is not released under one."""
    runs = [asyncio.create_task(_keep_running(task, client)) for task in tasks]
    try:
        yield
    finally:
        for run in runs:
            run.cancel()
        await asyncio.gather(*runs, return_exceptions=True)


async def _keep_running(task: LeaderTask, client: Client) -> None:
    backoff = Backoff(1, _LONGEST_BACKOFF_SECONDS)
    this = asyncio.current_task()
    # A task may turn its cancellation into another exception. That is no reason to start it again.
    while this and not this.cancelling():
        started = monotonic()
        try:
            # A pool of its own, so that it cannot starve the Lease of connections.
            async with client.login.api_client() as api:
                await without_exit(task.function, api)
            return
        except CallFailed as failure:
            if monotonic() - started > _LONGEST_BACKOFF_SECONDS:
                backoff.reset()
            log.error("the leader task %s %s", task.name, failure)
        if not this.cancelling():
            await asyncio.sleep(backoff.delay())
