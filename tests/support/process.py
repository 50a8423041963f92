"""A `webhookd` process, and ways to ask it things."""

import http.client
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.forking import Forked
from tests.support.scale import scaled
from tests.support.waiting import eventually, free_port

# A pooled connection is never verified again, so certificate tests have every reply close its connection.
_FRESH = {"server.listener.CONNECTION_AGE_SECONDS": 0}
_MAIN = "from webhookd.cli.main import main; main()"


def patched_program(code):
    """`webhookd`, after running `code` in its process."""
    return [sys.executable, "-P", "-c", f"{code}\n{_MAIN}"]


def _setting(constants):
    """Return code that sets them. It fails on a name that no longer exists."""
    lines = []
    for name, value in constants.items():
        lines += [f"import webhookd.{name.rpartition('.')[0]}", f"webhookd.{name}", f"webhookd.{name} = {value!r}"]
    return "\n".join(lines)


def environment(**extra):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("KUBE", "WEBHOOKD_"))}
    return inherited | extra


def webhookd(*arguments, text=None, cwd=None, **variables):
    command = [sys.executable, "-P", "-m", "webhookd", *map(str, arguments)]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        input=text,
        cwd=cwd,
        env=environment(**variables),
        timeout=240,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def forked_webhookd(*arguments, cwd=".", **variables):
    """Like `webhookd`, but quicker for a command that talks to a cluster."""
    if scaled(False, True):
        return webhookd(*arguments, cwd=cwd, **variables)
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr, words = Path(folder, "stdout"), Path(folder, "stderr"), list(map(str, arguments))
        process = Forked(_MAIN, words, cwd=cwd, env=environment(**variables), stdout=stdout, stderr=stderr)
        try:
            done = subprocess.CompletedProcess(words, process.wait(240), stdout.read_text(), stderr.read_text())
        finally:
            process.send_signal(signal.SIGKILL)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def unverified():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class Server:
    def __init__(
        self, folder, *arguments, fresh=False, constants=(), program=None, has_port=True, forked=False, **variables
    ):
        """`constants` sets timers and limits that no flag does, as in {"cluster.watch.WATCH_SECONDS": 4}."""
        code = _setting({**(_FRESH if fresh else {}), **dict(constants)})
        self.port, self.probe_port = free_port(), free_port()
        self._log = Path(folder, f"server-{self.port}.log")
        ports = [f"--probe-port={self.probe_port}", *[f"--port={self.port}"] * has_port]
        words, options = ["serve", *ports, *map(str, arguments)], {"cwd": folder, "env": environment(**variables)}
        with open(self._log, "w") as log:
            # A variable may be one that Python reads only when it starts.
            if forked and scaled(True, False) and not (program or variables):
                self.process = Forked(f"{code}\n{_MAIN}", words, stdout=self._log, stderr=self._log, **options)
            else:
                program = program or (patched_program(code) if code else [sys.executable, "-P", "-m", "webhookd"])
                self.process = subprocess.Popen([*program, *words], stdout=log, stderr=log, **options)

    def __enter__(self):
        try:
            return self.until_ready()
        except AssertionError:
            self.kill()
            raise

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            self.kill()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def alive(self):
        return self.process.poll() is None

    def until_ready(self):
        eventually(lambda: self.ready or not self.alive, 90, self._log)
        assert self.alive, self.log
        return self

    def probe(self, path, timeout=20):
        connection = http.client.HTTPConnection("127.0.0.1", self.probe_port, timeout=timeout)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except http.client.HTTPException as error:
            raise OSError(error) from None
        finally:
            connection.close()

    @property
    def ready(self):
        try:
            return self.probe("/readyz")[0] == 200
        except OSError:
            return False

    @property
    def status(self):
        return json.loads(self.probe("/statusz")[1])

    def metric(self, series):
        return sum(map(float, re.findall(rf"^{re.escape(series)}\S* (\S+)$", self.probe("/metrics")[1], re.MULTILINE)))

    @property
    def workers(self):
        return psutil.Process(self.process.pid).children()

    def usage(self, field):
        """`VmRSS` and `VmHWM` in KiB, or `Threads`."""
        return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def connect(self, context=None):
        raw = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        return (context or unverified()).wrap_socket(raw, server_hostname="127.0.0.1")

    def verifies_against(self, bundle):
        context = ssl.create_default_context(cadata=bundle.decode())
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        try:
            self.connect(context).close()
        except ssl.SSLCertVerificationError:
            return False
        return True

    def post(self, path, body, content_type="application/json", method="POST", context=None):
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=context or unverified(), timeout=60)
        try:
            connection.request(
                method, path, body if isinstance(body, bytes) else json.dumps(body), {"Content-Type": content_type}
            )
            response = connection.getresponse()
            return response.status, response.read().decode(), response.headers
        finally:
            connection.close()

    def keep_alive(self):
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=unverified(), timeout=60)

    def answer(self, path, review):
        status, text, _ = self.post(path, review)
        assert status == 200, text
        return json.loads(text)["response"]

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
