"""Converting between the basic types, with Go's rules for reading and writing numbers."""

import math
import re
from decimal import Decimal

from webhookd.cel.errors import CelError
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import function
from webhookd.cel.values import MAX_INT, MAX_UINT, MIN_INT, Type, UInt, checked_int, checked_uint, type_name

_INTEGER = re.compile(r"([-+]?)0*([0-9]{1,20})")
_DIGITS = "[0-9](?:_?[0-9])*+"
_DECIMAL = re.compile(rf"[-+]?({_DIGITS}(\.({_DIGITS})?)?|\.{_DIGITS})([eE][-+]?{_DIGITS})?")
_HEXADECIMAL = re.compile(r"[-+]?0[xX]([0-9a-fA-F]++\.?[0-9a-fA-F]*+|\.[0-9a-fA-F]++)[pP][-+]?[0-9]{1,4}")
_NOT_FINITE = re.compile(r"[-+]?inf(inity)?|nan", re.IGNORECASE | re.ASCII)
_BOOLS = {
    text: text[0] in "1tT" for text in ("1", "t", "T", "true", "True", "TRUE", "0", "f", "F", "false", "False", "FALSE")
}


def cannot_convert(source: str, target: str) -> CelError:
    return CelError(f"type conversion error from '{source}' to '{target}'")


@function("dyn")
def dyn(_: Meter, value: object) -> object:
    return value


@function("type")
def type_of(_: Meter, value: object) -> Type:
    return Type(type_name(value))


@function("bool")
def to_bool(value: bool | str) -> bool:
    if isinstance(value, str) and value not in _BOOLS:
        raise cannot_convert("string", "bool")
    return _BOOLS[value] if isinstance(value, str) else value


@function("int")
def int_of_number(value: int | UInt | float) -> int:
    if type(value) is float and not MIN_INT < value < MAX_INT:
        raise CelError("integer overflow")
    return checked_int(int(value))


@function("int")
def int_of_string(text: str) -> int:
    if (match := _INTEGER.fullmatch(text)) and MIN_INT <= (value := int(match[1] + match[2])) <= MAX_INT:
        return value
    raise cannot_convert("string", "int")


@function("uint")
def uint_of_number(value: int | UInt | float) -> UInt:
    if type(value) is float and not 0 <= value < MAX_UINT:
        raise CelError("unsigned integer overflow")
    return checked_uint(int(value))


@function("uint")
def uint_of_string(text: str) -> UInt:
    if (match := _INTEGER.fullmatch(text)) and not match[1] and int(match[2]) <= MAX_UINT:
        return UInt(match[2])
    raise cannot_convert("string", "uint")


@function("double")
def double_of_number(value: int | UInt | float) -> float:
    return float(value)


@function("double")
def double_of_string(text: str) -> float:
    try:
        if _HEXADECIMAL.fullmatch(text):
            return float.fromhex(text)
        if _NOT_FINITE.fullmatch(text) or (_DECIMAL.fullmatch(text) and math.isfinite(float(text))):
            return float(text)
    except OverflowError:
        pass
    raise cannot_convert("string", "double")


@function("bytes")
def to_bytes(value: bytes | str) -> bytes:
    return value.encode() if isinstance(value, str) else value


@function("string")
def string_of_simple(value: str | bool | int | UInt) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@function("string")
def string_of_bytes(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise CelError("invalid UTF-8 in bytes, cannot convert to string") from None


@function("string")
def string_of_double(value: float) -> str:
    """Go's %g: the shortest digits, with an exponent from a million up."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"
    shortest = Decimal(repr(value)).normalize()
    if -4 <= shortest.adjusted() < 6:
        return f"{shortest:f}"
    return f"{shortest.scaleb(-shortest.adjusted()):f}e{shortest.adjusted():+03d}"
