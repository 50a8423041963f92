"""The server's side of leader tasks: keeping them running in exactly one worker while this replica leads."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic

from webhookd.background import Backoff, running
from webhookd.logs import log
from webhookd.worker.handle import Fault, Worker
from webhookd.worker.messages import Lead
from webhookd.worker.supervisor import Supervisor

# A task that keeps breaking its worker is started ever more rarely, since each time delays reviews.
_LONGEST_BACKOFF_SECONDS = 60


class TaskLeader:
    def __init__(
        self,
        supervisor: Supervisor,
        held_until: Callable[[], float],
        grace_seconds: float,
        on_failure: Callable[[str, str], None],
    ) -> None:
        """`held_until` returns when the term ends unless the Lease is renewed. Tasks have `grace_seconds` to end."""
        self._supervisor = supervisor
        self._held_until = held_until
        self._grace_seconds = grace_seconds
        self._on_failure = on_failure
        self._worker: Worker | None = None

    @asynccontextmanager
    async def leading(self) -> AsyncIterator[None]:
        """The block is left only when every task has ended, so the Lease is not released under one."""
        try:
            async with running(self._keep_running):
                yield
        finally:
            await self._stop()

    async def _keep_running(self) -> None:
        backoff = Backoff(0.1, _LONGEST_BACKOFF_SECONDS)
        while True:
            while not ((worker := self._supervisor.newest) and worker.caches and worker.caches.is_complete):
                await self._supervisor.next_tick()
            self._worker, started, told = worker, monotonic(), 0.0
            worker.on_task_failure = self._on_failure
            while not worker.has_ended:
                if told != self._held_until():
                    worker.runs_tasks = True
                    worker.channel.send(Lead(told := self._held_until()))
                await self._supervisor.next_tick()
            if monotonic() - started > _LONGEST_BACKOFF_SECONDS or (worker.fault and worker.fault.culprit):
                backoff.reset()
            await asyncio.sleep(backoff.delay())

    async def _stop(self) -> None:
        if not (worker := self._worker):
            return
        worker.channel.send(Lead(0))
        kill_at = monotonic() + self._grace_seconds
        while worker.runs_tasks and not worker.has_ended:
            if monotonic() > kill_at and not worker.is_broken:
                log.error("a leader task ignores its cancellation, so its worker is ended")
                worker.fault = worker.fault or Fault("stuck", "ignored its cancellation")  # and no policy is to blame
                worker.break_down("stuck", "ignored its cancellation")
            if worker.is_broken:
                worker.process.kill()
            await self._supervisor.next_tick()
