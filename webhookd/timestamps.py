"""Times and durations as Kubernetes writes them. Inside the program a time is seconds since the epoch."""

import re
import time
from datetime import UTC, datetime

LAST_TIME = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)([dhms])"


def format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def format_micro_time(seconds: float) -> str:
    """A MicroTime, which the API server takes only with exactly six fraction digits."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_time(text: str) -> float:
    """Read RFC 3339, taking a time without a zone as UTC. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def parse_duration(text: str) -> float:
    """Read `90s`, `30m`, `1h30m`, `365d` or `0`. Raises ValueError."""
    if text != "0" and not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{text!r} is not a duration; write it like 45s, 30m, 12h or 30d")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if abs(seconds) >= 2 * size), "s")
    return f"{round(seconds / _UNITS[unit])}{unit}"
