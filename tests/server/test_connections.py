"""HTTP itself: framing, order, ageing, and clients that are slow, many, or never read."""

import contextlib
import http.client
import json
import random
import re
import resource
import select
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.api import pod
from tests.support.installation import TEAM
from tests.support.process import Server, patched_program, unverified
from tests.support.reviews import review
from tests.support.scale import scaled
from tests.support.waiting import eventually, throughout

GOOD = review(pod(labels={"team": "shop", "tier": "batch"}))
BODY = json.dumps(GOOD).encode()
HEAD = b"POST /validate HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"


def request(body=BODY, head=HEAD):
    return head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


# The reply repeats the uid, and so is more than the kernel buffers.
ECHOED = request(json.dumps(review(pod(), resource="secrets", uid="u" * 2**24)).encode())


def read_reply(stream):
    status, headers = int(stream.readline().split()[1]), http.client.parse_headers(stream)
    return status, headers, stream.read(int(headers.get("Content-Length", 0)))


def server_with(folder, code):
    return Server(folder, TEAM, program=patched_program(f"from webhookd.server import connection, listener\n{code}"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("connections"), TEAM) as started:
        yield started
        assert "a bug in webhookd" not in started.log


def test_a_request_reads_the_same_however_its_bytes_are_cut(server):
    seeded = random.Random(3)
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for uid in map(str, range(100)):
            body = json.dumps(review(pod(), uid=uid)).encode()
            sent = seeded.choice([request(body), CHUNKED + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)])
            while sent:
                size = seeded.choice([1, 7, 20, 300])
                connection.sendall(sent[:size])
                sent = sent[size:]
            assert json.loads(read_reply(stream)[2])["response"]["uid"] == uid


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"hello\r\n\r\n", 400),
        (request() * 2, 200),
        (HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (CHUNKED + b"junk\r\n", 400),
        (request(head=HEAD.replace(b"/validate", b"//a/validate")), 404),
        (request(head=HEAD.replace(b"/validate", b"http://a:99999/")), 400),
        (HEAD + b"X: " + b"y" * 70_000, 431),
        (CHUNKED + b"1\r\n{\r\n0\r\nX: " + b"y" * 140_000, 431),
        (request(head=HEAD + b"Connection: close\r\n") + request(), 200),
        (request(head=HEAD.replace(b"1.1", b"1.0") + b"Connection: keep-alive\r\n"), 200),
    ],
    ids=[
        "junk",
        "pipelined",
        "two lengths",
        "bad chunk",
        "two slashes",
        "bad URL",
        "headers",
        "trailers",
        "close",
        "1.0",
    ],
)
def test_the_last_reply_on_a_connection_says_so(server, sent, status):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(sent)
        answered, headers, _ = read_reply(stream)
        assert stream.read() == b""
    assert (answered, headers["Connection"]) == (status, "close")


def test_a_client_that_asks_before_it_sends_is_told_to_go_on(server):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(request(head=HEAD + b"Expect: 100-continue\r\n").removesuffix(BODY))
        assert read_reply(stream)[0] == 100
        connection.sendall(BODY)
        assert read_reply(stream)[0] == 200


def test_probes_take_head_and_an_offered_upgrade_but_no_body(server):
    def exchange(sent):
        with socket.create_connection(("127.0.0.1", server.probe_port), 20) as plain, plain.makefile("rb") as stream:
            plain.sendall(sent)
            return stream.read()

    assert exchange(b"HEAD /livez HTTP/1.0\r\n\r\n").endswith(b"connection: close\r\n\r\n")
    assert exchange(b"GET /livez HTTP/1.1\r\nConnection: Upgrade, close\r\nUpgrade: h2c\r\n\r\n").endswith(b"\r\nok\n")
    assert exchange(b"GET /livez HTTP/1.0\r\nContent-Length: 1\r\n\r\nx").startswith(b"HTTP/1.1 413")


