"""One worker, as the server sees it: what it has loaded, its unanswered calls, and what is wrong with it."""

import asyncio
import itertools
from collections.abc import Callable
from time import monotonic
from typing import Literal, NamedTuple

from webhookd.engine.answer import Answer
from webhookd.engine.policy_set import PolicySet
from webhookd.worker.blame import Suspect, prime_suspect
from webhookd.worker.cache_copies import CacheSender
from webhookd.worker.description import Description
from webhookd.worker.messages import (
    Channel,
    Checked,
    Clogged,
    Fetch,
    Job,
    Loaded,
    LoadFailed,
    Replied,
    TaskFailed,
    ToServer,
)
from webhookd.worker.process import WorkerProcess
from webhookd.worker.progress import A_CHECK, SLOTS

# Ten missed heartbeats. It leaves a review with the default timeout three seconds to be answered by a new worker.
FROZEN_SECONDS = 1
# A thread that uses this much CPU while the worker is silent is the one that holds the GIL.
_BUSY_SECONDS = 0.05
# A worker that beats this often with a message unread, or with a job unanswered after its deadline, does no work.
_IDLE_BEATS = 10
Cause = Literal["frozen", "died", "memory", "stuck", "load"]


class Fault(NamedTuple):
    cause: Cause
    words: str  # what the culprit did, such as "froze its worker"
    culprit: str = ""  # empty if it was no policy

    def __str__(self) -> str:
        return f"{self.culprit or 'a check, a leader task or something outside webhookd'} {self.words}"


class Call:
    """One job in one worker."""

    __slots__ = (
        "_woken",
        "answers",
        "broken_by",
        "due",
        "earlier_breaks",
        "is_prime_suspect",
        "is_wanted",
        "slot",
        "was_running",
    )

    def __init__(self, slot: int, due: float, earlier_breaks: int) -> None:
        self.slot = slot
        self.due = due
        self.earlier_breaks = earlier_breaks
        self.answers: list[Answer] | None = None
        self.is_wanted = True
        # These three are set if the worker breaks.
        self.broken_by: Fault | None = None
        self.was_running: str | None = None
        self.is_prime_suspect = False
        self._woken: asyncio.Future[None] | None = None

    async def wait(self, until: float) -> None:
        """Return when the worker answers, breaks or ends, and at the latest at `until`."""
        loop = asyncio.get_running_loop()
        self._woken = loop.create_future()
        timer = loop.call_later(until - monotonic(), self.wake)
        try:
            await self._woken
        finally:
            timer.cancel()

    def wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)


