"""Bounding the work of an evaluation, and with it the memory that it can take."""

import math
from time import monotonic

from webhookd.cel.errors import Interrupted, TooMuchWork

# One unit is a turn of a loop, 4 items of a list or 32 characters. The API server allows an expression a cost of
# 1,000,000 and counts each of those as at least 1, so whatever it runs stays under this.
EXPRESSION_LIMIT = 1_200_000
_CHECK_EVERY = 500


class Meter:
    __slots__ = ("_check_at", "_due", "_total_limit", "ceiling", "spent")

    def __init__(self, total_limit: float = math.inf, due: float = math.inf) -> None:
        """Past `total_limit` units, or the time `due`, evaluation raises Interrupted."""
        self.spent = 0
        self.ceiling = EXPRESSION_LIMIT  # for the expression that is running
        self._total_limit = total_limit
        self._due = due
        self._check_at = _CHECK_EVERY

    def spend(self, units: int) -> None:
        """Call it before the work, so that a huge result is refused before it is made."""
        self.spent += units
        if self.spent > self._check_at:
            if self.spent > self._total_limit or monotonic() > self._due:
                raise Interrupted
            if self.spent > self.ceiling:
                raise TooMuchWork(f"it needs over {EXPRESSION_LIMIT:,} steps; use fewer nested loops, or shorter lists")
            self._check_at = self.spent + _CHECK_EVERY

    def spend_on_items(self, count: int) -> None:
        self.spend(1 + count // 4)

    def spend_on_text(self, length: int) -> None:
        if length >= 32:
            self.spend(length // 32)
