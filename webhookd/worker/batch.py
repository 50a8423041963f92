"""Running a review's policies one after another, and stopping early if one of them is late."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from time import monotonic

from webhookd.admission.review import Review
from webhookd.engine.answer import Answer
from webhookd.engine.calls import call_async, call_plain, finish
from webhookd.policy.definition import Policy

# Told the name of a policy before it is called, and None after it has returned.
Announce = Callable[[str | None], None]


class Batch:
    """The event loop and a thread take turns at it. Once it is closed, a call that still returns is ignored."""

    __slots__ = ("_announce", "_due", "_editors", "_policies", "_running", "answers", "closed", "review", "shared")

    def __init__(
        self, policies: Sequence[Policy], review: Review, due: float, editors: Collection[Policy], announce: Announce
    ) -> None:
        """Validators share one copy of the object, but for `editors`, which each get their own."""
        self.answers: list[Answer] = []
        self.closed = False
        self.review = review
        self.shared = review.copy()
        self._policies = policies
        self._due = due
        self._editors = editors
        self._announce = announce
        self._running: tuple[Policy, Answer, float] | None = None

    @property
    def next(self) -> Policy | None:
        position = len(self.answers)
        return None if self.closed or position == len(self._policies) else self._policies[position]

    def run_plain(self) -> None:
        while (policy := self.next) and not policy.body.is_async:
            given, answer = self._begin(policy)
            call_plain(policy, given, answer)
            self._end(policy, given, answer)

    async def run_async(self) -> None:
        while (policy := self.next) and policy.body.is_async:
            given, answer = self._begin(policy)
            await call_async(policy, given, answer)
            if answer.failure and (task := asyncio.current_task()):
                task.uncancel()  # if the policy cancelled its own task, the next one must not see that
            self._end(policy, given, answer)

    def close_as_late(self) -> list[Answer]:
        """Return the answers so far, and then that of the late policy, with the violations that it had found."""
        self.closed = True
        answers, running = self.answers[:], self._running
        if len(answers) == len(self._policies):
            return answers  # the last call returned in time, and the loop has only now seen that
        late = Answer(failure="timeout", reason="did not answer in time")
        if running and running[0] is self._policies[len(answers)]:
            late.violations, late.warnings = running[1].violations[:], running[1].warnings[:]
            finish(late, running[2])
        if answers and (slowest := max(answers, key=lambda answer: answer.seconds)).seconds > late.seconds:
            late.reason += f", after {self._policies[answers.index(slowest)].name} had taken {slowest.seconds:.1f} s"
        return [*answers, late]

    def _begin(self, policy: Policy) -> tuple[Review, Answer]:
        self._running = (policy, answer := Answer(), monotonic())
        self._announce(policy.name)
        return self.review.copy() if policy.mutates or policy in self._editors else self.shared, answer

    def _end(self, policy: Policy, given: Review, answer: Answer) -> None:
        if self.closed or monotonic() > self._due:
            self.closed = True
            return
        self._announce(None)
        if answer.edited:
            self.review = self.review.with_object(answer.edited)
        elif given is not self.shared and not policy.mutates:
            answer.edits_object = given.was_edited()
        self.answers.append(answer)
