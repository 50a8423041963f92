"""Sending users' Python to the worker, and getting an answer in time whatever happens to that worker.

When a worker breaks, a job that was not running a policy is innocent: it goes to the next worker, or gets a 429. A job
that was running one may be the cause, so it gets one more try and never a 429. The job that started last is the
likeliest cause, and has that try in a worker of its own.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from webhookd.admission.review import Review
from webhookd.engine.answer import Answer, not_run, out_of_time
from webhookd.policy.context import Context, Deadline
from webhookd.policy.definition import Policy
from webhookd.policy.extensions import Conversion
from webhookd.worker.handle import Call, Worker
from webhookd.worker.messages import Convert, Job, Run
from webhookd.worker.supervisor import Supervisor


class _PolicyBrokeWorker(Exception):
    def __init__(self, name: str, answer: Answer) -> None:
        self.name = name
        self.answer = answer


class Dispatcher:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._one_alone = asyncio.Lock()

    async def run(self, policies: Sequence[Policy], review: Review, context: Context) -> list[Answer]:
        deadline, names = context.deadline, [policy.name for policy in policies]
        try:
            answers = await self._submit(Run.of(names, review, deadline))
        except _PolicyBrokeWorker as broken:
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

    async def convert(self, conversion: Conversion, objects: bytes, version: str, deadline: Deadline) -> Answer:
        try:
            return (await self._submit(Convert(0, deadline.start_by(), deadline, [conversion.name], objects, version)))[
                0
            ]
        except _PolicyBrokeWorker as broken:
            return broken.answer

    async def _submit(self, job: Job) -> list[Answer]:
        while (worker := self._supervisor.serving or await self._next_worker(job)) and (call := worker.send(job)):
            try:
                await call.wait(job.deadline.reply_by)
                if call.answers is not None:
                    return call.answers
                if call.was_running:
                    return await self._try_again(job, worker, call)
                if not worker.breakage:
                    if late := worker.process.progress.running(call.slot):
                        raise _PolicyBrokeWorker(late, Answer(failure="timeout", reason="did not answer in time"))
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

    async def _try_again(self, job: Job, worker: Worker, first: Call) -> list[Answer]:
        """A worker that was only slow may still answer the first try, so take whichever answer comes first."""
        job.start_by = job.deadline.at
        second = self._run_alone(job) if first.is_prime_suspect else self._run_in_next_worker(job)
        tries = [asyncio.create_task(_answers_of(worker, first, job)), asyncio.create_task(second)]
        try:
            with suppress(TimeoutError):
                for finished in asyncio.as_completed(tries, timeout=job.deadline.at - monotonic()):
                    if (answers := await finished) and all(answer.failure != "overloaded" for answer in answers):
                        return answers
        finally:
            for attempt in tries:
                attempt.cancel()
        assert first.was_running and worker.breakage
        cause = worker.breakage
        reason = cause.words if first.is_prime_suspect else f"was running when {cause.culprit} {cause.words}"
        raise _PolicyBrokeWorker(
            first.was_running, Answer(failure="timeout" if cause.cause == "frozen" else "error", reason=reason)
        )

    async def _run_alone(self, job: Job) -> list[Answer] | None:
        async with self._one_alone, self._supervisor.borrow_worker() as worker:
            call = worker and worker.send(job)
            return await _answers_of(worker, call, job) if worker and call else None

    async def _run_in_next_worker(self, job: Job) -> list[Answer] | None:
        while (worker := await self._next_worker(job)) and (call := worker.send(job)):
            try:
                await call.wait(job.deadline.at)
                if call.was_running or not worker.breakage or call.answers is not None:
                    return await _answers_of(worker, call, job)
            finally:
                call.is_wanted = False
        return None


async def _answers_of(worker: Worker, call: Call, job: Job) -> list[Answer] | None:
    while call.answers is None and not worker.has_ended and monotonic() < job.deadline.at:
        await call.wait(job.deadline.at)
    return call.answers
