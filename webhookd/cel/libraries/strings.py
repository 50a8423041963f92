"""Strings. Positions count code points, as Python's do."""

from typing import Any

from webhookd.cel.errors import CelError
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import function, method
from webhookd.cel.values import type_name

# Go's white space. Python's also has four control characters.
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
QUOTED_CHARACTERS = {ord(char): f"\\{name}" for char, name in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}


def _checked(position: int, last: float) -> int:
    if not 0 <= position <= last:
        raise CelError(f"index out of range: {position}")
    return position


@method("contains")
def contains(text: str, part: str) -> bool:
    return part in text


@method("startsWith")
def starts_with(meter: Meter, text: str, prefix: str) -> bool:
    meter.spend_on_text(len(prefix))
    return text.startswith(prefix)


@method("endsWith")
def ends_with(meter: Meter, text: str, suffix: str) -> bool:
    meter.spend_on_text(len(suffix))
    return text.endswith(suffix)


@method("charAt")
def char_at(_: Meter, text: str, position: int) -> str:
    return text[_checked(position, len(text)) : position + 1]


@method("indexOf")
def index_of(text: str, part: str, start: int = 0) -> int:
    return text.find(part, _checked(start, float("inf"))) if part else start


@method("lastIndexOf")
def last_index_of(text: str, part: str, start: int | None = None) -> int:
    if start is None:
        return text.rfind(part)
    if not part:
        return start
    return text.rfind(part, 0, start + len(part)) if _checked(start, float("inf")) < len(text) else -1


@method("lowerAscii")
def lower_ascii(text: str) -> str:
    return text.encode().lower().decode()


@method("upperAscii")
def upper_ascii(text: str) -> str:
    return text.encode().upper().decode()


@method("replace")
def replace(meter: Meter, text: str, old: str, new: str, limit: int = -1) -> str:
    meter.spend_on_text(len(text))
    count = text.count(old) if limit < 0 else min(limit, text.count(old))
    meter.spend_on_text(count * len(new))
    return text.replace(old, new, count)


@method("split")
def split(meter: Meter, text: str, separator: str, limit: int = -1) -> list[str]:
    """`limit` is the most parts to return."""
    meter.spend_on_text(len(text))
    available = text.count(separator) + 1 if separator else len(text)
    if not (count := available if limit < 0 else min(limit, available)):
        return []
    meter.spend(count // 2)
    return text.split(separator, count - 1) if separator else [*text[: count - 1], text[count - 1 :]]


@method("substring")
def substring(text: str, start: int, end: int | None = None) -> str:
    if end is not None and start > end:
        raise CelError(f"invalid substring range. start: {start}, end: {end}")
    return text[_checked(start, len(text)) : None if end is None else _checked(end, len(text))]


@method("trim")
def trim(text: str) -> str:
    return text.strip(WHITE_SPACE)


@method("join")
def join(meter: Meter, parts: list[Any], separator: str = "") -> str:
    meter.spend_on_items(len(parts))
    if wrong := [part for part in parts if type(part) is not str]:
        raise CelError(f"join: invalid input: {type_name(wrong[0])}")
    meter.spend_on_text(sum(map(len, parts)) + len(parts) * len(separator))
    return separator.join(parts)


@function("strings.quote")
def quote(text: str) -> str:
    return f'"{text.translate(QUOTED_CHARACTERS)}"'
