"""Log lines: JSON for machines, text for people. Fields go in `extra={"fields": {...}}`."""

import json
import logging
import sys
import time

from webhookd.errors import describe_exception
from webhookd.timestamps import format_micro_time

log = logging.getLogger("webhookd")


def printable(text: str) -> str:
    """One line with no control characters, so that users' text cannot forge a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _fields(record: logging.LogRecord) -> dict[str, object]:
    fields = dict(getattr(record, "fields", {}))
    if record.exc_info and record.exc_info[1]:
        fields["exception"] = describe_exception(record.exc_info[1])
    return fields


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": format_micro_time(record.created), "level": record.levelname.lower()}
        return json.dumps({**line, "message": record.getMessage(), **_fields(record)}, default=str)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {key}={json.dumps(value, default=str)}" for key, value in _fields(record).items())
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        return printable(f"{clock} {record.levelname.lower():7} {record.getMessage()}{fields}")


class RateLimit(logging.Filter):
    """Lets a burst through, then a steady trickle. The next line that passes counts those that did not."""

    def __init__(self, per_second: float = 10, burst: int = 100) -> None:
        super().__init__()
        self._per_second = per_second
        self._burst = burst
        self._allowance = float(burst)
        self._refilled_at = time.monotonic()
        self._suppressed = 0

    def take(self) -> bool:
        now = time.monotonic()
        self._allowance = min(self._burst, self._allowance + (now - self._refilled_at) * self._per_second)
        self._refilled_at = now
        if self._allowance < 1:
            self._suppressed += 1
            return False
        self._allowance -= 1
        return True

    def note_suppressed(self, fields: dict[str, object]) -> dict[str, object]:
        suppressed, self._suppressed = self._suppressed, 0
        return {**fields, "suppressed": suppressed} if suppressed else fields

    def filter(self, record: logging.LogRecord) -> bool:
        return self.take()


def configure_logging(level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    # The Kubernetes client logs response bodies at DEBUG, the CA's key among them.
    for library in ("kubernetes_asyncio", "aiohttp", "asyncio", "uvicorn"):
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    logging.getLogger("uvicorn.error").addFilter(RateLimit(per_second=1, burst=10))


class Problems:
    """What is wrong right now, by topic. A problem is logged when it appears, not on every retry."""

    def __init__(self) -> None:
        self.current: dict[str, str] = {}

    def report(self, topic: str, message: str) -> None:
        if message not in self.current.values():
            log.warning(message)
        self.current[topic] = message

    def clear(self, topic: str) -> None:
        if self.current.pop(topic, None) is not None:
            log.info("%s: working again", topic)
