"""Recording whose code the worker's event loop is running, so that a blocked loop is blamed on the right policy."""

import asyncio
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from time import monotonic
from typing import Any

from webhookd.engine.calls import end_if_forked
from webhookd.logs import log
from webhookd.worker.progress import A_CHECK, A_LEADER_TASK, Progress

# Tasks that are created while this is set belong to that slot.
task_owner: ContextVar[int | None] = ContextVar("task_owner", default=None)
_BLOCKING_SECONDS = 0.1
_WARN_EVERY_SECONDS = 60
_WITHOUT_SLOT = {A_CHECK: "a check", A_LEADER_TASK: "a leader task"}


class LoopWatch:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._pid = os.getpid()
        self._blocked = 0.0
        self._blocked_by: defaultdict[int, float] = defaultdict(float)
        self._warn_at = 0.0

    def create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """The loop's task factory."""
        if (owner := task_owner.get()) is not None:
            coroutine = _Watched(coroutine, owner, self._step)
        return asyncio.Task(coroutine, loop=loop, **options)

    def blocked_by_others(self, slot: int) -> float:
        """Return the seconds, since the worker started, for which other slots have blocked the loop."""
        return self._blocked - self._blocked_by[slot]

    def _step(self, owner: int, resume: Callable[..., Any], *arguments: Any) -> Any:
        self._progress.on_loop, started = owner, monotonic()
        try:
            return resume(*arguments)
        finally:
            end_if_forked(self._pid, sys.exception())
            self._progress.on_loop = None
            if (seconds := monotonic() - started) > _BLOCKING_SECONDS:
                self._note_block(owner, seconds)

    def _note_block(self, owner: int, seconds: float) -> None:
        self._blocked += seconds
        self._blocked_by[owner] += seconds
        if monotonic() > self._warn_at:
            self._warn_at = monotonic() + _WARN_EVERY_SECONDS
            name = _WITHOUT_SLOT.get(owner) or self._progress.last_announced(owner)
            log.warning("%s blocked the event loop for %.1f s; blocking code belongs in a plain def", name, seconds)


class _Watched(Coroutine[Any, Any, Any]):
    def __init__(self, coroutine: Coroutine[Any, Any, Any], owner: int, step: Callable[..., Any]) -> None:
        self._coroutine = coroutine
        self._owner = owner
        self._step = step

    def send(self, value: Any) -> Any:
        return self._step(self._owner, self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._owner, self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # anyio, and so httpx, reads the state of a task's coroutine
