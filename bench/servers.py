"""Starting each contender on one core, proving that it judges, and loading it from another."""

import http.client
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.bodies import BAD, GOOD, HARDENED, changed, encode
from tests.support.process import environment, unverified
from tests.support.registry import Registry
from tests.support.tools import tool
from tests.support.waiting import eventually, free_port
from webhookd.loading.sources import load

CONTENDERS = Path(__file__).parent / "contenders"
SERVER_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
CONNECTIONS = 8


@dataclass
class Round:
    cpu_microseconds: float
    per_second: float
    p99_milliseconds: float
    requests: int


@dataclass
class Endpoint:
    pid: int
    port: int
    path: str
    seconds_to_ready: float = 0

    def answer(self, review):
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=unverified(), timeout=10)
        connection.request("POST", self.path, encode(review), {"Content-Type": "application/json"})
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return json.loads(response.read())["response"]

    def prove(self):
        good, bad = self.answer(HARDENED), self.answer(BAD)
        assert good["allowed"], good
        assert (
            good["patch"]
            if self.path.startswith("/mutate")
            else "privileged" in bad["status"]["message"] and not bad["allowed"]
        ), bad

    @property
    def processes(self):
        return [server := psutil.Process(self.pid), *server.children()]

    @property
    def cpu_seconds(self):
        return sum(times.user + times.system for times in map(psutil.Process.cpu_times, self.processes))

    @property
    def mebibytes(self):
        """PSS, which counts the pages that the server and its worker share only once."""
        return sum(process.memory_full_info().pss for process in self.processes) / 2**20

    def load(self, body_file, seconds):
        before = self.cpu_seconds
        flags = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", CONTENDERS.parent / "post.lua"]
        command = [
            "taskset",
            "-c",
            str(LOAD_CORE),
            tool("wrk"),
            *flags,
            f"https://127.0.0.1:{self.port}{self.path}",
            "--",
            body_file,
        ]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        requests, microseconds, p99, errors = map(int, output.splitlines()[-1].split())
        assert not errors, output
        return Round((self.cpu_seconds - before) * 1e6 / requests, requests * 1e6 / microseconds, p99 / 1000, requests)


def entry_path(*sources):
    return load(CONTENDERS / source for source in sources).entries[0].path + "?timeout=5s"


class Servers:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack

    def start(self, command, path, cores=(SERVER_CORE,), **variables):
        port, started = free_port(), time.monotonic()
        command = [
            "taskset",
            "-c",
            ",".join(map(str, cores)),
            *(str(each).replace("PORT", str(port)) for each in command),
        ]
        log = self._stack.enter_context((self._folder / f"{port}.log").open("w"))
        variables = environment(PORT=str(port), PYTHONPATH=str(CONTENDERS), **variables)
        process = subprocess.Popen(command, cwd=self._folder, env=variables, stdout=log, stderr=log)
        self._stack.callback(process.kill)
        endpoint = Endpoint(process.pid, port, path)
        eventually(lambda: endpoint.answer(GOOD), 60, f"{command}; see {log.name}", every=0.02)
        endpoint.seconds_to_ready = time.monotonic() - started
        return endpoint

    def bare(self, work):
        return self.start([sys.executable, CONTENDERS / "bare.py", "PORT", work], "/")

    def floor(self):
        tls = ["--ssl-certfile=tls/tls.crt", "--ssl-keyfile=tls/tls.key"]
        lean = ["--no-access-log", "--no-proxy-headers", "--no-server-header", "--no-date-header", "--lifespan=off"]
        return self.start(
            [sys.executable, "-m", "uvicorn", "floor:app", "--port=PORT", "--timeout-keep-alive=120", *tls, *lean],
            "/",
        )

    def opa(self):
        flags = ["--server", "--skip-version-check", "--log-level=error", "--addr=https://127.0.0.1:PORT"]
        tls = ["--tls-cert-file=tls/tls.crt", "--tls-private-key-file=tls/tls.key"]
        return self.start([tool("opa"), "run", *flags, *tls, CONTENDERS / "checks.rego"], "/")

    def kopf(self, handler, kubeconfig):
        command = [sys.executable, "-m", "kopf", "run", "--standalone", "--quiet", "-A", CONTENDERS / "with_kopf.py"]
        return self.start(command, f"/{handler}", KUBECONFIG=str(kubeconfig))

    def verifying(self):
        """Each container of the body `signed` has an image of its own, which the replica has verified before."""
        (folder := self._folder / "registry").mkdir()
        registry = self._stack.enter_context(Registry(folder))
        given = {"images": [registry.host], "keys": [registry.key()], "plainHttp": True}
        (source := folder / "signed.yaml").write_text(
            json.dumps({"policies": [{"use": "verify-images", "with": given}]})
        )
        endpoint = self.webhookd(source)

        def using(make_digest):
            def set_images(pod):
                for container in (*pod["spec"]["initContainers"], *pod["spec"]["containers"]):
                    container["image"] = f"{registry.host}/shop/web:1@{make_digest()}"

            return changed(set_images)

        signed = using(lambda: registry.sign(registry.push("1")))
        assert endpoint.answer(signed)["allowed"]
        assert "has no signature" in endpoint.answer(using(lambda: registry.push("1")))["status"]["message"]
        (self._folder / "signed").write_bytes(encode(signed))
        return endpoint

    def webhookd(self, *sources, cores=(SERVER_CORE,)):
        flags = ["--port=PORT", "--probe-port=0", "--tls-dir=tls"]
        return self.start(
            [sys.executable, "-m", "webhookd", "serve", *flags, *(CONTENDERS / each for each in sources)],
            entry_path(*sources),
            cores,
        )
