"""Remembering a registry's answers, and sharing one lookup between all the reviews that wait for it.

A lookup outlives the review that started it, so that a retry finds the answer. While a registry fails, the last
success is served for a day, with a warning.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from webhookd.errors import describe_exception
from webhookd.kube.images import Image
from webhookd.policy.registries import ImageAnswer
from webhookd.signatures.registry import Unavailable

# Short, since the usual cause is that `cosign sign` has not finished yet.
VIOLATION_SECONDS = 10
ERROR_SECONDS = 2
OUTAGE_SECONDS = 24 * 3600
LOOKUP_SECONDS = 30
# A lookup is overdue only after a review has waited this long for it.
_LONG_WAIT_SECONDS = 1
# Successes and failures have separate caches, so that bad images cannot evict good ones.
MAX_SUCCESSES, MAX_FAILURES = 10_000, 1000
MAX_LOOKUPS = 256
# Each may hold a body of 4 MiB.
_AT_ONCE_PER_REGISTRY = 8
# Half of the above, so that a Pod with hundreds of images leaves room for everyone else's.
_AT_ONCE_PER_REVIEW = 4


def review_share() -> asyncio.Semaphore:
    """One review holds a place in it for each lookup that it has started and that has not ended."""
    return asyncio.Semaphore(_AT_ONCE_PER_REVIEW)


class _Remembered(NamedTuple):
    answer: ImageAnswer
    at: float


@dataclass
class _Lookup:
    task: asyncio.Task[ImageAnswer]
    is_overdue: bool = False  # a review has waited for it in vain, so others need not


class Lookups:
    def __init__(
        self,
        look_up: Callable[[Image], Awaitable[ImageAnswer]],
        seconds: float,
        patience: float,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        """`look_up` raises Unavailable. A success is cached for `seconds`.

        After that a review waits up to `patience` seconds for a fresh answer, and then uses the old one.
        """
        self._look_up = look_up
        self._seconds = seconds
        self._patience = patience
        self._clock = clock
        self._successes: dict[Image, _Remembered] = {}
        self._failures: dict[Image, _Remembered] = {}
        self._running: dict[Image, _Lookup] = {}
        self._turns: dict[str, asyncio.Semaphore] = {}

    async def answers(
        self, images: Sequence[Image], by: float, share: asyncio.Semaphore | None = None
    ) -> list[ImageAnswer]:
        """Return one answer for each image, no later than the monotonic time `by`."""
        found = {image: answer for image in images if (answer := self._remembered(image))}
        if unknown := [image for image in images if image not in found]:
            share, refresh_by = share or review_share(), min(monotonic() + self._patience, by)
            asked = (self._ask(image, refresh_by if self._last_success(image) else by, share) for image in unknown)
            found.update(zip(unknown, await asyncio.gather(*asked), strict=True))
        return [self._through_outage(image, found[image]) if found[image].error else found[image] for image in images]

    async def _ask(self, image: Image, by: float, share: asyncio.Semaphore) -> ImageAnswer:
        if image not in self._running:
            try:
                async with asyncio.timeout(by - monotonic()):
                    await share.acquire()
            except TimeoutError:
                return _late(image)
            if answer := self._remembered(image) or self._begin(image):
                share.release()
                return answer
            self._running[image].task.add_done_callback(lambda _: share.release())
        return await _wait_for(self._running[image], image, by)

    async def aclose(self) -> None:
        tasks = [lookup.task for lookup in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _remembered(self, image: Image) -> ImageAnswer | None:
        if (found := self._successes.get(image)) and self._clock() - found.at < self._seconds:
            return found.answer
        if found := self._failures.get(image):
            seconds = ERROR_SECONDS if found.answer.error else VIOLATION_SECONDS
            return found.answer if self._clock() - found.at < seconds else None
        return None

    def _last_success(self, image: Image) -> _Remembered | None:
        found = self._successes.get(image)
        return found if found and self._clock() - found.at < OUTAGE_SECONDS else None

    def _through_outage(self, image: Image, failure: ImageAnswer) -> ImageAnswer:
        if not (last := self._last_success(image)):
            return failure
        minutes = max(1, round((self._clock() - last.at) / 60))
        return last.answer._replace(warning=f"an answer from {minutes} min ago was used, since {failure.error}")

    def _begin(self, image: Image) -> ImageAnswer | None:
        """Return an error if there is no room for another lookup."""
        if image not in self._running:
            if sum(other.registry == image.registry for other in self._running) >= MAX_LOOKUPS:
                return ImageAnswer(error=f"{MAX_LOOKUPS} other images are waiting for {image.registry}")
            self._running[image] = _Lookup(asyncio.create_task(self._run(image)))
        return None

    async def _run(self, image: Image) -> ImageAnswer:
        turn = self._turns.setdefault(image.registry, asyncio.Semaphore(_AT_ONCE_PER_REGISTRY))
        try:
            async with asyncio.timeout(LOOKUP_SECONDS), turn:
                answer = await self._look_up(image)
        except Unavailable as failure:
            answer = ImageAnswer(error=str(failure))
        except TimeoutError:
            answer = _late(image)
        except Exception as error:  # a reply that nobody foresaw is an outage like any other
            answer = ImageAnswer(error=f"its lookup raised {describe_exception(error)}")
        finally:
            del self._running[image]
        if not answer.error:
            self._successes.pop(image, None)
        self._failures.pop(image, None)
        kept, limit = (self._successes, MAX_SUCCESSES) if answer.digest else (self._failures, MAX_FAILURES)
        kept[image] = _Remembered(answer, self._clock())
        if len(kept) > limit:
            del kept[next(iter(kept))]
        return answer


async def _wait_for(lookup: _Lookup, image: Image, by: float) -> ImageAnswer:
    if not (lookup.task.done() or lookup.is_overdue) and (seconds := by - monotonic()) > 0:
        await asyncio.wait([lookup.task], timeout=seconds)
        lookup.is_overdue |= seconds > _LONG_WAIT_SECONDS
    return lookup.task.result() if lookup.task.done() else _late(image)


def _late(image: Image) -> ImageAnswer:
    return ImageAnswer(error=f"{image.registry} did not answer in time", is_late=True)
