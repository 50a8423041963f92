"""Log lines: JSON for machines, text for people. Fields go in `extra={"fields": {...}}`."""

import json
import logging
import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from webhookd.errors import WebhookdError, describe_exception
from webhookd.timestamps import format_micro_time

log = logging.getLogger("webhookd")
_MAX_WAITING_LINES = 2000
# Set only where one process serves several clusters.
logged_cluster: ContextVar[str] = ContextVar("cluster", default="")


def printable(text: str) -> str:
    """One line with no control characters, so that users' text cannot forge a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _fields(record: logging.LogRecord) -> dict[str, object]:
    fields = dict(getattr(record, "fields", {}))
    if cluster := logged_cluster.get():
        fields = {"cluster": cluster, **fields}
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


class _BackgroundHandler(logging.Handler):
    """Writes from a thread. A full pipe or a slow disk then costs log lines, and never holds up a review."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str] = queue.Queue(_MAX_WAITING_LINES)
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(self.format(record))
        except queue.Full:
            pass
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        with self._lines.all_tasks_done:
            self._lines.all_tasks_done.wait_for(lambda: not self._lines.unfinished_tasks, timeout=2)

    def _write(self) -> None:
        while True:
            line = f"{self._lines.get()}\n".encode(errors="backslashreplace")
            with suppress(OSError):
                while line:
                    line = line[os.write(2, line) :]
            self._lines.task_done()


def configure_logging(level: str, *, as_json: bool) -> None:
    handler = _BackgroundHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    # The Kubernetes client logs response bodies at DEBUG, the CA's key among them.
    for library in ("kubernetes_asyncio", "aiohttp", "asyncio", "uvicorn"):
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    logging.getLogger("uvicorn.error").addFilter(RateLimit(per_second=1, burst=10))


@contextmanager
def naming_cluster(cluster: str) -> Iterator[None]:
    """Name the cluster in errors, and in the log lines of this block and of the tasks that it starts."""
    token = logged_cluster.set(cluster)
    try:
        yield
    except WebhookdError as error:
        raise WebhookdError(f"the cluster {cluster}: {error}") if cluster else error from None
    finally:
        logged_cluster.reset(token)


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
