"""Keeping one worker serving, and replacing it when it breaks. Only a few are alive at once.

Guaranteed: a worker gets reviews only once its fingerprint matches, its caches are sent, and it passes the readiness
checks that the worker before it passed. For the first worker that is left to /readyz, where a check can be excluded.
Not guaranteed: that there always is one. While there is none, reviews wait briefly and then get a 429.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic

import msgspec

from webhookd.background import Backoff, wait_for_event
from webhookd.engine.policy_set import PolicySet
from webhookd.errors import LoadError
from webhookd.installation.status import WorkerReplacement, WorkerStatus
from webhookd.logs import log
from webhookd.policy.cache import Cache
from webhookd.policy.extensions import HealthCheck
from webhookd.worker.description import rebuild
from webhookd.worker.handle import Fault, Worker
from webhookd.worker.process import WorkerProcess
from webhookd.worker.settings import WorkerSettings

# One that serves, one that it replaced, and one in which a suspect review runs alone.
MAX_WORKERS = 3
_MAX_WORKERS_ON_TRIAL = 2  # no review is tried again there
# In this time a runaway policy allocates about 100 MiB.
TICK_SECONDS = 0.05
# Probes keep their last result for this long while a worker is replaced.
REPLACEMENT_SECONDS = 10
# If no worker has managed to load for this long, liveness fails, since only restarting the replica can help.
_GIVE_UP_SECONDS = 120
# A later worker may take this much longer to load than the first did.
_EXTRA_LOAD_SECONDS = 10
_EXIT_SECONDS = 3
_MISMATCH = "a new worker loaded other policies than the first did; restart the replica if its files have changed"


class Supervisor:
    policy_set: PolicySet
    _fingerprint: str

    def __init__(self, settings: WorkerSettings, first: WorkerProcess | None = None) -> None:
        self.is_on_trial = False  # nothing that it runs can refuse a write, so its faults fail no probe
        self.serving: Worker | None = None
        self.newest: Worker | None = None  # the one that serves, or will
        self.caches_are_filled: Callable[[], bool] = lambda: True
        self.on_replacement: Callable[[str], None] = lambda _: None
        self._settings = settings
        self._first = first
        self._alive: list[Worker] = []
        self._borrowed: Worker | None = None
        self._changed = asyncio.Event()
        self._ticked = asyncio.Event()
        self._last_results: dict[str, str | None] = {}
        self._served_at = self._loaded_at = -float("inf")
        self._load_problem = ""
        self._load_backoff = Backoff(0.2, 10)
        self._start_at = 0.0
        self._starting = asyncio.Lock()
        self._load_seconds = float("inf")
        self._counts: Counter[tuple[str, str]] = Counter()
        self._recent: deque[WorkerReplacement] = deque(maxlen=10)

    async def load(self) -> PolicySet:
        """Start the first worker, and return what it has loaded. Raises LoadError."""
        first = self.newest = await self._start(self._first)
        while not first.description:
            first.inspect(0)
            if first.fault:
                raise LoadError(first.fault.words)
            await wait_for_event(self._changed, TICK_SECONDS)
            self._changed.clear()
        self.policy_set = await asyncio.to_thread(rebuild, first.description)
        self._fingerprint = first.description.fingerprint
        self._load_seconds = 2 * (monotonic() - first.process.started_at) + _EXTRA_LOAD_SECONDS
        self._tick(0)
        return self.policy_set

    def for_trials(self) -> "Supervisor":
        """Return a second one that loads the same files, for the policies that only warn or audit."""
        second = Supervisor(msgspec.structs.replace(self._settings, may_lead=False))
        second.policy_set, second._fingerprint = self.policy_set, self._fingerprint
        second.is_on_trial, second._load_seconds = True, self._load_seconds
        return second

    @property
    def has_served(self) -> bool:
        return self._served_at > -float("inf")

    @property
    def has_failed(self) -> bool:
        return bool(self._counts)

    async def run(self) -> None:
        ticked_at = monotonic()
        while True:
            await wait_for_event(self._changed, TICK_SECONDS)
            self._changed.clear()
            # If the whole container was throttled or suspended, that is not the worker's silence.
            self._tick(min(monotonic() - ticked_at, 2 * TICK_SECONDS))
            ticked_at = monotonic()
            if self.newest is None and ticked_at >= self._start_at:
                self.newest = await self._start()

    async def close(self) -> None:
        self.serving = self.newest = None
        while self._alive:
            for worker in self._alive:
                worker.stop(_EXIT_SECONDS)
                worker.inspect(0)
            self._alive = [worker for worker in self._alive if not worker.has_ended]
            await asyncio.sleep(0.01)

    async def next_tick(self) -> None:
        await self._ticked.wait()

    @asynccontextmanager
    async def borrow_worker(self) -> AsyncIterator[Worker | None]:
        """Start a worker for one caller alone. It is None if it did not get ready."""
        worker = self._borrowed = await self._start()
        try:
            while not (worker.fault or self._is_ready(worker)):
                await self.next_tick()
            yield None if worker.fault else worker
        finally:
            self._borrowed = None
            worker.process.kill()

    def cache_changed(self, cache: Cache, place: tuple[str, str] | None) -> None:
        for worker in self._alive:
            if worker.caches:
                worker.caches.changed(cache, place)

    def check_result(self, check: HealthCheck) -> str | None:
        """Return why it fails. Before its first run, a readiness check fails and a liveness check passes."""
        results = self._last_results if self._has_served_lately() or not self.newest else self.newest.check_results
        return results.get(check.name, "has not run yet" if check.probe == "readyz" else None)

    def unready_reason(self) -> str | None:
        if self._has_served_lately() or (self.is_on_trial and self.has_served):
            return None
        return self._load_problem or "waiting for a worker to load the policies and caches and pass its checks"

    def dead_reason(self) -> str | None:
        return self.unready_reason() if monotonic() - self._loaded_at > _GIVE_UP_SECONDS else None

    def status(self) -> WorkerStatus:
        counts = [(cause, policy, count) for (cause, policy), count in self._counts.items()]
        return WorkerStatus(
            len(self._alive), sum(worker.process.memory_bytes for worker in self._alive), counts, list(self._recent)
        )

    def _has_served_lately(self) -> bool:
        return self.serving is not None or monotonic() - self._served_at < REPLACEMENT_SECONDS

    async def _start(self, process: WorkerProcess | None = None) -> Worker:
        async with self._starting:
            while len(self._alive) >= (_MAX_WORKERS_ON_TRIAL if self.is_on_trial else MAX_WORKERS):
                for worker in self._retired()[:1]:
                    worker.process.kill()
                await asyncio.sleep(0.005)
                self._tick(0)
            worker = Worker(process or WorkerProcess(self._settings), self._changed.set)
            try:
                await worker.connect()
            finally:
                self._alive.append(worker)  # if we were cancelled, nobody needs it, and the next tick ends it
            return worker

    def _retired(self) -> list[Worker]:
        return [worker for worker in self._alive if worker not in (self.serving, self.newest, self._borrowed)]

    def _tick(self, elapsed: float) -> None:
        for worker in self._alive:
            worker.inspect(elapsed)
            if worker.description and not worker.caches and not worker.fault:
                self._accept(worker, worker.description.fingerprint)
            elif not worker.description and monotonic() - worker.process.started_at > self._load_seconds:
                worker.break_down("load", f"a new worker did not load the policy files in {self._load_seconds:.0f} s")
            self._limit_memory(worker)
        self._alive = [worker for worker in self._alive if not worker.has_ended]
        if self.newest and self.newest.fault:
            self._note_fault(self.newest.fault)
            self.newest = None
        if self.newest and self.newest is not self.serving and self._is_ready(self.newest):
            self.serving = self.newest
        if self.serving and self.serving.is_broken:
            self.serving = None
        if self.serving:
            self._served_at, self._last_results = monotonic(), self.serving.check_results
        if self.serving or (self.newest and self.newest.caches):
            self._loaded_at = monotonic()
        for worker in self._retired():
            if not worker.is_needed:
                worker.stop(_EXIT_SECONDS)
        self._ticked.set()
        self._ticked.clear()

    def _accept(self, worker: Worker, fingerprint: str) -> None:
        if fingerprint != self._fingerprint:
            worker.break_down("load", _MISMATCH)
            return
        worker.accept(self.policy_set)
        self._load_problem = ""

    def _is_ready(self, worker: Worker) -> bool:
        results = worker.check_results
        return self._has_its_data(worker) and all(
            name in results and (results[name] is None or self._last_results.get(name, "") is not None)
            for name in self._readiness_checks
        )

    def _has_its_data(self, worker: Worker) -> bool:
        return bool(worker.caches and worker.caches.is_complete and self.caches_are_filled())

    @property
    def _readiness_checks(self) -> list[str]:
        return [check.name for check in self.policy_set.checks if check.probe == "readyz"]

    def _limit_memory(self, worker: Worker) -> None:
        if worker.has_settled or not self._has_its_data(worker):
            return
        # A worker that needs most of the limit just to start would otherwise be replaced for ever.
        limit = self._settings.memory_bytes and max(self._settings.memory_bytes, 2 * worker.process.memory_bytes)
        worker.has_settled = all(worker.check_results.get(name, "") is None for name in self._readiness_checks)
        # Until then, a readiness check may be loading something.
        worker.memory_limit = limit if worker.has_settled else worker.memory_limit or 2 * limit

    def _note_fault(self, fault: Fault) -> None:
        if self.newest is self.serving:
            self._load_backoff.reset()
        else:
            self._start_at = monotonic() + self._load_backoff.delay()
        if fault.cause == "load":
            message = self._load_problem = fault.words
        else:
            message = str(fault)
        self._counts[fault.cause, fault.culprit] += 1
        self._recent.append(WorkerReplacement(time.time(), fault.cause, fault.culprit, message))
        log.error(
            "replacing the worker: %s", message, extra={"fields": {"policy": fault.culprit, "cause": fault.cause}}
        )
        self.on_replacement(message)
