"""Naming the `async def` that blocks the event loop. Only another thread can, while it lasts."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from time import monotonic
from types import CodeType
from typing import Any

from webhookd.logs import log

_BEAT_SECONDS = 0.1
BLOCKED_SECONDS = 0.3


async def watch_loop(functions: Mapping[str, Callable[..., Any]]) -> None:
    names: dict[CodeType | None, list[str]] = {}
    for name, function in functions.items():
        names.setdefault(getattr(inspect.unwrap(function), "__code__", None), []).append(name)
    loop_thread, stopped, beat_at = threading.get_ident(), threading.Event(), monotonic()

    def look() -> None:
        reported = None
        while not stopped.wait(_BEAT_SECONDS):
            frame = sys._current_frames().get(loop_thread) if monotonic() - beat_at > BLOCKED_SECONDS else None
            while frame and frame.f_code not in names:
                frame = frame.f_back
            if frame and reported != beat_at:
                reported = beat_at
                place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                message = "%s blocks the event loop at %s; make it a plain `def`, or await the slow call"
                log.warning(message, " or ".join(names[frame.f_code]), place)

    threading.Thread(target=look, name="watchdog", daemon=True).start()
    try:
        while True:
            beat_at = monotonic()
            await asyncio.sleep(_BEAT_SECONDS)
    finally:
        stopped.set()
