"""Starting and ending a worker's process."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from time import monotonic

import msgspec
import psutil

from webhookd.worker.progress import PROGRESS_BYTES, Progress
from webhookd.worker.settings import WorkerSettings

# All the workers of a replica share one, so that each makes the same policies from a set, in the same order.
_HASH_SEED = os.environ.get("PYTHONHASHSEED") or str(1 + secrets.randbelow(2**32 - 1))


class WorkerProcess:
    def __init__(self, settings: WorkerSettings) -> None:
        self.started_at = monotonic()
        self.socket, theirs = socket.socketpair()
        # The worker has the kernel end it when our end of this pipe closes, which works even if it is frozen.
        lifeline, self._lifeline = os.pipe()
        in_memory = hasattr(os, "memfd_create")  # the root file system may be read-only
        with theirs, open(os.memfd_create("progress"), "wb") if in_memory else tempfile.TemporaryFile() as shared:
            shared.truncate(PROGRESS_BYTES)
            self.progress = Progress(shared.fileno())
            passed = (theirs.fileno(), shared.fileno(), lifeline)
            try:
                self._child = subprocess.Popen(
                    [sys.executable, "-P", "-m", "webhookd.worker", *map(str, passed), msgspec.json.encode(settings)],
                    stdin=subprocess.DEVNULL,
                    pass_fds=passed,
                    process_group=0,  # so that Ctrl-C reaches only the server, and a kill reaches the worker's children
                    env=os.environ | {"PYTHONHASHSEED": _HASH_SEED, "PYTHONPATH": os.pathsep.join(sys.path)},
                )
            except OSError:
                os.close(self._lifeline)
                raise
            finally:
                os.close(lifeline)
        self._usage = psutil.Process(self._child.pid)

    @property
    def memory_bytes(self) -> int:
        with suppress(psutil.Error):
            return self._usage.memory_info().rss
        return 0

    def thread_seconds(self) -> dict[int, float]:
        """Return the CPU time of each thread but the event loop's."""
        with suppress(psutil.Error):
            threads = self._usage.threads()
            return {found.id: found.user_time + found.system_time for found in threads if found.id != self._child.pid}
        return {}

    def how_it_ended(self) -> str | None:
        """Return None while it runs."""
        if self._child.returncode is None and self._child.poll() is not None:
            os.close(self._lifeline)
            self._kill_group()
        if (code := self._child.returncode) is None:
            return None
        return f"exit code {code}" if code >= 0 else str(signal.strsignal(-code)).lower()

    def lower_priority(self) -> None:
        """A frozen worker may be spinning, and must not slow down the one that replaces it."""
        with suppress(psutil.Error, OSError):
            for thread in self._usage.threads() if psutil.LINUX else ():
                os.setpriority(os.PRIO_PROCESS, thread.id, 19)

    def kill(self) -> None:
        if self._child.returncode is None:
            self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
