"""Running users' functions in this process, within their deadlines.

Nothing is interrupted. A call that is late is abandoned, and counts as stuck until it returns. A call that blocks the
event loop or holds the GIL stops everything here, which is why a replica runs this in a worker.
"""

import asyncio
import inspect
from collections.abc import Callable, Collection, Sequence
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from webhookd.admission.review import Review
from webhookd.engine.answer import Answer, not_run, out_of_time
from webhookd.engine.calls import InvalidPolicyResult, encode_as_json, record_error, refuse_lookalikes
from webhookd.policy.context import Context, Deadline, current_context
from webhookd.policy.definition import Policy
from webhookd.policy.extensions import Conversion
from webhookd.worker.batch import Announce, Batch
from webhookd.worker.threads import DEFAULT_THREADS, ThreadPool

# A policy that was late after waiting this long for a thread may only have been short of time.
_LONG_WAIT_SECONDS = 0.1


class StuckCall(NamedTuple):
    name: str
    since: float


def _tell_nobody(_: str | None) -> None:
    pass


class Runner:
    def __init__(self, threads: int = DEFAULT_THREADS) -> None:
        self.stuck: dict[asyncio.Future[None], StuckCall] = {}
        self.threads = ThreadPool(threads)
        self._editors: set[Policy] = set()  # validators that have been seen to edit the object

    async def run(
        self, policies: Sequence[Policy], review: Review, context: Context, announce: Announce = _tell_nobody
    ) -> list[Answer]:
        """Return one answer for each policy. A mutator sees the edits of those that finished before it."""
        token = current_context.set(context)
        try:
            return await self._run(policies, review, context.deadline, self._editors, announce)
        finally:
            current_context.reset(token)

    async def _run(
        self,
        policies: Sequence[Policy],
        review: Review,
        deadline: Deadline,
        editors: Collection[Policy],
        announce: Announce,
    ) -> list[Answer]:
        batch = Batch(policies, review, deadline.at, editors, announce)
        answers = await self._run_batch(batch, len(policies), deadline)
        if batch.closed:
            deadline.extend()
        if not policies[0].mutates and batch.shared.was_edited():
            # One validator may have hidden something from the next, so each that answered runs again on its own copy.
            finished = policies[: min(len(batch.answers), len(answers))]
            if len(policies) == 1:
                answers[0].edits_object = True
            elif finished:
                answers[: len(finished)] = await self._run(finished, review, deadline, finished, announce)
            self._editors.update(
                policy for policy, answer in zip(policies, answers, strict=False) if answer.edits_object
            )
        if rest := policies[len(answers) :]:
            if monotonic() >= deadline.at:
                return answers + [out_of_time(policies[len(answers) - 1].name) for _ in rest]
            return answers + await self._run(rest, batch.review, deadline, editors, announce)
        return answers

    async def _run_batch(self, batch: Batch, count: int, deadline: Deadline) -> list[Answer]:
        """Return fewer than `count` answers only if the last one is late."""
        waited = 0.0
        while policy := batch.next:
            if policy.body.is_async:
                running: asyncio.Future[None] = asyncio.create_task(batch.run_async())
            else:
                if not self.threads.try_to_take(policy):
                    queued_at = monotonic()
                    if not await self.threads.wait_to_take(policy, deadline.start_by()):
                        return batch.answers + not_run(count - len(batch.answers))
                    waited += monotonic() - queued_at
                running = self.threads.start(policy, batch.run_plain)
            await _wait_until(running, deadline.at)
            if not running.done():
                self._abandon(running, (batch.next or policy).name)
                break
        if len(batch.answers) == count:
            return batch.answers
        answers = batch.close_as_late()
        if waited > _LONG_WAIT_SECONDS and answers[-1].failure == "timeout" and not answers[-1].violations:
            answers[-1].failure = "overloaded"
        return answers

    async def call(
        self, name: str, function: Callable[..., Any], arguments: Sequence[Any], due: float
    ) -> tuple[Any, Answer]:
        """Call a function that is not a policy, plain or async. Return its result, and what went wrong."""
        results: list[Any] = []
        answer = Answer()

        def call_plain() -> None:
            try:
                results.append(function(*arguments))
            except BaseException as error:  # sys.exit() too
                record_error(answer, error)

        async def call_async() -> None:
            try:
                results.append(await function(*arguments))
            except BaseException as error:
                record_error(answer, error)

        if inspect.iscoroutinefunction(function):
            running: asyncio.Future[None] = asyncio.create_task(call_async())
        elif self.threads.try_to_take(name) or await self.threads.wait_to_take(name, (monotonic() + due) / 2):
            running = self.threads.start(name, call_plain)
        else:
            return None, Answer(failure="overloaded", reason="got no thread in time")
        await _wait_until(running, due)
        if not running.done() or monotonic() > due:
            self._abandon(running, name)
            return None, Answer(failure="timeout", reason="did not answer in time")
        return next(iter(results), None), answer

    async def convert(self, conversion: Conversion, encoded: bytes, version: str, deadline: Deadline) -> Answer:
        """`encoded` is a JSON list of objects, and so is the answer's `edited`."""
        objects = msgspec.json.decode(encoded)

        def keep(results: list[Any]) -> bytes:
            if wrong := [result for result in results if result is not None]:
                raise InvalidPolicyResult(
                    f"returned a {type(wrong[0]).__name__}; edit the object in place and return nothing"
                )
            converted = encode_as_json(objects)
            refuse_lookalikes(objects)
            return converted

        def convert_plain() -> bytes:
            return keep([conversion.function(obj, version) for obj in objects])

        async def convert_async() -> bytes:
            return keep([await conversion.function(obj, version) for obj in objects])

        work = convert_async if inspect.iscoroutinefunction(conversion.function) else convert_plain
        converted, answer = await self.call(conversion.name, work, (), deadline.second_chance)
        answer.edited = converted or b""
        return answer

    def _abandon(self, running: asyncio.Future[None], name: str) -> None:
        if isinstance(running, asyncio.Task):
            running.cancel()
        self.stuck[running] = StuckCall(name, monotonic())
        running.add_done_callback(self.stuck.pop)


async def _wait_until(running: asyncio.Future[None], due: float) -> None:
    """Like asyncio.wait with a timeout, at a fraction of its cost."""
    loop = running.get_loop()
    woken = loop.create_future()

    def wake(_: object = None) -> None:
        if not woken.done():
            woken.set_result(None)

    running.add_done_callback(wake)
    timer = loop.call_later(due - monotonic(), wake)
    try:
        await woken
    finally:
        timer.cancel()
