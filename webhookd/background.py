"""Helpers for long-running tasks: backoff, waiting, restarting after an error, and tuning the garbage collector."""

import asyncio
import gc
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from webhookd.errors import describe_exception
from webhookd.logs import log

T = TypeVar("T")
# How long a cancelled task may take to end before we go on without it.
STOP_SECONDS = 2


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        self._first = self._next = first
        self._longest = longest

    def reset(self) -> None:
        self._next = self._first

    def delay(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._longest)
        return delay * random.uniform(0.8, 1)


class Stopwatch:
    """How long a condition has held without a break, on the local clock."""

    def __init__(self) -> None:
        self._condition: object = None
        self._since = 0.0

    def held_for(self, condition: object, now: float) -> float | None:
        if condition != self._condition:
            self._condition, self._since = condition, now
        return now - self._since if condition else None


async def wait_for_event(event: asyncio.Event, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()


async def _forever(function: Callable[[], Awaitable[object]]) -> None:
    backoff = Backoff(0.5, 10)
    while True:
        try:
            await function()
            return
        except Exception as error:
            log.error(
                "%s failed and starts again: %s", getattr(function, "__qualname__", ""), describe_exception(error)
            )
        await asyncio.sleep(backoff.delay())


@asynccontextmanager
async def running(*functions: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Run each for the length of the block. One that raises is restarted: a bug there must not stop serving."""
    tasks = [asyncio.create_task(_forever(function)) for function in functions]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=STOP_SECONDS)


def run_to_completion(work: Coroutine[Any, Any, T]) -> T:
    """Like asyncio.run, but a sys.exit() in a policy's task fails only the policy that awaited it."""
    with asyncio.Runner() as runner:
        task = runner.get_loop().create_task(work)
        while not task.done():
            with suppress(SystemExit):
                runner.run(asyncio.wait([task]))
        return task.result()


def tune_collector() -> None:
    """Call it once a long-running process has started."""
    gc.freeze()  # what start-up made lives for ever, so collections need not walk it
    # A Pod decodes to hundreds of dicts, so at its default the collector would walk every review in flight.
    gc.set_threshold(5000)
