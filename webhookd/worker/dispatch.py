"""Sending jobs to the worker, and answering in time even if the worker breaks.

A job that was not running a policy when its worker broke goes to the next worker, or gets a 429. A job that was running
one may have caused the fault, so it is retried and never gets a 429. The likeliest cause, the prime suspect, is retried
alone in a worker of its own. The others are retried together in the next worker.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from webhookd.admission.review import Review
from webhookd.engine.answer import Answer, not_run, out_of_time
from webhookd.policy.context import LONGEST_TIMEOUT_SECONDS, Context, Deadline
from webhookd.policy.definition import Policy
from webhookd.policy.extensions import Conversion
from webhookd.worker.handle import Call, Worker
from webhookd.worker.messages import Configure, Convert, Job, Run
from webhookd.worker.supervisor import Supervisor

# A job that is not the prime suspect is retried at most twice, in case the first guess at the suspect was wrong.
_MAX_BREAKS = 3


class _NoAnswer(Exception):
    """The worker did not reply, so the server answers for the policy that was running."""

    def __init__(self, name: str, answer: Answer) -> None:
        self.name = name
        self.answer = answer


class Dispatcher:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._one_alone = asyncio.Lock()

    async def run(self, policies: Sequence[Policy], review: Review, context: Context) -> list[Answer]:
        deadline, names = context.deadline, [policy.name for policy in policies]
        *used, item = policies[0].body.uses or ("",)  # a set's policy comes alone
        try:
            answers = await self._submit(Run.of(used or names, review, deadline, item))
        except _NoAnswer as broken:
            if used:
                return [broken.answer]
            # The others are still heard: if the entry ignores failures, one of them may have to refuse.
            deadline.extend()
            others = [policy for policy in policies if policy.name != broken.name]
            in_time = others and monotonic() < deadline.at
            answers = await self.run(others, review, context) if in_time else not_run(len(others))
            answers = [out_of_time(broken.name) if answer.failure == "overloaded" else answer for answer in answers]
            answers.insert(names.index(broken.name), broken.answer)
        if monotonic() > deadline.at:
            deadline.extend()
        return answers

    async def configure(self, name: str, item: str) -> Answer:
        deadline = Deadline.after(LONGEST_TIMEOUT_SECONDS)
        with suppress(_NoAnswer):
            return (await self._submit(Configure(0, 0, deadline.start_by(), deadline, [name], item)))[0]
        return Answer(failure="overloaded")

    async def convert(self, conversion: Conversion, objects: bytes, version: str, deadline: Deadline) -> Answer:
        try:
            (answer,) = await self._submit(
                Convert(0, 0, deadline.start_by(), deadline, [conversion.name], objects, version)
            )
        except _NoAnswer as broken:
            return broken.answer
        return answer

    async def _submit(self, job: Job) -> list[Answer]:
        while (worker := self._supervisor.serving or await self._next_worker(job)) and (call := worker.send(job)):
            try:
                await call.wait(job.deadline.reply_by)
                if call.answers is not None:
                    return call.answers
                if call.was_running:
                    return await self._first_answer(job, worker, call)
                if not call.broken_by:
                    progress = worker.process.progress
                    if (late := progress.running(call.slot)) and progress.on_loop in (None, call.slot):
                        raise _NoAnswer(late, Answer(failure="timeout", reason="did not answer in time"))
                    break
            finally:
                call.is_wanted = False
        return not_run(len(job.names))

    async def _next_worker(self, job: Job) -> Worker | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(job.start_by - monotonic()):
                while not self._supervisor.serving:
                    await self._supervisor.next_tick()
        return self._supervisor.serving

    async def _first_answer(self, job: Job, worker: Worker, first: Call) -> list[Answer]:
        """A worker that was only slow may still answer, so take that or the new try's answer, whichever comes first."""
        job.start_by = job.deadline.at
        broken = [first]
        tries = [asyncio.create_task(_answers_of(worker, first, job)), asyncio.create_task(self._retry(job, broken))]
        try:
            with suppress(TimeoutError):
                for finished in asyncio.as_completed(tries, timeout=job.deadline.at - monotonic()):
                    if (answers := await finished) and all(answer.failure != "overloaded" for answer in answers):
                        return answers
        finally:
            for attempt in tries:
                attempt.cancel()
        name, fault = broken[-1].was_running, broken[-1].broken_by
        assert name and fault
        reason = fault.words if broken[-1].is_prime_suspect else f"was running when {fault}"
        raise _NoAnswer(
            name, Answer(failure="timeout" if fault.cause == "frozen" else "error", reason=reason, is_lost=True)
        )

    async def _retry(self, job: Job, broken: list[Call]) -> list[Answer] | None:
        """Each further call that is running when its worker breaks is added to `broken`."""
        while not broken[-1].is_prime_suspect:
            worker = await self._next_worker(job) if len(broken) < _MAX_BREAKS else None
            if not (worker and (call := worker.send(job, len(broken)))):
                return None
            try:
                await call.wait(job.deadline.at)
            finally:
                call.is_wanted = False
            if not call.broken_by:
                return call.answers
            if call.was_running:
                broken.append(call)
        if self._supervisor.is_on_trial:
            return None  # another try would hold up the write, for an answer that cannot refuse it
        await self._next_worker(job)  # everyone else is waiting for that one, so it gets the CPU first
        async with self._one_alone, self._supervisor.borrow_worker() as alone:
            call = alone.send(job) if alone else None
            return await _answers_of(alone, call, job) if alone and call else None


async def _answers_of(worker: Worker, call: Call, job: Job) -> list[Answer] | None:
    while call.answers is None and not worker.has_ended and monotonic() < job.deadline.at:
        await call.wait(job.deadline.at)
    return call.answers
