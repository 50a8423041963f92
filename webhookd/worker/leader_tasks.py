"""Users' leader tasks, in the worker: started with the term, restarted when they fail, cancelled before it ends."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

from webhookd.background import Backoff
from webhookd.errors import WebhookdError, describe_exception
from webhookd.logs import log
from webhookd.policy.extensions import LeaderTask
from webhookd.worker.loop_watch import task_owner
from webhookd.worker.messages import TaskFailed, TasksEnded, ToServer
from webhookd.worker.progress import A_LEADER_TASK
from webhookd.worker.settings import WorkerSettings

_LONGEST_BACKOFF_SECONDS = 60


class LeaderTasks:
    def __init__(self, tasks: Sequence[LeaderTask], settings: WorkerSettings, send: Callable[[ToServer], None]) -> None:
        self._tasks = tasks
        self._send = send
        self._runs: list[asyncio.Task[None]] = []
        self._expiry: asyncio.TimerHandle | None = None
        self._stopping: asyncio.Task[None] | None = None
        if tasks and settings.may_lead:
            # The client takes half a second to import. Later, that would look like a frozen worker.
            from webhookd.cluster.credentials import Credentials, Login

            self._new_login = partial(
                Login, Credentials(settings.kubeconfig, settings.context, pod_only=not settings.kubeconfig)
            )

    def lead_until(self, until: float) -> None:
        """The tasks stop then by themselves, so they do not outlast the Lease even if the server is frozen."""
        if self._stopping and not self._stopping.done():
            return
        if self._expiry:
            self._expiry.cancel()
        if until > monotonic() and not self._runs:
            token = task_owner.set(A_LEADER_TASK)
            self._runs = [asyncio.create_task(self._keep_running(task)) for task in self._tasks]
            task_owner.reset(token)
        self._expiry = asyncio.get_running_loop().call_later(max(0, until - monotonic()), self._begin_stopping)

    async def stop(self) -> None:
        await self._begin_stopping()

    def _begin_stopping(self) -> asyncio.Task[None]:
        if not self._stopping or self._stopping.done():
            self._stopping = asyncio.create_task(self._cancel_all())
        return self._stopping

    async def _cancel_all(self) -> None:
        for run in self._runs:
            run.cancel()
        await asyncio.gather(*self._runs, return_exceptions=True)
        self._runs = []
        self._send(TasksEnded())

    async def _keep_running(self, task: LeaderTask) -> None:
        backoff = Backoff(1, _LONGEST_BACKOFF_SECONDS)
        while True:
            started = monotonic()
            try:
                await (login := self._new_login()).load()
                async with login.client_for_tasks() as client:
                    await task.function(client)
                return
            except BaseException as error:  # sys.exit() too, and the cancellation of something that it awaited
                # A task may turn its cancellation into another exception. That is no reason to start it again.
                if self._stopping and not self._stopping.done():
                    return
                cause = (
                    f"cannot start: {error}" if type(error) is WebhookdError else f"raised {describe_exception(error)}"
                )
                log.error("the leader task %s %s", task.name, cause)
                self._send(TaskFailed(task.name, cause))
            if monotonic() - started > _LONGEST_BACKOFF_SECONDS:
                backoff.reset()
            await asyncio.sleep(backoff.delay())
