"""Running a list of policies in order, each where it belongs, within the review's deadline."""

import asyncio
import threading
from collections.abc import Sequence
from itertools import takewhile
from time import monotonic

from webhookd.admission.review import Review
from webhookd.engine.calls import call_async, call_plain
from webhookd.engine.outcome import Outcome
from webhookd.engine.threads import Lane
from webhookd.policy.definition import Policy
from webhookd.policy.entries import Binding
from webhookd.policy.introspection import Runs

# With this many calls that ignored their interruption, a policy fails at once until one returns.
# After this many late calls in a row, a `def` gets one at a time until one is in time: each may be spinning.
MAX_STUCK_CALLS = 4
# Of the API server's timeout. The policies after a late one get a second, short chance;
# the last tenth is for the reply.
_FIRST_SHARE = 0.8
_SECOND_SHARE = 0.9
_STILL_STUCK = "is still stuck in earlier reviews"


class Deadline:
    __slots__ = ("_final", "at")

    def __init__(self, timeout: float) -> None:
        now = monotonic()
        self.at = now + timeout * _FIRST_SHARE
        self._final = now + timeout * _SECOND_SHARE

    def missed_by(self, binding: Binding, started: float) -> Outcome:
        self.at = self._final
        outcome = Outcome(binding, "timeout", "did not answer in time")
        outcome.seconds = monotonic() - started
        return outcome


class _Trouble:
    """The record of a policy that has missed a deadline."""

    def __init__(self) -> None:
        self.stuck: list[threading.Thread | asyncio.Task[Outcome]] = []
        self.late_in_a_row = 0
        self.on_trial = False

    def still_stuck(self) -> list[threading.Thread | asyncio.Task[Outcome]]:
        return [
            each for each in self.stuck if (each.is_alive() if isinstance(each, threading.Thread) else not each.done())
        ]

    def turns_away(self) -> bool:
        self.stuck = self.still_stuck()
        return len(self.stuck) >= MAX_STUCK_CALLS or self.on_trial


class Runner:
    def __init__(self) -> None:
        self._lanes: dict[tuple[Binding, ...], Lane] = {}
        self._troubled: dict[Policy, _Trouble] = {}

    async def run(self, bindings: Sequence[Binding], review: Review, deadline: Deadline) -> list[Outcome]:
        """One outcome for each binding. A mutator sees the edits of those that finished before it."""
        outcomes: list[Outcome] = []
        while len(outcomes) < len(bindings):
            binding, started = bindings[len(outcomes)], monotonic()
            runs = binding.policy.runs
            if started >= deadline.at:
                outcome = deadline.missed_by(binding, started)
            elif runs is Runs.INLINE:
                outcome = await call_async(binding, review)
                if started + outcome.seconds > deadline.at:
                    outcome = deadline.missed_by(binding, started)
            elif trouble := self._troubled.get(binding.policy):
                outcome = await self._run_troubled(trouble, binding, review, deadline)
            elif runs is Runs.AS_TASK:
                outcome = await self._run_as_task(binding, review, deadline)
            else:
                batch = tuple(takewhile(self._can_join_batch, bindings[len(outcomes) :]))
                *earlier, outcome = await self._run_in_thread(batch, review, deadline)
                for each in earlier:
                    review = each.edited or review
                outcomes += earlier
            outcomes.append(outcome)
            review = outcome.edited or review
        return outcomes

    def _can_join_batch(self, binding: Binding) -> bool:
        return binding.policy.runs is Runs.IN_THREAD and binding.policy not in self._troubled

    async def _run_troubled(self, trouble: _Trouble, binding: Binding, review: Review, deadline: Deadline) -> Outcome:
        """On its own, so that it cannot hold up the policies that would share its thread."""
        if trouble.turns_away():
            return Outcome(binding, "timeout", _STILL_STUCK)
        trouble.on_trial = is_trial = trouble.late_in_a_row >= MAX_STUCK_CALLS
        try:
            if binding.policy.runs is Runs.AS_TASK:
                outcome = await self._run_as_task(binding, review, deadline)
            else:
                (outcome,) = await self._run_in_thread((binding,), review, deadline)
        finally:
            trouble.on_trial = trouble.on_trial and not is_trial
        if outcome.result != "timeout":
            trouble.late_in_a_row = 0
            if not trouble.stuck:
                self._troubled.pop(binding.policy, None)
        return outcome

    def _note_late(self, policy: Policy, call: threading.Thread | asyncio.Task[Outcome]) -> None:
        trouble = self._troubled.setdefault(policy, _Trouble())
        trouble.stuck.append(call)
        trouble.late_in_a_row += isinstance(call, threading.Thread)

    async def _run_as_task(self, binding: Binding, review: Review, deadline: Deadline) -> Outcome:
        started = monotonic()
        task = asyncio.create_task(call_async(binding, review))
        try:
            await asyncio.wait([task], timeout=deadline.at - started)
        finally:
            task.cancel()
        if task.done() and not task.cancelled():
            return task.result()
        # One turn of the loop lets a well-behaved task end, so that only a deaf one counts as stuck.
        await asyncio.sleep(0)
        self._note_late(binding.policy, task)
        return deadline.missed_by(binding, started)

    async def _run_in_thread(self, batch: tuple[Binding, ...], review: Review, deadline: Deadline) -> list[Outcome]:
        """One hop for the whole batch. Gives at least one outcome, and stops after the one that was late."""
        finished: list[Outcome] = []

        def work() -> None:
            current = review
            for binding in batch:
                # Asked again, since it may have got stuck while this job waited for a thread.
                trouble = self._troubled.get(binding.policy)
                is_stuck = trouble and len(trouble.still_stuck()) >= MAX_STUCK_CALLS
                finished.append(Outcome(binding, "timeout", _STILL_STUCK) if is_stuck else call_plain(binding, current))
                current = finished[-1].edited or current

        if (lane := self._lanes.get(batch)) is None:
            lane = self._lanes[batch] = Lane()
        started = monotonic()
        job = await lane.run(work, deadline.at - started)
        outcomes = finished[:]
        if len(outcomes) < len(batch):
            late = batch[len(outcomes)]
            outcomes.append(deadline.missed_by(late, started))
            if job.thread:
                self._note_late(late.policy, job.thread)
        return outcomes
