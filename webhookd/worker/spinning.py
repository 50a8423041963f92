"""Holding back new calls of a policy whose earlier calls keep computing.

Python runs one thread at a time, so twenty threads that spin leave the event loop too few turns to answer anyone. Such
a policy gets one new call at a time instead. Its calls that return quickly still pass, one after another.
"""

import sys
import time
from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass

_MANY_COMPUTING = 4
# A call is computing if it has used this much CPU and is still using more.
_COMPUTING_SECONDS = 0.02
# A spinning policy's next call may start once its previous call has used this much CPU time.
_TRIAL_SECONDS = 0.1


@dataclass(slots=True, eq=False)
class ThreadCall:
    owner: Hashable  # a policy, or the name of a check or a conversion
    thread: int = 0  # set once a thread has taken it up
    cpu_at_first_look: float | None = None
    cpu_used: float = 0.0
    is_waiting: bool = False  # it used no CPU between the last two looks

    @property
    def is_on_trial(self) -> bool:
        return not self.is_waiting and self.cpu_used < _TRIAL_SECONDS


def spinning_owners(calls: Collection[ThreadCall]) -> set[Hashable]:
    """Measure each call again, and return the owners who have many that are computing."""
    for call in calls:
        if call.thread and sys.platform == "linux":  # macOS cannot read another thread's clock
            now = time.clock_gettime(time.pthread_getcpuclockid(call.thread))
            if call.cpu_at_first_look is None:
                call.cpu_at_first_look = now
            else:
                used = now - call.cpu_at_first_look
                call.cpu_used, call.is_waiting = used, used == call.cpu_used
    computing = Counter(call.owner for call in calls if call.cpu_used >= _COMPUTING_SECONDS and not call.is_waiting)
    return {owner for owner, count in computing.items() if count >= _MANY_COMPUTING}
