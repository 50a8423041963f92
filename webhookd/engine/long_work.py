"""Keeping the work on a large review off the event loop, which also holds the probes and the Lease."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import Any, TypeVar, cast

from webhookd.engine.evaluation import Overloaded

T = TypeVar("T")
# Decoding this much takes about a millisecond.
LARGE_BYTES = 128 * 1024
# A review leaves the loop if its bytes times the built-ins that read it exceed this: at worst, tens of milliseconds.
LONG_WORK = 128 * 1024
# Each one that runs makes the event loop wait longer for the GIL.
_THREADS = ThreadPoolExecutor(4, "review")
# A tenant chooses both the patterns and the text. So its work leaves the loop sooner, for threads of its own.
TENANTS_LONG_WORK, _TENANTS_THREADS = LONG_WORK // 4, ThreadPoolExecutor(2, "tenants-review")


async def aside_if_large(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """For one step over `size` bytes."""
    return await asyncio.to_thread(work, *arguments) if size > LARGE_BYTES else work(*arguments)


async def in_own_thread(work: Callable[[], Coroutine[Any, Any, T]], start_by: float, *, for_tenant: bool) -> T:
    """Run it under an event loop of its own. Raises Overloaded if no thread comes free in time."""
    queued = (_TENANTS_THREADS if for_tenant else _THREADS).submit(lambda: asyncio.run(work()))
    running = asyncio.wrap_future(queued)
    await asyncio.wait([running], timeout=start_by - monotonic())
    if queued.cancel():
        raise Overloaded
    return await running


def from_other_threads(target: T) -> T:
    """Return a stand-in whose methods another thread may await. They still run on this event loop."""
    return cast(T, _Remote(target, asyncio.get_running_loop())) if target else target


class _Remote:
    def __init__(self, target: object, loop: asyncio.AbstractEventLoop) -> None:
        self._target = target
        self._loop = loop

    def __getattr__(self, name: str) -> Callable[..., asyncio.Future[Any]]:
        return partial(self._call, getattr(self._target, name))

    def _call(self, method: Callable[..., Coroutine[Any, Any, T]], *given: Any, **named: Any) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(method(*given, **named), self._loop))
