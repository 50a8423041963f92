"""A token bucket for each namespace, so that one tenant cannot crowd out the others."""

from time import monotonic

_LONGEST_WAIT_SECONDS = 30


class Allowance:
    """Each has up to `most`, and gains `each_second`. A cost is known only afterwards, so it can go into debt."""

    def __init__(self, most: float, each_second: float) -> None:
        self._most = most
        self._each_second = each_second
        self._full_at: dict[str, float] = {}

    def wait_of(self, namespace: str) -> float:
        """Return the seconds until it has anything to spend."""
        return max(0, self._full_at.get(namespace, 0) - monotonic() - self._most / self._each_second)

    def spend(self, namespace: str, amount: float) -> None:
        now = monotonic()
        if namespace not in self._full_at:
            self._full_at = {name: time for name, time in self._full_at.items() if time > now}
        full_at = max(now, self._full_at.get(namespace, 0)) + amount / self._each_second
        self._full_at[namespace] = min(full_at, now + self._most / self._each_second + _LONGEST_WAIT_SECONDS)
