"""The threads on which plain `def`s run.

The standard executor would let one slow policy take every thread, and would wait at exit for a thread that is stuck.
"""

import _thread
import asyncio
import contextvars
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic

from webhookd.worker.spinning import ThreadCall, spinning_owners

DEFAULT_THREADS = 64
# An eighth of the threads is kept for those who hold fewer than this, so a slow dependency cannot starve them.
_FAIR_SHARE = 2

_Job = tuple[contextvars.Context, Callable[[], None], ThreadCall, asyncio.Future[None]]


class ThreadPool:
    """Use it from one event loop only."""

    def __init__(self, size: int = DEFAULT_THREADS) -> None:
        self.size = size
        self._unreserved = size - size // 8
        self._threads: list[threading.Thread] = []
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._busy = 0
        self._busy_by_owner: Counter[Hashable] = Counter()
        self._calls: set[ThreadCall] = set()
        self._spinning: set[Hashable] = set()
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}

    def look_for_spinning(self) -> None:
        """Call it about ten times a second."""
        self._spinning = spinning_owners(self._calls)
        while self._wake_one():
            pass

    def try_to_take(self, owner: Hashable) -> bool:
        if owner in self._spinning and self._has_call_on_trial(owner):
            return False
        if self._busy < self._unreserved or (self._busy < self.size and self._busy_by_owner[owner] < _FAIR_SHARE):
            self._busy += 1
            self._busy_by_owner[owner] += 1
            return True
        return False

    async def wait_to_take(self, owner: Hashable, until: float) -> bool:
        """Return False if no thread came free in time."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append(turn)
        try:
            await asyncio.wait([turn], timeout=until - monotonic())
        except asyncio.CancelledError:
            if turn.done():
                self._give_back(owner)
            raise
        finally:
            if not turn.done():
                self._waiting[owner].remove(turn)
        return turn.done()

    def start(self, owner: Hashable, work: Callable[[], None]) -> asyncio.Future[None]:
        """Run `work`, which must not raise, on the thread that `owner` has taken."""
        if len(self._threads) < self._busy:
            self._threads.append(threading.Thread(target=self._serve, name="policy", daemon=True))
            # Thread.start waits until the thread has run, which takes long while others spin. So not on the event loop.
            _thread.start_new_thread(self._threads[-1].start, ())
        finished = asyncio.get_running_loop().create_future()
        self._calls.add(call := ThreadCall(owner))
        self._jobs.put((contextvars.copy_context(), work, call, finished))
        return finished

    def close(self) -> None:
        """End the threads. One that is stuck ends when its call returns."""
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            if thread.is_alive() and not self._busy:
                thread.join()

    def _serve(self) -> None:
        while job := self._jobs.get():
            context, work, call, finished = job
            call.thread = threading.get_ident()
            context.run(work)
            with suppress(RuntimeError):  # the loop has closed
                finished.get_loop().call_soon_threadsafe(self._finish, call, finished)
            del job, context, work  # an idle thread must not keep a review in memory

    def _finish(self, call: ThreadCall, finished: asyncio.Future[None]) -> None:
        finished.set_result(None)
        self._calls.remove(call)
        self._give_back(call.owner)

    def _give_back(self, owner: Hashable) -> None:
        self._busy -= 1
        self._busy_by_owner[owner] -= 1
        if self._waiting:
            self._wake_one()

    def _wake_one(self) -> bool:
        """Hand a thread to the waiting owner who holds the fewest. Return False if nobody could take one."""
        self._waiting = {waiter: turns for waiter, turns in self._waiting.items() if turns}
        for waiter in sorted(self._waiting, key=self._busy_by_owner.__getitem__):
            if self.try_to_take(waiter):
                self._waiting[waiter].popleft().set_result(None)
                return True
        return False

    def _has_call_on_trial(self, owner: Hashable) -> bool:
        """A reserved thread that has no call yet counts too."""
        return self._busy_by_owner[owner] > sum(call.owner == owner and not call.is_on_trial for call in self._calls)