class Worker:
    def __init__(self, process: WorkerProcess, changed: Callable[[], None]) -> None:
        self.process = process
        self.channel = Channel(ToServer, self._receive, changed)
        self.description: Description | None = None
        self.caches: CacheSender | None = None  # set once its description has been accepted
        self.check_results: dict[str, str | None] = {}
        self.fault: Fault | None = None  # the first reason to replace it
        self.is_broken = False  # it takes no more work, whereas a worker with only a fault serves until it is replaced
        self.has_ended = False
        self.runs_tasks = False
        self.on_task_failure: Callable[[str, str], None] = lambda *_: None
        self.memory_limit = 0
        self.has_settled = False  # its readiness checks have passed, so its memory limit is final
        self._changed = changed
        self._calls: dict[int, Call] = {}  # by the job's number
        self._numbers = itertools.count()
        self._free_slots = list(range(SLOTS))
        self._beats = self._turns = self._bytes_read = 0.0
        self._idle_beats = 0
        self._oldest: Call | None = None
        self._silent_for = 0.0
        self._cpu_before: dict[int, float] | None = None
        self._check_seconds = 0.0
        self._kill_at: float | None = None
        self._sending: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self.channel, sock=self.process.socket)

    def accept(self, policy_set: PolicySet) -> None:
        self.process.progress.learn_names(policy_set)
        self._check_seconds = max((check.timeout_seconds for check in policy_set.checks), default=0)
        self.caches = CacheSender(policy_set.caches, self.channel)
        self._sending = asyncio.create_task(self.caches.run())

    def send(self, job: Job, earlier_breaks: int = 0) -> Call | None:
        """Return None if it has too much to do already."""
        if not self._free_slots:
            return None
        job.slot, job.number = self._free_slots.pop(), next(self._numbers)
        self.channel.send(job)
        call = self._calls[job.number] = Call(job.slot, job.deadline.reply_by, earlier_breaks)
        return call

    @property
    def is_needed(self) -> bool:
        return any(call.is_wanted for call in self._calls.values())

    def inspect(self, elapsed: float) -> None:
        """Look for a fault. `elapsed` leaves out time in which the server itself did not run."""
        if self.has_ended:
            return
        if ending := self.process.how_it_ended():
            self.has_ended = True
            self.channel.close()
            if self._sending:
                self._sending.cancel()
            if self.description:
                self.break_down("died", f"ended its worker ({ending})")
            else:
                self.break_down("load", f"a policy file ended the process while it was loading ({ending})")
            self.process.progress.close()
        elif self.memory_limit and self.process.memory_bytes > self.memory_limit:
            self.break_down("memory", f"took its worker past {self.memory_limit // 2**20} MiB")
            self.process.kill()
        elif self._kill_at and monotonic() > self._kill_at:
            self.process.kill()
        elif self.description and not self.is_broken:
            self._listen_for_heartbeat(elapsed)

    def _listen_for_heartbeat(self, elapsed: float) -> None:
        progress = self.process.progress
        if progress.beats != self._beats:
            self._beats, self._silent_for, self._cpu_before = progress.beats, 0, None
            self._look_for_idling()
            return
        self._silent_for += elapsed
        if self._cpu_before is None and self._silent_for > FROZEN_SECONDS / 4:
            self._cpu_before = self.process.thread_seconds()
        if self._silent_for >= max(FROZEN_SECONDS, self._check_seconds if progress.on_loop == A_CHECK else 0):
            before = self._cpu_before or {}
            used = {thread: now - before.get(thread, 0) for thread, now in self.process.thread_seconds().items()}
            busy = [thread for thread in used if used[thread] > _BUSY_SECONDS]
            self.break_down("frozen", "froze its worker", max(busy, key=used.__getitem__, default=None))
            self.process.lower_priority()

    def _look_for_idling(self) -> None:
        """A policy may have closed the worker's socket, or ended the task of a job."""
        if self._turns == self.process.progress.turns:
            return
        self._turns, read = self.process.progress.turns, self.process.progress.bytes_read
        is_deaf = read == self._bytes_read < self.channel.bytes_sent
        # Only the oldest counts, so that a worker which is late with one job after another is not taken for idle.
        oldest = next(iter(self._calls.values()), None)
        has_lost_a_job = oldest is not None and oldest is self._oldest and monotonic() > oldest.due
        self._oldest = oldest
        self._bytes_read, self._idle_beats = read, self._idle_beats + 1 if is_deaf or has_lost_a_job else 0
        if self._idle_beats > _IDLE_BEATS:
            self.break_down("stuck", "left its worker running but not answering")

    def break_down(self, cause: Cause, words: str, busy_thread: int | None = None) -> None:
        if not self.is_broken:
            progress = self.process.progress
            suspects = [
                Suspect(call.slot, name, progress.started(call.slot), progress.thread(call.slot), call.earlier_breaks)
                for call in self._calls.values()
                if (name := progress.running(call.slot))
            ]
            prime = prime_suspect(suspects, busy_thread, progress.on_loop)
            fault = Fault(cause, words, prime.policy if prime else "")
            self.fault, self.is_broken = self.fault or fault, True
            for call in self._calls.values():
                call.broken_by, call.was_running = fault, progress.running(call.slot)
                call.is_prime_suspect = prime is not None and prime.slot == call.slot
            self._changed()
        for call in self._calls.values():
            call.wake()

    def stop(self, grace_seconds: float) -> None:
        """Hang up, so that it cancels its leader tasks and exits. It is killed if it does not."""
        if self.is_broken or not self.description:
            self.process.kill()
        elif not self._kill_at:
            self._kill_at = monotonic() + grace_seconds
            self.channel.close()

    def _receive(self, message: ToServer) -> None:
        if isinstance(message, Replied):
            if call := self._calls.pop(message.number, None):
                self._free_slots.append(call.slot)
                call.answers = message.answers
                call.wake()
            else:
                self.break_down("stuck", "made its worker answer a call twice")
            return
        if isinstance(message, Loaded):
            self.description = message.description
        elif isinstance(message, LoadFailed):
            self.break_down("load", message.error)
        elif isinstance(message, Checked):
            self.check_results[message.name] = message.failure
        elif isinstance(message, TaskFailed):
            self.on_task_failure(message.name, message.cause)
        elif isinstance(message, Clogged):
            self.fault = self.fault or Fault("stuck", "left calls stuck in its worker", message.name)
        elif isinstance(message, Fetch):
            if self.caches:
                self.caches.fetch(message)
        else:
            self.runs_tasks = False
        self._changed()
