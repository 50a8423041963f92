"""How CEL's values are held, and when two are equal.

null, bool, int, double, string, bytes, list and map are Python's own types, so a decoded object needs no conversion.
Types are always compared exactly, since Python takes a bool for an int.
"""

from dataclasses import dataclass, field
from types import NoneType
from typing import Any, ClassVar

from webhookd.cel.errors import CelError, no_overload
from webhookd.cel.meter import Meter

MIN_INT, MAX_INT, MAX_UINT = -(2**63), 2**63 - 1, 2**64 - 1
NANOS_A_SECOND = 10**9
# From the year 1 to the end of 9999.
_FIRST_SECOND, _LAST_SECOND = -62135596800, 253402300799


class UInt(int):
    __slots__ = ()


@dataclass(frozen=True, order=True, slots=True)
class Duration:
    nanos: int

    def __post_init__(self) -> None:
        checked_int(self.nanos)


@dataclass(frozen=True, order=True, slots=True)
class Timestamp:
    nanos: int  # since 1970
    offset_minutes: int = field(default=0, compare=False)  # of the zone that it was written in

    def __post_init__(self) -> None:
        if not _FIRST_SECOND <= self.nanos // NANOS_A_SECOND <= _LAST_SECOND:
            raise CelError("timestamp overflow")


@dataclass(frozen=True, slots=True)
class Type:
    name: str


class Optional:
    """The one with no value is NOTHING."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


NOTHING = Optional(None)
TYPE_NAMES: dict[type, str] = {
    NoneType: "null_type",
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Duration: "google.protobuf.Duration",
    Timestamp: "google.protobuf.Timestamp",
    Type: "type",
    Optional: "optional_type",
}
NUMBERS = frozenset({int, UInt, float})


class Opaque:
    """The base of a library's own type, such as a quantity."""

    __slots__ = ()
    type_name: ClassVar[str]


def type_name(value: Any) -> str:
    return value.type_name if isinstance(value, Opaque) else TYPE_NAMES[type(value)]


def checked_int(value: int) -> int:
    if MIN_INT <= value <= MAX_INT:
        return value
    raise CelError("integer overflow")


def checked_uint(value: int) -> UInt:
    if 0 <= value <= MAX_UINT:
        return UInt(value)
    raise CelError("unsigned integer overflow")


def equal(meter: Meter, left: Any, right: Any) -> bool:
    """Numbers are equal across their types. Other values of different types are simply unequal."""
    kind = type(left)
    if kind is not type(right):
        if kind in NUMBERS and type(right) in NUMBERS:
            return bool(float(left) == float(right) if float in (kind, type(right)) else left == right)
        if isinstance(left, Opaque) and right is not None:
            raise no_overload()
        return False
    if kind is list:
        meter.spend_on_items(len(left))
        return len(left) == len(right) and all(equal(meter, *pair) for pair in zip(left, right, strict=True))
    if kind is dict:
        meter.spend_on_items(len(left))
        return len(left) == len(right) and all(
            (found := look_up(right, key)) is not MISSING and equal(meter, value, found) for key, value in left.items()
        )
    if kind is Optional:
        return left is right if NOTHING in (left, right) else equal(meter, left.value, right.value)
    if kind is str or kind is bytes:
        meter.spend_on_text(min(len(left), len(right)))
    return bool(left == right)


def surely_equal(meter: Meter, left: Any, right: Any) -> bool:
    """For `!=` and searches, to which values that cannot be compared are unequal."""
    try:
        return equal(meter, left, right)
    except CelError:
        return False


MISSING: Any = object()


def look_up(mapping: dict[Any, Any], key: Any) -> Any:
    """Return the value, or MISSING. 1, 1u and 1.0 find each other, but true does not find 1 as it would in Python."""
    if type(key) is str:
        return mapping.get(key, MISSING)
    if type(key) in (list, dict) or key not in mapping:
        return MISSING
    if key in (0, 1) and (type(key) is bool) != any(stored is bool(key) for stored in mapping):
        return MISSING
    return mapping[key]


def store(meter: Meter, mapping: dict[Any, Any], key: Any, value: Any) -> None:
    if type(key) in (list, dict, Optional):
        raise CelError(f"unsupported key type: {type_name(key)}")
    # Python takes 1, 1u, 1.0 and true for one key, and CEL for four.
    if key in mapping and type(key) is not str:
        meter.spend_on_items(len(mapping))
        if not any(type(stored) is type(key) and stored == key for stored in mapping):
            raise CelError("keys that differ only in their type, such as 1 and 1u, are not supported")
    mapping[key] = value
