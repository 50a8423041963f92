"""Competing for the Lease, renewing it and releasing it. A replica that loses it stops leading, and goes on serving."""

import asyncio
import enum
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Protocol

from webhookd.background import Backoff, running, wait_for_event
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.lease import Observation, Timing, claim, holder_of, release
from webhookd.kube.objects import Object
from webhookd.logs import Problems, log

_TOPIC = "the Lease"
# A replica that is unready, or has no certificate to offer, waits this long so that another wins.
_HEAD_START_SECONDS = 1


class Attempt(enum.Enum):
    HELD = enum.auto()
    HELD_BY_ANOTHER = enum.auto()
    CONFLICT = enum.auto()
    FAILED = enum.auto()


class LeaseStore(Protocol):
    async def read(self) -> Object | None: ...
    async def write(self, read: Object | None, spec: Object) -> Object:
        """Create the Lease if `read` is None, and otherwise change it only if it is still as it was read."""

    async def watch(self, seen: Callable[[Object | None], None]) -> None: ...


class Election:
    def __init__(
        self,
        store: LeaseStore,
        identity: str,
        timing: Timing,
        problems: Problems,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self.leading = False
        self.held_until = 0.0  # when the term ends unless the Lease is renewed, on `clock`
        self._store = store
        self._identity = identity
        self._timing = timing
        self._problems = problems
        self._clock = clock
        self._observation = Observation()
        self._changed = asyncio.Event()
        self._stopping = asyncio.Event()
        self._stepping_down = False

    def stop(self) -> None:
        self._stopping.set()
        self._changed.set()

    def step_down(self) -> None:
        self._stepping_down = True
        self._changed.set()

    async def run(self, lead: Callable[[], Awaitable[None]], reluctant: Callable[[], bool]) -> None:
        """Call `lead` for each term, until `stop`. It is cancelled when the term ends."""
        backoff = Backoff(0.5, 10)
        async with running(lambda: self._store.watch(self._on_event)):
            while not self._stopping.is_set():
                try:
                    await self._run_once(lead, reluctant())
                except Exception as error:  # a bug here must not end the serving
                    log.error("the election failed and starts again", exc_info=error)
                    await wait_for_event(self._stopping, backoff.delay())

    async def _run_once(self, lead: Callable[[], Awaitable[None]], reluctant: bool) -> None:
        self._changed.clear()
        if (free_in := self._observation.free_at(self._identity, self._timing) - self._clock()) > 0:
            await wait_for_event(self._changed, free_in)
            return
        if reluctant:
            await wait_for_event(self._stopping, _HEAD_START_SECONDS)
        started = self._clock()
        if self._stopping.is_set():
            return
        if (attempt := await self._attempt(self._timing.renew_deadline / 2)) is Attempt.HELD:
            await self._serve_term(lead, started)
        elif attempt is not Attempt.HELD_BY_ANOTHER:
            await wait_for_event(self._changed, self._timing.renew_every / 2)

    def _on_event(self, lease: Object | None) -> None:
        self._observation = self._observation.updated(lease, self._clock())
        if holder_of(lease) != self._identity:
            self._changed.set()

    async def _attempt(self, timeout: float) -> Attempt:
        try:
            async with asyncio.timeout(timeout):
                lease = await self._store.read()
                self._observation = self._observation.updated(lease, self._clock())
                if self._observation.free_at(self._identity, self._timing) > self._clock():
                    return Attempt.HELD_BY_ANOTHER
                lease = await self._store.write(lease, claim(lease, self._identity, self._timing, time.time()))
        except TimeoutError:
            self._problems.report(_TOPIC, "the API server did not answer in time; trying again")
            return Attempt.FAILED
        except ApiError as error:
            if error.is_stale and not error.lacks_namespace:
                return Attempt.CONFLICT
            self._problems.report(_TOPIC, f"{error}; trying again")
            return Attempt.FAILED
        self._problems.clear(_TOPIC)
        self._observation = self._observation.updated(lease, self._clock())
        return Attempt.HELD

    async def _serve_term(self, lead: Callable[[], Awaitable[None]], acquired_at: float) -> None:
        log.info("leading", extra={"fields": {"identity": self._identity}})
        self.leading, self._stepping_down = True, False
        self.held_until = acquired_at + self._timing.renew_deadline
        work = asyncio.ensure_future(lead())
        work.add_done_callback(lambda done: None if done.cancelled() else self.step_down())
        try:
            reason = await self._keep_renewing()
            stepped_down = self._stepping_down
        finally:
            self.leading = False
            work.cancel()
        log.info("no longer leading: %s", reason)
        await asyncio.wait([work], timeout=self._timing.stop_seconds)
        if not work.done():
            log.error("the leader's work has not ended; the Lease is left to expire")
            await asyncio.wait(
                [work, asyncio.ensure_future(self._stopping.wait())], return_when=asyncio.FIRST_COMPLETED
            )
            return
        if not work.cancelled() and (error := work.exception()):
            log.error("the leader's work failed", exc_info=error)
        await self._release()
        if stepped_down:
            await wait_for_event(self._stopping, 2 * _HEAD_START_SECONDS)

    async def _keep_renewing(self) -> str:
        """Return the reason why the term is over."""
        while not self._stopping.is_set() and not self._stepping_down:
            left = self.held_until - self._clock()
            await wait_for_event(self._changed, min(self._timing.renew_every, left))
            self._changed.clear()
            started = self._clock()
            if (left := self.held_until - started) <= 0:
                return "the Lease could not be renewed in time"
            if not self._stopping.is_set() and not self._stepping_down:
                attempt = await self._attempt(min(left, self._timing.renew_deadline / 2))
                if attempt is Attempt.HELD_BY_ANOTHER:
                    return "another replica holds the Lease"
                if attempt is Attempt.HELD:
                    self.held_until = started + self._timing.renew_deadline
        return "stopping" if self._stopping.is_set() else "stepping down"

    async def _release(self) -> None:
        with suppress(ApiError, TimeoutError):  # then it expires
            async with asyncio.timeout(self._timing.renew_every):
                lease = await self._store.read()
                if lease and holder_of(lease) == self._identity:
                    await self._store.write(lease, release(time.time()))
