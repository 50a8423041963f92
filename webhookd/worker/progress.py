"""Memory that a worker writes and the server reads: a heartbeat, and which policy each job is running.

A worker that is frozen or dead can send no message, and this is how the server still learns what it was doing.
"""

import mmap
from collections.abc import Iterable
from time import monotonic

from webhookd.policy.policy_set import PolicySet

# Room for every review in flight, with those whose callers have left but which the worker has not answered yet.
SLOTS = 2048
PROGRESS_BYTES = 8 * (1 + 2 * SLOTS)


class Progress:
    def __init__(self, descriptor: int) -> None:
        # The first number counts heartbeats. Then each slot has the number of a name, or 0, and a start time.
        self._numbers = memoryview(mmap.mmap(descriptor, PROGRESS_BYTES)).cast("d")
        self._names: list[str | None] = []
        self._number_of: dict[str | None, int] = {}

    def learn_names(self, policy_set: PolicySet) -> None:
        names = [*(policy.name for policy in policy_set.policies), *(found.name for found in policy_set.conversions)]
        self._names = [None, *sorted(names)]
        self._number_of = {name: number for number, name in enumerate(self._names)}

    @property
    def beats(self) -> float:
        return self._numbers[0]

    def beat(self) -> None:
        self._numbers[0] += 1

    def announce(self, slot: int, name: str | None) -> None:
        numbers = self._numbers
        numbers[0] += 1  # a worker that gets through a long queue is busy, not frozen
        numbers[1 + 2 * slot] = self._number_of[name]
        numbers[2 + 2 * slot] = monotonic()

    def running(self, slot: int) -> str | None:
        return self._names[int(self._numbers[1 + 2 * slot])]

    def latest(self, slots: Iterable[int]) -> int | None:
        """Return the slot whose running call started last."""
        return max(filter(self.running, slots), key=lambda slot: self._numbers[2 + 2 * slot], default=None)
