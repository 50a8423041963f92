"""One replica with no cluster, over real TLS."""

import contextlib
import json
import random
import re
import select
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.support.api import pod
from tests.support.generate import edited
from tests.support.process import Server
from tests.support.reviews import deployment, patch_in, review
from tests.support.scale import scaled
from tests.support.tools import ROOT
from tests.support.waiting import eventually
from webhookd.kube.fields import object_problems
from webhookd.library import parse_quantity
from webhookd.loading.file_format import BUILT_IN_POLICIES

GOOD = review(pod(labels={"team": "shop", "tier": "batch"}))
HEAD = b"POST /validate HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
VALUES = yaml.safe_load((ROOT / "helm/webhookd/values.yaml").read_text())
LIMIT = VALUES["resources"]["limits"]["memory"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    sources = [
        ROOT / "examples/policies",
        ROOT / "examples/extensions/widgets.py",
        ROOT / "tests/fixtures/every-built-in.yaml",
    ]
    with Server(tmp_path_factory.mktemp("wire"), *sources) as started:
        yield started
        assert "a bug in webhookd" not in started.log
        assert started.metric("webhookd_worker_replacements_total") == 0
        assert started.usage("VmHWM") * 1024 + 2 * parse_quantity(VALUES["worker"]["memory"]) < parse_quantity(LIMIT)


def test_the_printed_curl_line_works(server):
    (line,) = [each for each in server.log.splitlines() if each.startswith("curl")]
    assert "add a team label" in subprocess.run(line, shell=True, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_a_review_is_answered_in_the_version_asked(server, version):
    status, text, headers = server.post("/validate?timeout=5s", {**GOOD, "apiVersion": f"admission.k8s.io/{version}"})
    expected = {
        "apiVersion": f"admission.k8s.io/{version}",
        "kind": "AdmissionReview",
        "response": {"uid": "4711", "allowed": True},
    }
    assert (status, json.loads(text), headers["Connection"]) == (200, expected, None)
    assert patch_in(server.answer("/mutate/spot", GOOD)) == [
        {"op": "add", "path": "/spec/nodeSelector", "value": {"capacity": "spot"}}
    ]


def with_object(text):
    return json.dumps(review({"x": 1})).encode().replace(b'{"x": 1}', text)


@pytest.mark.parametrize(
    ("body", "options", "status", "words"),
    [
        (b"", {}, 400, "cannot be read"),
        (b"{", {}, 400, "truncated"),
        ({**GOOD, "request": {"operation": "CREATE"}}, {}, 400, "`uid`"),
        (review(pod(), uid=""), {}, 400, "empty request.uid"),
        ({**GOOD, "apiVersion": "v9"}, {}, 400, "apiVersion"),
        (with_object(b"[]"), {}, 400, "request.object cannot be read"),
        (with_object(b'{"a": "\xff"}'), {}, 400, "UTF-8"),
        (with_object(b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}"), {}, 400, "nested too deeply"),
        (with_object(b'{"a":[' + b"{}," * 10_000_000 + b"1]}"), {}, 400, "more than 1,500,000 values"),
        (GOOD, {"content_type": "text/plain"}, 415, "Content-Type: application/json"),
        (GOOD, {"method": "GET"}, 405, "POST"),
        (GOOD, {"path": "/validate/absent"}, 404, "no such policy"),
        (GOOD, {"path": "/validate/team-label/pods"}, 404, "no such policy"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_a_4xx_that_says_what_is_wrong(server, body, options, status, words):
    answered, text, _ = server.post(**{"path": "/validate", "body": body, **options})
    assert (answered, words in text) == (status, True), text


def test_a_body_of_32_mib_is_answered_and_a_gigabyte_is_cut_off(server):
    large = json.dumps(review(pod(labels={"team": "a", "tier": "batch"}, note="FILL"))).encode()
    large = large.replace(b"FILL", b"," * (32 * 2**20 - len(large) + 4))
    assert patch_in(server.answer("/mutate", large))[0]["path"] == "/spec/nodeSelector"
    with server.connect() as connection:
        connection.sendall(HEAD + b"Transfer-Encoding: chunked\r\n\r\n")
        chunk, sent = b"10000\r\n" + b" " * 2**16 + b"\r\n", 0
        with contextlib.suppress(OSError):
            while sent < 2**30 and not select.select([connection], [], [], 0)[0]:
                connection.sendall(chunk)
                sent += 2**16
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert sent < 2**26


def test_large_bodies_at_once_are_shed_and_small_ones_go_on(server):
    body = json.dumps(review(pod(note="x" * 30 * 2**20))).encode()
    with server.connect() as holder:
        holder.sendall(HEAD + b"Content-Length: %d\r\n\r\n" % len(body) + body[:-1])
        status, _, headers = eventually(lambda: (reply := server.post("/validate", body))[0] != 200 and reply)
        assert (status, headers["Retry-After"]) == (429, "1")
        assert server.answer("/validate", GOOD)["allowed"]
    eventually(lambda: server.post("/validate", body)[0] == 200)


def test_the_largest_documents_that_are_taken_fit_in_memory(server, figure):
    body = json.dumps(review(pod(labels={"tier": "batch"}, many=[{}] * 740_000))).encode()
    with ThreadPoolExecutor(8) as pool:
        statuses = set(pool.map(lambda _: server.post("/mutate", body)[0], range(8)))
    assert {200} <= statuses <= {200, 429}
    figure(f"peak memory after the largest bodies: {server.usage('VmHWM') // 1024} MiB")


def is_misshapen(body):
    """Whether the API server could not have decoded one of the objects, and so would never send it."""
    request = json.loads(body.decode(errors="replace"))["request"]
    about = {"apiVersion": "v1", "kind": "Pod"}
    about = {"apiVersion": "apps/v1", "kind": "Deployment"} if request["resource"].get("group") else about
    objects = [request.get(key) for key in ("object", "oldObject")[: 1 + (request["operation"] == "UPDATE")]]
    return None in objects or any(
        has_null(obj) or any(problem.fault != "unknown" for problem in object_problems(obj | about)) for obj in objects
    )


def has_null(value):
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(has_null, items))


def test_fuzzed_reviews_get_no_500_and_crash_no_built_in_on_a_possible_object(server):
    seeded = random.Random(9)
    labels = dict.fromkeys(
        ("pod-security", "default-resources", "inject-container", "rewrite-registry", "required-resources"), "true"
    )
    old = pod(labels=labels)
    old["metadata"]["finalizers"] = ["a"]
    conversion = {
        "uid": "1",
        "desiredAPIVersion": "example.com/v2",
        "objects": [{"apiVersion": "example.com/v1", "kind": "Widget", "spec": {}}],
    }
    samples = [
        ("/validate", review(pod(labels=labels), old)),
        ("/mutate", review(pod(labels=labels))),
        ("/validate", review(deployment(old), deployment(pod()), "deployments")),
        ("/canary", review(pod(), old, "leases")),
        ("/convert", {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": conversion}),
    ]

    def fuzzed(sample):
        request = dict(sample["request"])
        field = seeded.choice([*request, *[key for key in request if "bject" in key] * 6])
        request[field] = edited(seeded, request[field])
        body = bytearray(json.dumps({**sample, "request": request}).encode())
        if seeded.random() < 0.3:
            position = seeded.randrange(len(body))
            body[position : position + seeded.randrange(3)] = seeded.choice(
                [b"\\ud800", b"1e999", b"\xff", b'"', b"\0", b""]
            )
        return bytes(body)

    statuses, judged = set(), 0
    for path, sample in samples * scaled(60, 6000):
        status, text, _ = server.post(path, body := fuzzed(sample))
        statuses.add(status)
        assert status in (200, 400), body
        crashed = set(re.findall(r"([a-z-]+): the policy raised", text)) & BUILT_IN_POLICIES.keys()
        assert not crashed or is_misshapen(body), (text, body)
        judged += status == 200 and path in ("/validate", "/mutate") and not is_misshapen(body)
    assert (statuses, judged > 20) == ({200, 400}, True)


def test_a_hot_loop_cannot_flood_the_log_or_forge_a_line(server):
    before = server.log.count("\n")
    for _ in range(300):
        server.answer("/validate/team-label", review(pod("a\nforged")))
    assert server.log.count("\n") - before < 250
    assert "\nforged" not in server.log
    assert "forged" not in server.probe("/metrics")[1]


def test_a_conversion_is_never_run_on_another_kind(server):
    def convert(kind):
        request = {"uid": "1", "desiredAPIVersion": "example.com/v2", "objects": [{"kind": kind, "spec": {"size": 1}}]}
        return server.answer(
            "/convert", {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}
        )

    assert convert("Widget")["convertedObjects"] == [
        {"kind": "Widget", "spec": {"replicas": 1}, "apiVersion": "example.com/v2"}
    ]
    assert "gadgets.example.com is missing" in convert("Gadget")["result"]["message"]
