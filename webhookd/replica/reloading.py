"""`serve --reload`: run the server as a child, and start it again when a source changes."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from webhookd.errors import WebhookdError
from webhookd.loading.sources import source_files
from webhookd.logs import log

_CHILD_MARK = "_WEBHOOKD_RELOADING"
_POLL_SECONDS = 0.3


def is_supervised() -> bool:
    return _CHILD_MARK in os.environ


def supervise(sources: list[str]) -> None:
    """A child that does not load prints why and ends; the next save starts another."""
    source_files(sources)  # a mistyped source is an error now, not something to wait for
    stopping = threading.Event()
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: stopping.set())
    command = [sys.executable, "-P", "-m", "webhookd", *sys.argv[1:]]
    while not stopping.is_set():
        seen = _versions(sources)
        with subprocess.Popen(command, env={**os.environ, _CHILD_MARK: "1"}) as child:
            while not stopping.wait(_POLL_SECONDS):
                if _versions(sources) != seen:
                    log.info("a source changed; starting again")
                    break
            child.terminate()


def _versions(sources: list[str]) -> dict[Path, int]:
    with suppress(WebhookdError, OSError):  # an editor may remove a file for a moment
        return {path: path.stat().st_mtime_ns for path in source_files(sources)}
    return {}
