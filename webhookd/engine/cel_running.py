"""Running CEL in the server without holding up its event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TypeVar

from webhookd.cel.errors import Interrupted
from webhookd.cel.meter import Meter
from webhookd.engine.calls import Unanswered
from webhookd.policy.context import Deadline, current_context

T = TypeVar("T")
# The event loop gives a policy this much. Four checks on a Pod with ten containers take about 150 units.
_INLINE_UNITS, _INLINE_SECONDS = 3000, 0.005
# The API server allows the expressions of one policy a cost of 10,000,000 in all.
TOTAL_UNITS = 12_000_000
# Each one that runs makes the event loop wait longer for the GIL.
_THREADS = ThreadPoolExecutor(4, "cel")
# Tenants get less, and a thread of their own, so that they can hold up none of the platform's rules.
_FOR_PLATFORM = _INLINE_UNITS, _INLINE_SECONDS, TOTAL_UNITS, _THREADS
_FOR_TENANTS = 500, 0.001, 50_000, ThreadPoolExecutor(1, "tenants")


async def run_bounded(work: Callable[[Meter], T], deadline: Deadline) -> T:
    """Work that turns out to be long starts again in a thread. Raises Unanswered."""
    context = current_context.get()
    inline_units, inline_seconds, units, threads = _FOR_TENANTS if context and context.tenant else _FOR_PLATFORM
    try:
        return work(Meter(inline_units, monotonic() + inline_seconds, is_hurried=True))
    except Interrupted:
        pass
    queued = threads.submit(work, Meter(units, deadline.at))
    running = asyncio.wrap_future(queued)
    await asyncio.wait([running], timeout=deadline.start_by() - monotonic())
    if queued.cancel():
        raise Unanswered("overloaded", "got no thread in time")
    try:
        return await running
    except Interrupted:
        if monotonic() < deadline.at:
            raise Unanswered("error", f"needs over {units:,} steps in all; use fewer nested loops") from None
        deadline.extend()
        raise Unanswered("timeout", "did not answer in time") from None
