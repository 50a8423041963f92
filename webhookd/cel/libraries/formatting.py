"""`'%s'.format([...])`, as the version that Kubernetes uses writes each type."""

import math
import re
from collections.abc import Callable
from typing import Any

from webhookd.cel.errors import CelError
from webhookd.cel.libraries.conversions import string_of_bytes, string_of_double, string_of_simple
from webhookd.cel.libraries.strings import QUOTED_CHARACTERS
from webhookd.cel.libraries.times import string_of_duration, string_of_timestamp
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import method
from webhookd.cel.values import Duration, Timestamp, Type, UInt, type_name

_CLAUSE = re.compile(r"%(?:\.([0-9]{0,4}))?(.?)", re.DOTALL)
_DEFAULT_PRECISION = 6
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SCALARS: dict[type, Callable[[Any], str]] = {
    **dict.fromkeys((str, bool, int, UInt), string_of_simple),
    float: string_of_double,
    bytes: string_of_bytes,
    Duration: string_of_duration,
    Timestamp: string_of_timestamp,
    Type: lambda kind: kind.name,
    type(None): lambda _: "null",
}


@method("format")
def format_text(meter: Meter, template: str, arguments: list[Any]) -> str:
    remaining = iter(enumerate(arguments))

    def fill(clause: re.Match[str]) -> str:
        meter.spend(1)
        if clause[0] == "%%":
            return "%"
        if (argument := next(remaining, None)) is None:
            raise CelError(f"index {len(arguments)} out of range")
        if clause[1] == "":
            raise CelError("could not parse formatting clause: the precision is missing")
        text = _clause(meter, clause[2], int(clause[1] or _DEFAULT_PRECISION), argument[1])
        meter.spend_on_text(len(text))
        return text

    meter.spend_on_text(len(template))
    return _CLAUSE.sub(fill, template)


def _clause(meter: Meter, verb: str, precision: int, value: Any) -> str:
    kind = type(value)
    if verb == "s":
        return _text(meter, value)
    if verb in ("d", "b", "o", "x", "X") and (kind in (int, UInt) or (kind is bool and verb == "b")):
        return format(int(value), verb)
    if verb in ("x", "X") and kind in (str, bytes):
        digits: str = (value.encode() if kind is str else value).hex()
        return digits.upper() if verb == "X" else digits
    if verb in ("f", "e") and (kind is float or value in ("NaN", "Infinity", "-Infinity")):
        return _localized(float(value), verb, precision)
    raise CelError(f"error during formatting: %{verb} cannot be used on {type_name(value)}")


def _localized(value: float, verb: str, precision: int) -> str:
    """Kubernetes writes these for an American reader: with commas, and with a power of ten."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    value = value or 0.0  # a negative zero loses its sign
    if verb == "f":
        return f"{value:,.{precision}f}"
    digits, _, exponent = f"{value:.6e}".partition("e")
    # The number that looks like a precision is taken for a width.
    return f"{digits}\u00d710{exponent.lstrip('+').translate(_SUPERSCRIPTS)}".rjust(precision)


def _text(meter: Meter, value: Any) -> str:
    if type(value) is list:
        return f"[{', '.join(_nested(meter, item) for item in value)}]"
    if type(value) is dict:
        if not {*map(type, value)} <= {str, bool, int, UInt}:
            raise CelError("error during formatting: a map's keys must be strings, bools or integers")
        pairs = sorted((_nested(meter, key), _nested(meter, item)) for key, item in value.items())
        return "{" + ", ".join(map(":".join, pairs)) + "}"
    if type(value) not in _SCALARS:
        raise CelError(f"error during formatting: %s cannot be used on {type_name(value)}")
    return _SCALARS[type(value)](value)


def _nested(meter: Meter, value: Any) -> str:
    """Inside a list or a map, a value is written as it would be in CEL."""
    meter.spend(1)
    kind, text = type(value), _text(meter, value)
    meter.spend_on_text(len(text))
    if kind is float and math.isfinite(value):
        return f"{value:.6f}"
    if kind in (Duration, Timestamp):
        return f'{"duration" if kind is Duration else "timestamp"}("{text}")'
    return f"{'b' if kind is bytes else ''}{go_quote(text)}" if kind in (str, bytes, float) else text


def go_quote(text: str) -> str:
    """Go's %q."""

    def escaped(char: str) -> str:
        code = ord(char)
        return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

    text = text.translate(QUOTED_CHARACTERS)
    if not text.isprintable():
        text = text.translate({ord(char): escaped(char) for char in set(text) if not char.isprintable()})
    return f'"{text}"'
