"""Timestamps and durations."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

from webhookd.cel.errors import CelError
from webhookd.cel.libraries.conversions import cannot_convert
from webhookd.cel.overloads import function, method
from webhookd.cel.values import MAX_INT, MIN_INT, NANOS_A_SECOND, Duration, Timestamp

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {
    "ns": 1,
    "us": 10**3,
    "\u00b5s": 10**3,
    "\u03bcs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_PART = rf"(?=\.?[0-9])([0-9]{{0,40}}+)(?:\.([0-9]{{0,40}}+))?({'|'.join(_UNITS)})"
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_PART})++)")
_TIMESTAMP = re.compile(r"(\d{4})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?(?:Z|([-+])(\d\d):(\d\d))", re.ASCII)
_OFFSET = re.compile(r"([-+]?)([0-9]{1,2}):([0-9]{1,2})")
# The calendar repeats after this long. Shifting by it keeps a date near the year 1 or 9999 within Python's range.
_FOUR_CENTURIES = timedelta(days=146097)


@function("duration")
def parse_duration(text: str) -> Duration:
    if _DURATION.fullmatch(text):
        nanos = sum(
            int(whole + fraction) * _UNITS[unit] // 10 ** len(fraction)
            for whole, fraction, unit in re.findall(_PART, text)
        )
        if MIN_INT <= (nanos := -nanos if text[0] == "-" else nanos) <= MAX_INT:
            return Duration(nanos)
    raise cannot_convert("string", "google.protobuf.Duration")


@function("timestamp")
def parse_timestamp(text: str) -> Timestamp:
    if match := _TIMESTAMP.fullmatch(text):
        year, month, day, hour, minute, second = map(int, match.groups()[:6])
        fraction, sign, zone_hours, zone_minutes = match.groups("0")[6:]
        offset = (int(zone_hours) * 60 + int(zone_minutes)) * (-1 if sign == "-" else 1)
        try:
            elapsed = datetime(year, month, day, hour, minute, second, tzinfo=UTC) - _EPOCH
        except ValueError:
            pass
        else:
            if int(zone_hours) <= 24 and int(zone_minutes) <= 60:
                seconds = elapsed // timedelta(seconds=1) - offset * 60
                return Timestamp(seconds * NANOS_A_SECOND + int(fraction[:9].ljust(9, "0")), offset)
    raise cannot_convert("string", "google.protobuf.Timestamp")


@function("duration")
def same_duration(duration: Duration) -> Duration:
    return duration


@function("timestamp")
def timestamp_of(value: Timestamp | int) -> Timestamp:
    return value if isinstance(value, Timestamp) else Timestamp(value * NANOS_A_SECOND)


@function("int")
def int_of_time(value: Timestamp | Duration) -> int:
    return value.nanos // NANOS_A_SECOND if isinstance(value, Timestamp) else value.nanos


@function("string")
def string_of_duration(duration: Duration) -> str:
    whole, nanos = divmod(abs(duration.nanos), NANOS_A_SECOND)
    return f"{'-' if duration.nanos < 0 else ''}{Decimal(repr(whole + nanos / NANOS_A_SECOND)).normalize():f}s"


@function("string")
def string_of_timestamp(timestamp: Timestamp) -> str:
    hours, minutes = divmod(abs(timestamp.offset_minutes), 60)
    year, moment = _calendar(timestamp.nanos + timestamp.offset_minutes * _UNITS["m"], UTC)
    fraction = f".{timestamp.nanos % NANOS_A_SECOND:09d}".rstrip("0").rstrip(".")
    zone = (
        f"{'-' if timestamp.offset_minutes < 0 else '+'}{hours:02d}:{minutes:02d}" if timestamp.offset_minutes else "Z"
    )
    return f"{year:04d}-{moment:%m-%dT%H:%M:%S}{fraction}{zone}"


@function("+")
def add_duration(start: Timestamp | Duration, duration: Duration) -> Timestamp | Duration:
    nanos = start.nanos + duration.nanos
    return Timestamp(nanos, start.offset_minutes) if isinstance(start, Timestamp) else Duration(nanos)


@function("+")
def add_to_timestamp(duration: Duration, start: Timestamp) -> Timestamp | Duration:
    return add_duration(start, duration)


@function("-")
def subtract_duration(start: Timestamp | Duration, duration: Duration) -> Timestamp | Duration:
    nanos = start.nanos - duration.nanos
    return Timestamp(nanos, start.offset_minutes) if isinstance(start, Timestamp) else Duration(nanos)


@function("-")
def time_between(end: Timestamp, start: Timestamp) -> Duration:
    return Duration(end.nanos - start.nanos)


@function("-")
def negate_duration(duration: Duration) -> Duration:
    return Duration(-duration.nanos)


def _calendar(nanos: int, zone: tzinfo) -> tuple[int, datetime]:
    """Return the year, and a datetime that is right but for its year."""
    elapsed = timedelta(microseconds=nanos // 1000)
    shift = 1 if elapsed.days < -600_000 else -1 if elapsed.days > 2_000_000 else 0
    moment = (_EPOCH + (elapsed + shift * _FOUR_CENTURIES)).astimezone(zone)
    return moment.year - 400 * shift, moment


def _zone(name: str) -> tzinfo:
    try:
        if match := _OFFSET.fullmatch(name):
            offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
            return timezone(-offset if match[1] == "-" else offset)
        return UTC if name in ("", "UTC", "Local") else ZoneInfo(name)
    except (ValueError, KeyError, OSError, ImportError, TypeError):
        raise CelError(f"unknown time zone {name[:100]}") from None


def _register_timestamp_part(name: str, part: Callable[[int, datetime], int]) -> None:
    @method(name)
    def get(timestamp: Timestamp, zone: str = "UTC") -> int:
        return part(*_calendar(timestamp.nanos, _zone(zone)))


def _register_duration_total(name: str, unit: int) -> None:
    @method(name)
    def get(duration: Duration) -> int:
        return abs(duration.nanos) // unit * (-1 if duration.nanos < 0 else 1)


_TIMESTAMP_PARTS: dict[str, Callable[[int, datetime], int]] = {
    "getFullYear": lambda year, _: year,
    "getMonth": lambda _, moment: moment.month - 1,
    "getDate": lambda _, moment: moment.day,
    "getDayOfMonth": lambda _, moment: moment.day - 1,
    "getDayOfYear": lambda _, moment: moment.timetuple().tm_yday - 1,
    "getDayOfWeek": lambda _, moment: moment.isoweekday() % 7,
    "getHours": lambda _, moment: moment.hour,
    "getMinutes": lambda _, moment: moment.minute,
    "getSeconds": lambda _, moment: moment.second,
    "getMilliseconds": lambda _, moment: moment.microsecond // 1000,
}
for _name, _part in _TIMESTAMP_PARTS.items():
    _register_timestamp_part(_name, _part)
for _name, _unit in (("getHours", "h"), ("getMinutes", "m"), ("getSeconds", "s"), ("getMilliseconds", "ms")):
    _register_duration_total(_name, _UNITS[_unit])
