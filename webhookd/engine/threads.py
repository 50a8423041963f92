"""Running plain `def`s so that a stuck one costs a bounded number of threads.

The standard executor cannot do this: it shares its threads between all callers, never gives up on one,
and joins them at exit. Here each lane has its own few. A thread that misses its deadline leaves the lane
and is interrupted, which ends a Python loop at once but a blocking call only when it returns.
"""

import asyncio
import ctypes
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

# Enough for 80 reviews a second at 100 ms of waiting each; more would only fight over the GIL.
LANE_THREADS = 8
_IDLE_SECONDS = 60
# A call that has computed for this long gets no company: under the GIL a second one would be no faster,
# and each slows the event loop.
_COMPUTING_SECONDS = 0.02
_TURNS_SECONDS = 0.5


class Interrupted(BaseException):
    """Raised inside a function that has missed its deadline."""


class Job:
    __slots__ = ("abandoned", "finished", "future", "lock", "thread", "work")

    def __init__(self, work: Callable[[], None], future: asyncio.Future[None]) -> None:
        self.work: Callable[[], None] | None = work
        self.future = future
        self.lock = threading.Lock()
        self.thread: threading.Thread | None = None
        self.finished = False
        self.abandoned = False

    def wake(self) -> None:
        if not self.future.done():
            self.future.set_result(None)


class Lane:
    def __init__(self) -> None:
        self._queue: SimpleQueue[Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._open_jobs = 0
        self._turns_until = 0.0
        # For each running job, its thread's CPU clock and the reading when it started.
        self._cpu_at_start: dict[Job, tuple[int, float]] = {}

    async def run(self, work: Callable[[], None], timeout: float) -> Job:
        """Returns when `work` has, or at the timeout. `work` must catch its own exceptions."""
        loop = asyncio.get_running_loop()
        job = Job(work, loop.create_future())
        self._open_jobs += 1
        self._queue.put(job)
        self._staff()
        timer = loop.call_later(timeout, job.wake)
        try:
            await job.future
        finally:
            timer.cancel()
            self._open_jobs -= 1
            if not job.finished:
                self._abandon(job)
        return job

    def _staff(self) -> None:
        with self._lock:
            if self._threads < self._open_jobs and self._threads < LANE_THREADS:
                self._threads += 1
                threading.Thread(target=self._serve, name="policy", daemon=True).start()

    def _abandon(self, job: Job) -> None:
        with job.lock:
            if job.finished:
                return
            job.abandoned, job.work = True, None
            if job.thread is None:
                return
            ident = ctypes.c_ulong(job.thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(Interrupted))
        self._cpu_at_start.pop(job, None)
        with self._lock:
            self._threads -= 1
        self._staff()

    def _serve(self) -> None:
        with suppress(Interrupted):
            while self._serve_one():
                pass

    def _takes_turns(self) -> bool:
        """It lasts beyond the call that computed, or all who had waited would start together."""
        with suppress(OSError):  # the thread has just ended
            running = list(self._cpu_at_start.values())
            if any(time.clock_gettime(clock) - start > _COMPUTING_SECONDS for clock, start in running):
                self._turns_until = time.monotonic() + _TURNS_SECONDS
        return time.monotonic() < self._turns_until

    def _serve_one(self) -> bool:
        try:
            job = self._queue.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._lock:
                stay = self._open_jobs > 0
                self._threads -= not stay
            return stay
        while self._cpu_at_start and not job.abandoned and self._takes_turns():
            time.sleep(_COMPUTING_SECONDS)
        with job.lock:
            if (work := job.work) is None:
                return True
            job.thread = threading.current_thread()
            if hasattr(time, "pthread_getcpuclockid"):
                self._cpu_at_start[job] = (time.pthread_getcpuclockid(threading.get_ident()), time.thread_time())
        work()
        self._cpu_at_start.pop(job, None)
        with job.lock:
            if job.abandoned:
                return False
            job.finished = True
        with suppress(RuntimeError):  # the loop has closed
            job.future.get_loop().call_soon_threadsafe(job.wake)
        return True
