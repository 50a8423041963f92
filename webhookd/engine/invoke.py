"""Calling a health check or a conversion, plain or async, with the containment that policies get."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from typing import Any

from webhookd.engine.calls import is_cancellation
from webhookd.engine.runner import MAX_STUCK_CALLS
from webhookd.engine.threads import Interrupted, Lane
from webhookd.errors import describe_exception, exception_text


class CallFailed(Exception):
    """The message is safe to log; `private_detail` may quote an object."""

    def __init__(self, reason: str, private_detail: str = "") -> None:
        super().__init__(reason)
        self.private_detail = private_detail


def failure_from(error: BaseException) -> CallFailed:
    if isinstance(error, CallFailed):
        return error
    return CallFailed(f"raised {describe_exception(error)}", exception_text(error))


async def without_exit(function: Callable[..., Any], *arguments: Any) -> Any:
    """Await a user's function. A sys.exit() inside a task would otherwise stop the event loop."""
    try:
        return await function(*arguments)
    except BaseException as error:
        if is_cancellation(error):
            raise
        raise failure_from(error) from None


class Invoker:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._lane = Lane()
        self._stuck: list[threading.Thread] = []

    async def __call__(self, *arguments: Any, timeout: float) -> Any:
        """Raises CallFailed."""
        try:
            if inspect.iscoroutinefunction(self._function):
                async with asyncio.timeout(timeout):
                    return await without_exit(self._function, *arguments)
            return await self._call_in_thread(arguments, timeout)
        except TimeoutError:
            raise CallFailed(f"did not answer within {timeout:g} s") from None

    async def _call_in_thread(self, arguments: tuple[Any, ...], timeout: float) -> Any:
        self._stuck = [thread for thread in self._stuck if thread.is_alive()]
        if len(self._stuck) >= MAX_STUCK_CALLS:
            raise CallFailed("is still stuck in earlier calls")
        results: list[Any] = []

        def work() -> None:
            try:
                results.append(self._function(*arguments))
            except Interrupted:
                raise
            except BaseException as error:
                results.append(failure_from(error))

        job = await self._lane.run(work, timeout)
        if not job.finished:
            self._stuck += [job.thread] if job.thread else []
            raise TimeoutError
        if isinstance(results[0], CallFailed):
            raise results[0]
        return results[0]
