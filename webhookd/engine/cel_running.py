"""Running CEL in the server without holding up its event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TypeVar

from webhookd.cel.errors import Interrupted
from webhookd.cel.meter import Meter
from webhookd.engine.calls import Unanswered
from webhookd.policy.context import Deadline

T = TypeVar("T")
# The event loop gives a policy this much. Four checks on a Pod with ten containers take about 150 units.
_INLINE_UNITS, _INLINE_SECONDS = 3000, 0.005
# The API server allows the expressions of one policy a cost of 10,000,000 in all.
TOTAL_UNITS = 12_000_000
# Each one that runs makes the event loop wait longer for the GIL.
_THREADS = ThreadPoolExecutor(4, "cel")


async def run_bounded(work: Callable[[Meter], T], deadline: Deadline) -> T:
    """Work that turns out to be long starts again in a thread. Raises Unanswered."""
    try:
        return work(Meter(_INLINE_UNITS, monotonic() + _INLINE_SECONDS, is_hurried=True))
    except Interrupted:
        pass
    queued = _THREADS.submit(work, Meter(TOTAL_UNITS, deadline.at))
    running = asyncio.wrap_future(queued)
    await asyncio.wait([running], timeout=deadline.start_by() - monotonic())
    if queued.cancel():
        raise Unanswered("overloaded", "got no thread in time")
    try:
        return await running
    except Interrupted:
        if monotonic() < deadline.at:
            raise Unanswered("error", f"needs over {TOTAL_UNITS:,} steps in all; use fewer nested loops") from None
        deadline.extend()
        raise Unanswered("timeout", "did not answer in time") from None
