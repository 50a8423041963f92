"""The threads on which plain `def`s run.

The standard executor would let one slow policy take every thread, and would wait at exit for a thread that is stuck.
"""

import asyncio
import contextvars
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic

DEFAULT_THREADS = 64
# An eighth of the threads is kept for those who hold fewer than this, so a slow dependency cannot starve them.
_FAIR_SHARE = 2

_Job = tuple[contextvars.Context, Callable[[], None], Hashable, asyncio.Future[None]]


class ThreadPool:
    """Use it from one event loop only."""

    def __init__(self, size: int = DEFAULT_THREADS) -> None:
        self.size = size
        self._unreserved = size - size // 8
        self._threads: list[threading.Thread] = []
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._busy = 0
        self._busy_by_user: Counter[Hashable] = Counter()
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}

    def try_to_take(self, user: Hashable) -> bool:
        if self._busy < self._unreserved or (self._busy < self.size and self._busy_by_user[user] < _FAIR_SHARE):
            self._busy += 1
            self._busy_by_user[user] += 1
            return True
        return False

    async def wait_to_take(self, user: Hashable, until: float) -> bool:
        """Return False if no thread came free in time."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(user, deque()).append(turn)
        try:
            await asyncio.wait([turn], timeout=until - monotonic())
        except asyncio.CancelledError:
            if turn.done():
                self._give_back(user)
            raise
        finally:
            if not turn.done():
                self._waiting[user].remove(turn)
        return turn.done()

    def start(self, user: Hashable, work: Callable[[], None]) -> asyncio.Future[None]:
        """Run `work`, which must not raise, on the thread that `user` has taken."""
        if len(self._threads) < self._busy:
            self._threads.append(threading.Thread(target=self._serve, name="policy", daemon=True))
            self._threads[-1].start()
        finished = asyncio.get_running_loop().create_future()
        self._jobs.put((contextvars.copy_context(), work, user, finished))
        return finished

    def close(self) -> None:
        """End the threads. One that is stuck ends when its call returns."""
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads if not self._busy else ():
            thread.join()

    def _serve(self) -> None:
        while job := self._jobs.get():
            context, work, user, finished = job
            context.run(work)
            with suppress(RuntimeError):  # the loop has closed
                finished.get_loop().call_soon_threadsafe(self._finish, user, finished)
            del job, context, work  # an idle thread must not keep a review in memory

    def _finish(self, user: Hashable, finished: asyncio.Future[None]) -> None:
        finished.set_result(None)
        self._give_back(user)

    def _give_back(self, user: Hashable) -> None:
        self._busy -= 1
        self._busy_by_user[user] -= 1
        if self._waiting:
            self._waiting = {waiter: turns for waiter, turns in self._waiting.items() if turns}
            neediest = min(self._waiting, key=self._busy_by_user.__getitem__, default=None)
            if neediest is not None and self.try_to_take(neediest):
                self._waiting[neediest].popleft().set_result(None)