def test_a_client_that_never_reads_is_no_longer_read_from(server):
    before = server.metric("webhookd_reviews_total")

    def is_answered(number):
        with contextlib.suppress(TimeoutError, AssertionError):
            unread.sendall(ECHOED)
            return eventually(lambda: server.metric("webhookd_reviews_total") > before + number, 3)

    with server.connect() as unread:
        unread.settimeout(3)
        assert not all(map(is_answered, range(10)))
        eventually(lambda: server.metric("webhookd_reviews_total") > before)


def test_a_stop_waits_for_a_large_reply_to_be_read(tmp_path):
    patient = "from webhookd.replica import replica; replica.FINISH_ALONE_SECONDS = 60"
    with server_with(tmp_path, patient) as server, server.connect() as slow, slow.makefile("rb") as stream:
        slow.sendall(ECHOED)
        eventually(lambda: server.metric("webhookd_reviews_total"))
        server.process.terminate()
        throughout(lambda: server.alive, 1)
        assert json.loads(read_reply(stream)[2])["response"]["allowed"]


def test_a_refused_connection_is_freed_without_the_collector(tmp_path):
    counting = """
import gc
from webhookd.server import metrics
gc.disable()
metrics.Metrics.render = lambda _: str(sum(type(found) is connection.Connection for found in gc.get_objects()))
"""
    with server_with(tmp_path, counting) as server:
        for sent in [b"junk\r\n", HEAD + b"X: " + b"y" * 70_000, request(b"{"), request()[:-9]] * 10:
            with server.connect() as connection:
                connection.sendall(sent)
        eventually(lambda: server.probe("/metrics")[1] == "1", 10)


def test_an_old_connection_retires_after_a_reply_and_an_idle_one_is_closed(tmp_path):
    limits = "listener.CONNECTION_AGE_SECONDS, listener.KEEP_ALIVE_SECONDS = 1, 5"
    with server_with(tmp_path, limits) as server, server.connect() as idle:
        with server.connect() as connection, connection.makefile("rb") as stream:

            def retires():
                connection.sendall(request())
                return read_reply(stream)[1]["Connection"] == "close"

            eventually(retires)
            assert stream.read() == b""
        with contextlib.suppress(ConnectionResetError):
            assert idle.recv(1) == b""


@pytest.mark.parametrize("age", [0, 60], ids=["told to", "of its own accord"])
def test_the_client_closes_first_and_gets_no_byte_that_would_make_it_reset(tmp_path, age):
    limits = f"listener.CONNECTION_AGE_SECONDS, connection.LINGER_SECONDS = {age}, 60"
    with server_with(tmp_path, limits) as server, server.connect() as connection:
        connection.sendall(request())
        with connection.makefile("rb") as stream:
            assert (read_reply(stream)[1]["Connection"] == "close") == (age == 0)
        throughout(lambda: not select.select([connection], [], [], 0)[0], 0.5)
        with pytest.raises(ssl.SSLEOFError):
            connection.unwrap()  # sends its closing alert, and would return on ours


def test_a_thousand_idle_or_dribbling_connections_are_borne(tmp_path, figure):
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    server = Server(tmp_path, TEAM, constants=scaled({"server.connection.REQUEST_SECONDS": 8}, {}))
    with server, ThreadPoolExecutor(4) as pool, contextlib.ExitStack() as stack:
        before = server.usage("VmRSS")
        connections = [stack.enter_context(each) for each in pool.map(lambda _: server.connect(), range(1000))]
        for connection in connections[::2]:
            connection.sendall(HEAD + b"Content-Length: 99999\r\n\r\n{")
        assert server.ready
        assert server.answer("/validate", GOOD)["allowed"]
        figure(f"1,000 connections: +{(server.usage('VmRSS') - before) // 1024} MiB")
        with contextlib.suppress(ConnectionResetError):
            assert connections[0].recv(1) == b""  # closed for being slow
        connections[1].sendall(HEAD + b"Content-Length: 0\r\n\r\n")
        assert connections[1].recv(100).startswith(b"HTTP/1.1 400")  # one that was only idle is kept


