"""Optional values. `?.` is in `access`, and `or`, `orValue`, `optMap` and `optFlatMap` are compiled specially."""

from typing import Any

from webhookd.cel.errors import CelError, no_overload
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import function, method
from webhookd.cel.values import NOTHING, Duration, Optional, Timestamp

_ZERO_TIMES = (Duration(0), Timestamp(-62135596800 * 10**9))


@function("optional.of")
def of(_: Meter, value: object) -> Optional:
    return Optional(value)


@function("optional.ofNonZeroValue")
def of_non_zero_value(_: Meter, value: object) -> Optional:
    return NOTHING if not value or value in _ZERO_TIMES else Optional(value)


@function("optional.none")
def none() -> Optional:
    return NOTHING


@method("hasValue")
def has_value(_: Meter, optional: Optional) -> bool:
    return optional is not NOTHING


@method("value")
def value_of(_: Meter, optional: Optional) -> Any:
    if optional is NOTHING:
        raise CelError("optional.none() dereference")
    return optional.value


@method("first")
def first(_: Meter, items: list[Any]) -> Optional:
    return Optional(items[0]) if items else NOTHING


@method("last")
def last(_: Meter, items: list[Any]) -> Optional:
    return Optional(items[-1]) if items else NOTHING


@function("optional.unwrap")
@method("unwrapOpt")
def unwrap(items: list[Any]) -> list[Any]:
    if any(type(item) is not Optional for item in items):
        raise no_overload()
    return [item.value for item in items if item is not NOTHING]
