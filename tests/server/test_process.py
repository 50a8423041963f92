"""Starting, stopping and probing one process."""

import contextlib
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import pod
from tests.support.installation import TEAM
from tests.support.process import Server, unverified, webhookd
from tests.support.reviews import review
from tests.support.scale import scaled
from tests.support.supplied import new_authority, supply
from tests.support.tools import ROOT
from tests.support.waiting import eventually
from webhookd.pki.certificates import issue_leaf


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.py"], "absent.py: no such file"),
        (
            [ROOT / "tests/e2e/policies/broken.py"],
            "broken.py:4: resources: unknown resource 'podz'; did you mean 'pods'",
        ),
        (["--kubeconfig=absent", "--url=https://127.0.0.1:1"], "the kubeconfig absent does not exist"),
        ([f"--kubeconfig={TEAM}", "--url=https://127.0.0.1:1"], "team.py cannot be used"),
        (["--kubeconfig=a", "--url=http://a"], "--url: write it as https://"),
        (["--name=A_b"], "--name: 'A_b' is not a DNS label"),
        (["--settle-time=5"], "--settle-time: '5' is not a duration"),
        (["--ca-lifetime=1d"], "--leaf-lifetime (2592000s) must not exceed --ca-lifetime (86400s)"),
        (["--worker-memory=lots"], "--worker-memory: 'lots' is not an amount of memory"),
        (["a" * 300 + ".py"], "a.py: no such file"),
        (["--tls-dir=absent"], "tls.crt: cannot be read"),
    ],
)
def test_a_bad_start_is_one_clear_message(arguments, words):
    done = webhookd("serve", "--port=0", "--probe-port=0", *arguments)
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (2, 1, True), done.stderr


def test_a_port_in_use_is_named_and_flags_come_from_the_environment():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port} is in use" in webhookd("serve", "--port=0", WEBHOOKD_PROBE_PORT=port).stderr


def test_ctrl_c_stops_at_once_and_probes_log_nothing(tmp_path):
    with Server(tmp_path) as server, server.connect():
        before = eventually(lambda: "serving a new certificate" in (log := server.log) and "curl" in log and log)
        assert [server.probe(path) for path in ("/livez", "/healthz", "/readyz")] == [(200, "ok\n")] * 3
        assert server.log == before
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(9) == 0


def test_users_checks(tmp_path):
    (tmp_path / "checks.py").write_text("""
import pathlib, time
from webhookd import liveness_check, readiness_check

@readiness_check
def has_flag():
    return not pathlib.Path("down").exists()

@liveness_check(name="quick", timeout_seconds=0.2)
def hangs():
    while pathlib.Path("down").exists():
        time.sleep(0.05)
""")
    with Server(tmp_path, "checks.py", ROOT / "examples/extensions/health.py") as server:
        (tmp_path / "down").touch()
        eventually(
            lambda: (
                server.probe("/livez/quick")
                == (503, "[-]quick failed: did not answer within 0.2 s\nlivez check failed\n")
            )
        )
        eventually(lambda: "[-]has-flag failed: returned False" in server.probe("/readyz")[1])
        status, text = server.probe("/readyz?verbose&exclude=has-flag")
        assert (status, text.splitlines()[:3]) == (
            200,
            ["[+]certificate ok", "[+]review ok", "[+]has-flag excluded: ok"],
        )
        assert server.probe("/readyz/absent")[0] == 404


def test_a_stray_cancellation_is_a_failure_like_any_other(tmp_path):
    (tmp_path / "stray.py").write_text("""
import asyncio, os
from webhookd import convert, readiness_check, validate

async def stray(*_):
    (other := asyncio.ensure_future(asyncio.sleep(60))).cancel()
    await other

async def own(request):
    asyncio.current_task().cancel()
    raise asyncio.CancelledError

async def at_first():
    return os.path.exists("ready") or await stray()

a, b = readiness_check(name="stray")(at_first), convert("widgets.example.com")(stray)
c, d = validate("pods", name="policy")(stray), validate("pods")(own)
""")
    request = {"uid": "1", "desiredAPIVersion": "example.com/v2", "objects": [{"kind": "Widget"}]}
    conversion = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}
    with contextlib.ExitStack() as stack:
        server = Server(tmp_path, "stray.py")
        stack.callback(server.kill)
        eventually(lambda: "stray failed: raised CancelledError" in server.probe("/readyz")[1], 90)
        (tmp_path / "ready").touch()
        server.until_ready()
        assert "raised CancelledError" in server.answer("/convert", conversion)["result"]["message"]
        assert "raised CancelledError" in server.answer("/validate/policy", review(pod()))["status"]["message"]
        assert "own: the policy raised" in server.answer("/validate/own", review(pod()))["status"]["message"]


