"""Bounding the work of an evaluation, and with it the memory that it can take."""

import math
from time import monotonic

from webhookd.cel.errors import Interrupted, TooMuchWork

# One unit is a turn of a loop, 4 items of a list or 32 characters. The API server allows an expression a cost of
# 1,000,000 and counts each of those as at least 1, so whatever it runs stays under this.
EXPRESSION_LIMIT = 1_200_000
_CHECK_EVERY = 500


class Meter:
    __slots__ = ("_ceiling", "_check_at", "_due", "_is_hurried", "_spent", "_total_limit")

    def __init__(self, total_limit: float = math.inf, due: float = math.inf, *, is_hurried: bool = False) -> None:
        """Evaluation raises Interrupted past `total_limit` units or the time `due`, and if hurried, at a slow step."""
        self._spent = 0
        self._ceiling = EXPRESSION_LIMIT  # for the expression that is running
        self._total_limit = total_limit
        self._due = due
        self._is_hurried = is_hurried
        self._check_at = _CHECK_EVERY

    def begin_expression(self) -> int:
        """Give it a limit of its own, as the API server does. Return what was left of the one that it interrupts."""
        left = self._ceiling - self._spent
        self._ceiling = self._spent + EXPRESSION_LIMIT
        return left

    def end_expression(self, left: int) -> None:
        self._ceiling = self._spent + left

    def spend(self, units: int) -> None:
        """Call it before the work, so that a huge result is refused before it is made."""
        self._spent += units
        if self._spent > self._check_at:
            if self._spent > self._total_limit or monotonic() > self._due:
                raise Interrupted
            if self._spent > self._ceiling:
                raise TooMuchWork(f"it needs over {EXPRESSION_LIMIT:,} steps; use fewer nested loops, or shorter lists")
            self._check_at = self._spent + _CHECK_EVERY

    def expect_effort(self, units: int) -> None:
        """Look at the clock sooner, for work that takes time but that the API server might not charge for."""
        self._check_at -= units

    def before_slow_step(self) -> None:
        if self._is_hurried or monotonic() > self._due:
            raise Interrupted

    def spend_on_items(self, count: int) -> None:
        self.spend(1 + count // 4)

    def spend_on_text(self, length: int) -> None:
        if length >= 32:
            self.spend(length // 32)