def test_past_the_limit_the_quietest_connection_is_closed(tmp_path):
    with server_with(tmp_path, "connection.MAX_CONNECTIONS = 8") as server, contextlib.ExitStack() as stack:
        busy = http.client.HTTPSConnection("127.0.0.1", server.port, context=unverified())
        stack.callback(busy.close)
        busy.connect()
        oldest, quiet = busy.sock, []
        for _ in range(12):
            quiet.append(stack.enter_context(server.connect()))
            busy.request("POST", "/validate", json.dumps(GOOD), {"Content-Type": "application/json"})
            assert json.load(busy.getresponse())["response"]["allowed"]
        assert busy.sock is oldest
        with contextlib.suppress(ConnectionResetError):
            assert quiet[0].recv(1) == b""
        quiet[-1].sendall(HEAD + b"Content-Length: 0\r\n\r\n")
        assert quiet[-1].recv(100).startswith(b"HTTP/1.1 400")


def test_each_request_on_a_connection_gets_its_own_route(server):
    connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=unverified())
    for path in ("/mutate", "/mutate", "/validate", "/validate", "/mutate?timeout=5s"):
        connection.request("POST", path, json.dumps(GOOD), {"Content-Type": "application/json"})
        assert (b"patch" in connection.getresponse().read()) == ("mutate" in path)


def test_unfinished_handshakes_count_as_connections(tmp_path):
    with server_with(tmp_path, "connection.MAX_CONNECTIONS = 8") as server, contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 20)) for _ in range(20)]
        assert server.answer("/validate", GOOD)["allowed"]
        with contextlib.suppress(ConnectionResetError):
            assert silent[0].recv(1) == b""
        assert not select.select([silent[-1]], [], [], 0)[0]


def test_a_review_passes_through_the_fastapi_app(tmp_path):
    marking = """
import fastapi
build = fastapi.FastAPI.build_middleware_stack

def with_a_mark(app):
    @app.middleware("http")
    async def mark(request, call_next):
        response = await call_next(request)
        response.headers["x-route"] = f"{type(request.app).__name__} {request.scope['endpoint'].__name__}"
        return response
    return build(app)

fastapi.FastAPI.build_middleware_stack = lambda app: build(app) if app.max_body_size == 0 else with_a_mark(app)
"""
    with server_with(tmp_path, marking) as server:
        _, text, headers = server.post("/validate", review(pod()))
    assert ("add a team label" in text, headers["x-route"]) == (True, "FastAPI judge")


def test_the_plain_port_describes_the_routes_of_both(tmp_path):
    with server_with(tmp_path, "") as server:
        described = json.loads(server.probe("/openapi.json")[1])
        with closing(http.client.HTTPConnection("127.0.0.1", server.probe_port)) as plain:
            plain.request("POST", "/readyz")
            assert sorted(plain.getresponse().headers["allow"].split(", ")) == ["GET", "HEAD"]
        sent = review(pod())
        examples = {"AdmissionReview": sent, "AdmissionReply": json.loads(server.post("/validate", sent)[1])}
        examples["ReplicaStatus"] = server.status
    https = {"/validate", "/validate/{policies}", "/mutate", "/mutate/{policies}", "/convert", "/canary", "/sets"}
    probes = {f"/{probe}{rest}" for probe in ("readyz", "livez", "healthz") for rest in ("", "/{name}")}
    assert {*described["paths"]} == https | probes | {"/metrics", "/statusz", "/openapi.json"}
    assert all("requestBody" in described["paths"][path]["post"] for path in https)
    schemas = described["components"]["schemas"]
    assert {*re.findall(r"schemas/(\w+)", json.dumps(described))} <= {*schemas}
    for name, example in examples.items():
        assert {*schemas[name]["required"]} <= {*example} <= {*schemas[name]["properties"]}
