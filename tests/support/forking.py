"""Starting `webhookd` as a fork of a process that has already imported its libraries.

Those imports take most of the CPU of a test that has replicas. Nothing of webhookd itself is imported ahead.
`make soak`, the benchmark and the tests of starting and stopping run a fresh Python, as users do.
"""

import atexit
import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import threading

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["cryptography.x509", "fastapi", "kubernetes_asyncio", "prometheus_client", "psutil", "typer", "uvicorn", "uvloop"]
)
# An exit code can be read from the fork server only once, and several threads ask for it.
_READING = threading.Lock()


def _run(code, arguments, folder, variables, stdout, stderr):
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = arguments
    try:
        exec(code, {})
    finally:
        atexit._run_exitfuncs()  # multiprocessing skips them, and one of them flushes the log


class Forked:
    """Runs Python code with arguments, and has the part of Popen that the tests use."""

    def __init__(self, code, arguments, *, cwd, env, stdout, stderr):
        self.args = ["webhookd", *arguments]
        self._process = _CONTEXT.Process(target=_run, args=(code, self.args, cwd, env, stdout, stderr), daemon=True)
        with _READING:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _READING:
            return self._process.exitcode

    def wait(self, timeout=None):
        if not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)
