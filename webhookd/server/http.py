"""A whole request, a whole reply, and the refusals in between."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from time import monotonic
from typing import Any
from urllib.parse import unquote

import httptools
import msgspec

JSON = b"content-type: application/json\r\n"
_TEXT = b"content-type: text/plain; charset=utf-8\r\n"
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus}


class Refused(Exception):
    """The request gets an HTTP error and no verdict."""

    def __init__(self, status: int, message: str, headers: bytes = b"") -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers

    def reply(self) -> "Reply":
        return Reply(f"{self}\n".encode(errors="replace"), _TEXT + self.headers, self.status, closes=True)


def overloaded() -> Refused:
    """The API server tries again after a second, on a new connection, which may reach another replica."""
    return Refused(429, "this replica is overloaded; try again", b"retry-after: 1\r\n")


class Request(msgspec.Struct):
    started_at: float = msgspec.field(default_factory=monotonic)
    method: bytes = b""
    url: bytes = b""
    content_type: bytes = b""
    body: bytes = b""
    keep_alive: bool = False
    refusal: Refused | None = None  # set if it could not be read
    reserved: int = 0  # its share of the BodyBudget


class Reply(msgspec.Struct):
    body: bytes
    headers: bytes = JSON  # whole lines, which never hold anything from a request
    status: int = 200
    closes: bool = False

    def encode(self, method: bytes) -> bytes:
        return b"%s%scontent-length: %d\r\n%s\r\n%s" % (
            _STATUS_LINES[self.status],
            self.headers,
            len(self.body),
            b"connection: close\r\n" if self.closes else b"",
            b"" if method == b"HEAD" else self.body,
        )


App = Callable[[Request], Coroutine[Any, Any, Reply]]


def split_url(url: bytes) -> tuple[str, str]:
    """The path and the query."""
    try:
        parts = httptools.parse_url(url)
    except httptools.HttpParserInvalidURLError:
        raise Refused(400, "the URL cannot be read") from None
    return unquote(parts.path or b"/"), (parts.query or b"").decode(errors="replace")
