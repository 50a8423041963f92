"""Running for the Lease, holding it and letting it go. Losing it ends a term, never the process."""

import asyncio
import enum
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from webhookd.background import Backoff, running, wait_for_event
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.lease import Observation, Timing, claim, holder_of, release
from webhookd.cluster.references import Ref
from webhookd.cluster.watch import watch_object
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


class Election:
    def __init__(
        self,
        client: Client,
        ref: Ref,
        identity: str,
        timing: Timing,
        write: Callable[[Object | None, Object], Awaitable[Object]],
        problems: Problems,
    ) -> None:
        """`write` stores a spec, given the Lease as it was read, or None to create it."""
        self.leading = False
        self._client = client
        self._ref = ref
        self._identity = identity
        self._timing = timing
        self._write = write
        self._problems = problems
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
        async with running(lambda: watch_object(self._client, self._ref, self._on_event, self._problems)):
            while not self._stopping.is_set():
                try:
                    await self._run_once(lead, reluctant())
                except Exception as error:  # a bug here must not end the serving
                    log.error("the election failed and starts again", exc_info=error)
                    await wait_for_event(self._stopping, backoff.delay())

    async def _run_once(self, lead: Callable[[], Awaitable[None]], reluctant: bool) -> None:
        self._changed.clear()
        if (free_in := self._observation.free_at(self._identity, self._timing) - monotonic()) > 0:
            await wait_for_event(self._changed, free_in)
            return
        if reluctant:
            await wait_for_event(self._stopping, _HEAD_START_SECONDS)
        started = monotonic()
        if self._stopping.is_set():
            return
        if (attempt := await self._attempt(self._timing.renew_deadline / 2)) is Attempt.HELD:
            await self._serve_term(lead, started)
        elif attempt is not Attempt.HELD_BY_ANOTHER:
            await wait_for_event(self._changed, self._timing.renew_every / 2)

    def _on_event(self, lease: Object | None) -> None:
        self._observation = self._observation.updated(lease, monotonic())
        if holder_of(lease) != self._identity:
            self._changed.set()

    async def _attempt(self, timeout: float) -> Attempt:
        try:
            async with asyncio.timeout(timeout):
                lease = await self._client.get(self._ref)
                self._observation = self._observation.updated(lease, monotonic())
                if self._observation.free_at(self._identity, self._timing) > monotonic():
                    return Attempt.HELD_BY_ANOTHER
                lease = await self._write(lease, claim(lease, self._identity, self._timing, time.time()))
        except TimeoutError:
            self._problems.report(_TOPIC, "the API server did not answer in time; trying again")
            return Attempt.FAILED
        except ApiError as error:
            if error.is_stale and not error.lacks_namespace:
                return Attempt.CONFLICT
            self._problems.report(_TOPIC, f"{error}; trying again")
            return Attempt.FAILED
        self._problems.clear(_TOPIC)
        self._observation = self._observation.updated(lease, monotonic())
        return Attempt.HELD

    async def _serve_term(self, lead: Callable[[], Awaitable[None]], acquired_at: float) -> None:
        log.info("leading", extra={"fields": {"identity": self._identity}})
        self.leading, self._stepping_down = True, False
        work = asyncio.ensure_future(lead())
        work.add_done_callback(lambda done: None if done.cancelled() else self.step_down())
        try:
            reason = await self._keep_renewing(acquired_at)
            stepped_down = self._stepping_down
        finally:
            self.leading = False
            work.cancel()
        log.info("no longer leading: %s", reason)
        await asyncio.wait([work], timeout=self._timing.lease_seconds - self._timing.renew_deadline)
        if not work.done():
            log.error("a leader task ignores its cancellation; the Lease is left to expire")
            await asyncio.wait(
                [work, asyncio.ensure_future(self._stopping.wait())], return_when=asyncio.FIRST_COMPLETED
            )
            return
        if not work.cancelled() and (error := work.exception()):
            log.error("the leader's work failed", exc_info=error)
        await self._release()
        if stepped_down:
            await wait_for_event(self._stopping, 2 * _HEAD_START_SECONDS)

    async def _keep_renewing(self, renewed_at: float) -> str:
        """Return the reason why the term is over."""
        while not self._stopping.is_set() and not self._stepping_down:
            left = renewed_at + self._timing.renew_deadline - monotonic()
            await wait_for_event(self._changed, min(self._timing.renew_every, left))
            self._changed.clear()
            started = monotonic()
            if (left := renewed_at + self._timing.renew_deadline - started) <= 0:
                return "the Lease could not be renewed in time"
            if not self._stopping.is_set() and not self._stepping_down:
                attempt = await self._attempt(min(left, self._timing.renew_deadline / 2))
                if attempt is Attempt.HELD_BY_ANOTHER:
                    return "another replica holds the Lease"
                renewed_at = started if attempt is Attempt.HELD else renewed_at
        return "stopping" if self._stopping.is_set() else "stepping down"

    async def _release(self) -> None:
        with suppress(ApiError, TimeoutError):  # then it expires
            async with asyncio.timeout(self._timing.renew_every):
                lease = await self._client.get(self._ref)
                if lease and holder_of(lease) == self._identity:
                    await self._client.patch(self._ref, lease, {"spec": release(time.time())})
