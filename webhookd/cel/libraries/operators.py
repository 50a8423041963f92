"""Arithmetic, comparison, `in`, `!` and `size`."""

import math
import operator
from collections.abc import Callable
from typing import Any

from webhookd.cel.errors import CelError, no_overload
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import function, method
from webhookd.cel.values import (
    MIN_INT,
    MISSING,
    NUMBERS,
    Duration,
    Timestamp,
    UInt,
    checked_int,
    checked_uint,
    equal,
    look_up,
    surely_equal,
)

ORDERED = NUMBERS | {bool, str, bytes, Duration, Timestamp}


def _divide(left: int, right: int) -> int:
    """Go rounds towards zero, and Python downwards."""
    if right == 0:
        raise CelError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> int:
    if right == 0:
        raise CelError("modulus by zero")
    if (left, right) == (MIN_INT, -1):
        raise CelError("integer overflow")
    return left - right * _divide(left, right)


def _divide_doubles(left: float, right: float) -> float:
    if right:
        return left / right
    return math.nan if left == 0 else left * math.copysign(math.inf, right)


def _register_arithmetic(symbol: str, on_ints: Callable[..., int], on_doubles: Callable[..., float] | None) -> None:
    @function(symbol)
    def signed(_: Meter, left: int, right: int) -> int:
        return checked_int(on_ints(left, right))

    @function(symbol)
    def unsigned(_: Meter, left: UInt, right: UInt) -> UInt:
        return checked_uint(on_ints(left, right))

    if on_doubles:

        @function(symbol)
        def floating(_: Meter, left: float, right: float) -> float:
            return on_doubles(left, right)


_register_arithmetic("+", operator.add, operator.add)
_register_arithmetic("-", operator.sub, operator.sub)
_register_arithmetic("*", operator.mul, operator.mul)
_register_arithmetic("/", _divide, _divide_doubles)
_register_arithmetic("%", _remainder, None)


@function("+")
def join_strings(left: str, right: str) -> str:
    return left + right


@function("+")
def join_bytes(left: bytes, right: bytes) -> bytes:
    return left + right


@function("+")
def join_lists(left: list[Any], right: list[Any]) -> list[Any]:
    return left + right


@function("-")
def negate(_: Meter, value: int | float) -> int | float:
    return checked_int(-value) if type(value) is int else -value


@function("!")
def invert(_: Meter, value: bool) -> bool:
    return not value


@function("==")
def equals(meter: Meter, left: object, right: object) -> bool:
    return equal(meter, left, right)


@function("!=")
def differs(meter: Meter, left: object, right: object) -> bool:
    return not surely_equal(meter, left, right)


def compare(meter: Meter, left: Any, right: Any) -> int:
    """Return -1, 0 or 1."""
    kinds = {type(left), type(right)}
    if not (kinds <= NUMBERS or (len(kinds) == 1 and kinds <= ORDERED)):
        raise no_overload()
    if float in kinds:
        left, right = float(left), float(right)  # as in Go, even where that loses digits
        if math.isnan(left) or math.isnan(right):
            raise CelError("NaN values cannot be ordered")
    elif str in kinds or bytes in kinds:
        meter.spend_on_text(min(len(left), len(right)))
    return int(left > right) - int(left < right)


def _register_comparison(symbol: str, holds: Callable[[int, int], bool]) -> None:
    @function(symbol)
    def of_ints(_: Meter, left: int, right: int) -> bool:
        return holds(left, right)

    @function(symbol)
    def of_others(meter: Meter, left: object, right: object) -> bool:
        return holds(compare(meter, left, right), 0)


for _symbol, _holds in (("<", operator.lt), ("<=", operator.le), (">", operator.gt), (">=", operator.ge)):
    _register_comparison(_symbol, _holds)


@function("in")
def is_in_list(meter: Meter, value: object, items: list[Any]) -> bool:
    meter.spend_on_items(len(items))
    if type(value) is str and len(value) < 256:
        return value in items
    return any(surely_equal(meter, value, item) for item in items)


@function("in")
def is_in_map(_: Meter, key: object, mapping: dict[Any, Any]) -> bool:
    return look_up(mapping, key) is not MISSING


@function("size")
@method("size")
def size(_: Meter, value: str | bytes | list[Any] | dict[Any, Any]) -> int:
    return len(value)
