"""The worker's main loop: answering the server's jobs, running the health checks, and writing the heartbeat."""

import asyncio
import os
import socket
from collections import Counter
from functools import partial
from time import monotonic

import msgspec

from webhookd.background import running
from webhookd.engine.answer import Answer, not_run
from webhookd.engine.calls import end_if_forked, record_error
from webhookd.engine.policy_set import PolicySet
from webhookd.errors import LoadError
from webhookd.loading.assembly import with_gates_from_python
from webhookd.logs import log
from webhookd.policy.context import Context
from webhookd.policy.extensions import HealthCheck
from webhookd.worker.cache_copies import CacheCopies
from webhookd.worker.configuring import Configurer
from webhookd.worker.description import describe_policy
from webhookd.worker.leader_tasks import LeaderTasks
from webhookd.worker.loop_watch import LoopWatch, task_owner
from webhookd.worker.messages import (
    CacheRows,
    Channel,
    Checked,
    Clogged,
    Configure,
    Convert,
    Fetched,
    Job,
    Replied,
    Run,
    ToWorker,
)
from webhookd.worker.progress import A_CHECK, Progress
from webhookd.worker.runner import Runner
from webhookd.worker.settings import WorkerSettings

_BEAT_SECONDS = 0.1
CHECK_EVERY_SECONDS = 2
# Until a readiness check has passed once, reviews are waiting for it.
_FIRST_CHECK_EVERY_SECONDS = 0.1
_MAX_STUCK_CHECKS = 4
# A call that has been stuck for this long is not going to end, and may be using a whole core.
STUCK_SECONDS = 30
# Each thread that spins makes the loop wait longer for the GIL. A few of them and such a wait mean a new worker too.
_FEW_STUCK_CALLS = 4
_SLOW_LOOP_SECONDS = 0.01


class Service:
    def __init__(self, policy_set: PolicySet, settings: WorkerSettings, progress: Progress) -> None:
        self._policy_set = policy_set
        self._policies = {policy.name: policy for policy in policy_set.policies}
        self._conversions = {conversion.name: conversion for conversion in policy_set.conversions}
        self._configurer = Configurer(policy_set)
        self._progress = progress
        self._pid = os.getpid()
        self._loop_watch = LoopWatch(progress)
        self._runner = Runner(settings.threads)
        self._hung_up = asyncio.Event()
        self._channel = Channel(ToWorker, self._receive, self._hung_up.set)
        self._caches = CacheCopies(policy_set.caches, self._channel)
        self._tasks = LeaderTasks(policy_set.leader_tasks, settings, self._channel.send)
        self._jobs: set[asyncio.Task[None]] = set()
        progress.learn_names(policy_set)

    async def serve(self, server: socket.socket) -> None:
        asyncio.get_running_loop().set_task_factory(self._loop_watch.create_task)
        await asyncio.get_running_loop().create_unix_connection(lambda: self._channel, sock=server)
        async with running(self._beat, *(partial(self._keep_checking, check) for check in self._policy_set.checks)):
            await self._hung_up.wait()
            await self._tasks.stop()

    def _receive(self, message: ToWorker) -> None:
        if isinstance(message, Job):
            self._jobs.add(job := asyncio.create_task(self._do(message)))
            job.add_done_callback(self._jobs.discard)
        elif isinstance(message, CacheRows):
            self._caches.receive(message)
        elif isinstance(message, Fetched):
            self._caches.fetched(message)
        else:
            self._tasks.lead_until(message.until)

    async def _do(self, job: Run | Convert | Configure) -> None:
        announce = partial(self._progress.announce, job.slot)
        task_owner.set(job.slot)
        blocked_before = self._loop_watch.blocked_by_others(job.slot)
        try:
            if monotonic() > job.start_by:
                answers = not_run(len(job.names))
            elif isinstance(job, Run):
                policies = [self._policies[name] for name in job.names]
                if job.item:  # under the name that the shared memory knows
                    policies = [self._configurer.runnable(job.item, job.names[0])]
                answers = await self._runner.run(policies, job.review(), Context(job.deadline), announce)
            elif isinstance(job, Configure):
                found, answer = await self._runner.call(job.names[0], self._describe, [job.item], job.deadline.at)
                answers = [found or answer]
            else:
                announce(job.names[0])
                conversion = self._conversions[job.names[0]]
                answers = [await self._runner.convert(conversion, job.objects, job.version, job.deadline)]
        except (Exception, asyncio.CancelledError) as error:  # a policy may cancel every task, or exhaust the threads
            record_error(failure := Answer(), error)
            answers = [failure] * len(job.names)
        announce(None)
        if self._loop_watch.blocked_by_others(job.slot) - blocked_before > _BEAT_SECONDS:
            for answer in answers:
                if answer.failure == "timeout" and not answer.violations:
                    answer.failure = "overloaded"  # it may only have been short of time
        self._channel.send(Replied(job.number, answers))

    def _describe(self, item: str) -> Answer:
        try:
            (policy,) = with_gates_from_python((self._configurer.configured(item),))
        except LoadError as error:
            return Answer(reason=str(error))
        return Answer(edited=msgspec.msgpack.encode(describe_policy(policy)))

    async def _beat(self) -> None:
        reported = False
        while True:
            end_if_forked(self._pid)
            self._progress.beat(self._channel.bytes_received)
            self._runner.threads.look_for_spinning()
            due = monotonic() + _BEAT_SECONDS
            await asyncio.sleep(_BEAT_SECONDS)
            if not reported and (culprit := self._clogged_by(lag=monotonic() - due)):
                self._channel.send(Clogged(culprit))
                reported = True

    def _clogged_by(self, lag: float) -> str | None:
        stuck = [call for call in self._runner.stuck.values() if monotonic() - call.since > _BEAT_SECONDS]
        is_clogged = stuck and (
            2 * len(stuck) >= self._runner.threads.size
            or monotonic() - stuck[0].since > STUCK_SECONDS
            or (len(stuck) >= _FEW_STUCK_CALLS and lag > _SLOW_LOOP_SECONDS)
        )
        return Counter(call.name for call in stuck).most_common(1)[0][0] if is_clogged else None

    async def _keep_checking(self, check: HealthCheck) -> None:
        task_owner.set(A_CHECK)
        reported: str | None = ""
        has_passed = check.probe != "readyz"
        while True:
            failure = await self._check(check)
            if failure != reported:
                self._channel.send(Checked(check.name, reported := failure))
                if failure:
                    log.warning("the check %s %s", check.name, failure)
            has_passed = has_passed or failure is None
            await asyncio.sleep(CHECK_EVERY_SECONDS if has_passed else _FIRST_CHECK_EVERY_SECONDS)

    async def _check(self, check: HealthCheck) -> str | None:
        if sum(call.name == check.name for call in self._runner.stuck.values()) >= _MAX_STUCK_CHECKS:
            return "is still stuck in earlier calls"
        result, answer = await self._runner.call(check.name, check.function, (), monotonic() + check.timeout_seconds)
        if answer.failure == "timeout":
            return f"did not answer within {check.timeout_seconds:g} s"
        return answer.reason or ("returned False" if result is False else None)
