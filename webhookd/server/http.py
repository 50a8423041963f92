"""Reading a request's body within limits, and replying, in raw ASGI."""

from collections.abc import Awaitable, Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs

from webhookd.admission.review import MAX_BODY_BYTES, count_values
from webhookd.timestamps import parse_duration

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Headers = Sequence[tuple[bytes, bytes]]

JSON = (b"content-type", b"application/json")
TEXT = (b"content-type", b"text/plain; charset=utf-8")
CLOSE = (b"connection", b"close")
# Bodies above the first size share the second. Ordinary reviews are below it, so large ones cannot starve them.
SMALL_BODY_BYTES = 64 * 1024
LARGE_BODIES_BYTES = MAX_BODY_BYTES * 3 // 2
_BYTES_A_VALUE = 40
LONGEST_TIMEOUT_SECONDS = 30


class Refused(Exception):
    """The request gets an HTTP error and no verdict."""

    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def overloaded() -> Refused:
    """The API server tries again after a second, on a new connection, which may reach another replica."""
    return Refused(429, "this replica is overloaded; try again", [(b"retry-after", b"1")])


def check_request(scope: Scope) -> None:
    if scope["method"] != "POST":
        raise Refused(405, "send the review with POST", [(b"allow", b"POST")])
    if JSON not in scope["headers"]:
        content_type = dict(scope["headers"]).get(b"content-type", b"")
        if content_type.partition(b";")[0].strip().lower() != JSON[1]:
            raise Refused(415, "set the header Content-Type: application/json")


@lru_cache(64)
def caller_timeout(query: bytes) -> float:
    try:
        return parse_duration(parse_qs(query.decode())["timeout"][0]) or LONGEST_TIMEOUT_SECONDS
    except (ValueError, KeyError):
        return LONGEST_TIMEOUT_SECONDS


class BodyBudget:
    """Bounds the memory of the large bodies that are being read or judged."""

    def __init__(self) -> None:
        self._used = 0

    @contextmanager
    def reserving(self) -> Iterator[Callable[[int], bool]]:
        mine = 0

        def reserve(total: int) -> bool:
            """Whether there is room for a body of this size so far. If not, what it held is given back."""
            nonlocal mine
            fits = total <= SMALL_BODY_BYTES or self._used - mine + total <= LARGE_BODIES_BYTES
            held = total if fits and total > SMALL_BODY_BYTES else 0
            self._used, mine = self._used - mine + held, held
            return fits

        try:
            yield reserve
        finally:
            self._used -= mine


async def read_body(message: MutableMapping[str, Any], receive: Receive, reserve: Callable[[int], bool]) -> bytes:
    chunks: list[bytes] | None = []
    size = 0
    while True:
        if message["type"] != "http.request":
            raise Refused(400, "the connection closed before the body was complete")
        size += len(message["body"])
        if size > MAX_BODY_BYTES:
            raise Refused(413, f"the body is over {MAX_BODY_BYTES // 2**20} MiB")
        if chunks is not None and reserve(size):
            chunks.append(message["body"])
        else:
            chunks = None  # read on and discard, or the caller would meet a reset and never see our 429
        if not message["more_body"]:
            break
        message = await receive()
    if chunks is None:
        raise overloaded()
    body = b"".join(chunks)
    # What it will take once decoded. One that would fill the budget by itself is judged alone.
    if size > SMALL_BODY_BYTES and not reserve(min(max(size, _BYTES_A_VALUE * count_values(body)), LARGE_BODIES_BYTES)):
        raise overloaded()
    return body


async def reply(send: Send, status: int, body: bytes, headers: Headers) -> None:
    await send(
        {"type": "http.response.start", "status": status, "headers": [*headers, (b"content-length", b"%d" % len(body))]}
    )
    await send({"type": "http.response.body", "body": body})
