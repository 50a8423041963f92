"""Choosing which of the running calls broke a worker."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple


class Suspect(NamedTuple):
    slot: int
    policy: str
    started: float
    thread: int
    earlier_breaks: int  # how many workers have broken under this review already


def prime_suspect(suspects: Sequence[Suspect], busy_thread: int | None, on_loop: int | None) -> Suspect | None:
    """Return None if no policy did it. `busy_thread` is one that has been computing, other than the event loop's."""
    for suspect in suspects:
        if suspect.thread == busy_thread:
            return suspect
    if on_loop is not None:
        return next((suspect for suspect in suspects if suspect.slot == on_loop), None)
    # A thread that ends the process leaves no trace, so this is a guess. Most faults come as soon as a call starts.
    if not (repeated := [suspect for suspect in suspects if suspect.earlier_breaks]):
        return max(suspects, key=lambda suspect: suspect.started, default=None)
    # That guess was wrong last time. A policy with many calls running is likelier to be slow than to be at fault.
    calls = Counter(suspect.policy for suspect in suspects)
    return max(repeated, key=lambda suspect: (suspect.earlier_breaks, -calls[suspect.policy], suspect.started))
