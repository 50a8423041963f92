"""Memory that a worker writes and the server reads: a heartbeat, and which policy each job is running.

A worker that is frozen or dead can send no message, and this is how the server still learns what it was doing.
"""

import mmap
import threading
from time import monotonic

from webhookd.engine.policy_set import PolicySet

# Room for every review in flight, with those whose callers have left but which the worker has not answered yet.
SLOTS = 2048
# Checks and leader tasks have no slot, and go by these numbers.
A_CHECK, A_LEADER_TASK = SLOTS, SLOTS + 1
# The memory is an array of numbers. After these four, each slot has a name's number, a start time and a thread's id.
_BEATS, _TURNS, _ON_LOOP, _BYTES_READ = 0, 1, 2, 3
_NAME, _STARTED, _THREAD = 4, 5, 6
PROGRESS_BYTES = 8 * (4 + 3 * SLOTS)


class Progress:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, PROGRESS_BYTES)
        self._numbers = memoryview(self._memory).cast("d")
        self._names: list[str | None] = [None]
        self._number_of: dict[str | None, int] = {}

    def close(self) -> None:
        self._numbers.release()
        self._memory.close()

    def detach(self) -> None:
        """From here on, write to memory that the server does not see."""
        self._numbers = memoryview(bytearray(PROGRESS_BYTES)).cast("d")

    def learn_names(self, policy_set: PolicySet) -> None:
        names = [*(policy.name for policy in policy_set.policies), *(found.name for found in policy_set.conversions)]
        self._names = [None, *sorted(names)]
        self._number_of = {name: number for number, name in enumerate(self._names)}

    @property
    def beats(self) -> float:
        return self._numbers[_BEATS]

    @property
    def turns(self) -> float:
        """Those of the beats that came from the event loop's timer."""
        return self._numbers[_TURNS]

    @property
    def bytes_read(self) -> float:
        """How much of what the server sent the worker had read at its last beat."""
        return self._numbers[_BYTES_READ]

    def beat(self, bytes_read: int) -> None:
        self._numbers[_BYTES_READ] = bytes_read
        self._numbers[_TURNS] += 1
        self._numbers[_BEATS] += 1

    @property
    def on_loop(self) -> int | None:
        """The slot whose `async` code the event loop is running at this instant."""
        return int(number) - 1 if (number := self._numbers[_ON_LOOP]) else None

    @on_loop.setter
    def on_loop(self, slot: int | None) -> None:
        self._numbers[_ON_LOOP] = 0 if slot is None else slot + 1

    def announce(self, slot: int, name: str | None) -> None:
        numbers, offset = self._numbers, 3 * slot
        numbers[_BEATS] += 1  # a worker that gets through a long queue is busy, not frozen
        if name:
            numbers[offset + _NAME], numbers[offset + _THREAD] = self._number_of[name], threading.get_native_id()
        numbers[offset + _STARTED] = monotonic() if name else 0

    def running(self, slot: int) -> str | None:
        return self.last_announced(slot) if self.started(slot) else None

    def last_announced(self, slot: int) -> str | None:
        return self._names[int(self._numbers[3 * slot + _NAME])]

    def started(self, slot: int) -> float:
        return self._numbers[3 * slot + _STARTED]

    def thread(self, slot: int) -> int:
        return int(self._numbers[3 * slot + _THREAD])