def test_overload_is_shed(tmp_path):
    (tmp_path / "slow.py").write_text("""
import asyncio
from webhookd import validate

@validate("pods")
async def waiter(request):
    await asyncio.sleep(60)
""")
    constants = {"server.reviews.MAX_IN_FLIGHT": 2}
    with Server(tmp_path, "slow.py", constants=constants) as server, ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            pool.submit(server.post, "/validate/waiter", review(pod()))
        eventually(lambda: server.metric("webhookd_reviews_in_flight") == 2)
        status, _, headers = server.post("/validate/waiter", review(pod()))
        assert (status, headers["Retry-After"], server.ready) == (429, "1", True)


def test_client_ca_admits_only_its_clients_and_files_are_reloaded(tmp_path):
    clients, authority = new_authority(), new_authority()
    (tmp_path / "clients.crt").write_bytes(clients[0].pem)
    supply(tmp_path / "tls", authority)

    def context_of(issuer):
        leaf, context = issue_leaf(*issuer, ["apiserver"], time.time(), 60, client=True), unverified()
        (tmp_path / "client.pem").write_bytes(leaf.certificate.pem + leaf.key.pem)
        context.load_cert_chain(tmp_path / "client.pem")
        return context

    with Server(tmp_path, TEAM, "--client-ca=clients.crt", "--tls-dir=tls") as server:
        renewed = supply(tmp_path / "tls", authority)
        eventually(lambda: server.status["leaf"]["fingerprint"] == renewed)
        assert server.post("/validate", review(pod()), context=context_of(clients))[0] == 200
        for stranger in (unverified(), context_of(authority)):
            with pytest.raises((ssl.SSLError, ConnectionError)):
                server.post("/validate", review(pod()), context=stranger)


def test_reload_outlives_a_broken_save(tmp_path):
    policy = "from webhookd import validate\na = validate('pods', name='a')(lambda request: '{}')"
    (tmp_path / "a.py").write_text(policy.format("one"))
    with Server(tmp_path, "a.py", "--reload") as server:
        (tmp_path / "a.py").write_text("(")
        eventually(lambda: "a.py:1: SyntaxError" in server.log)
        (tmp_path / "a.py").write_text(policy.format("two"))
        eventually(lambda: server.ready and server.answer("/validate", review(pod()))["status"]["message"] == "a: two")


def test_init_gives_a_project_whose_tests_pass_and_overwrites_nothing(tmp_path):
    assert webhookd("init", tmp_path).returncode == 0
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, check=True)
    assert json.loads(webhookd("check", "-p", "policies", "pod.yaml", "-o", "json", cwd=tmp_path).stdout)["results"][0][
        "allowed"
    ]
    assert "nothing was written" in webhookd("init", tmp_path).stderr


@pytest.mark.parametrize("origin", scaled(["wheel"], ["wheel", "git"]))
def test_it_serves_the_examples_when_installed_outside_the_checkout(tmp_path, origin):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", package], check=True)
    assert (tmp_path / "site/webhookd/py.typed").exists()
    assert (tmp_path / "site/webhookd/cli/starter/Dockerfile.template").exists()
    program = [str(tmp_path / "site/bin/webhookd")]
    (tmp_path / "where.py").write_text(
        "import webhookd\na = webhookd.validate('pods', name='a')(lambda r: webhookd.__file__)"
    )
    with Server(
        tmp_path, ROOT / "examples/policies", "where.py", program=program, PYTHONPATH=str(tmp_path / "site")
    ) as server:
        message = server.answer("/validate", review(pod()))["status"]["message"]
    assert "add a team label" in message
    assert str(tmp_path / "site") in message


def test_a_log_that_nobody_reads_holds_up_no_review(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "noisy.py").write_text("""
import logging, os
from webhookd import validate
os.dup2(os.open("pipe", os.O_RDWR), 2)

@validate("pods")
async def noisy(request):
    logging.warning("x" * 100_000)
""")
    with Server(tmp_path, "noisy.py") as server:
        assert all(server.answer("/validate", review(pod()))["allowed"] for _ in range(3))
