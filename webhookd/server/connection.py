"""Limits on connections, which uvicorn lacks: header size, slow clients, and their number."""

import asyncio
from collections.abc import Iterable
from time import monotonic
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Above the API server's 90 s, so that it closes first: it does not retry a POST that meets our close.
KEEP_ALIVE_SECONDS = 120
HANDSHAKE_SECONDS = "webhookd.handshake_seconds"  # a key of the ASGI scope
MAX_HEADER_BYTES = 64 * 1024
# No API server waits longer than this for a webhook.
REQUEST_SECONDS = 30
# An API server keeps 25 idle connections for each entry, and one for each call in flight.
MAX_CONNECTIONS = 2048
_HEADERS_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class LimitedConnection(HttpToolsProtocol):
    _header_bytes: int | None = 0  # None while a body is being read
    _overdue_at: float | None = None  # None between requests, when uvicorn's keep-alive timer runs
    _last_url = b""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._active_at = monotonic()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Go may dial a spare connection and park it unused, so that is treated as idle, not as slow.
        self._overdue_at = monotonic() + KEEP_ALIVE_SECONDS
        self._handshake_seconds = monotonic() - self._active_at
        if len(self.connections) > MAX_CONNECTIONS:
            # One of the API server's is reused every moment, so the quietest is the least likely to be.
            min(_open(self.connections), key=lambda each: each._active_at).transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # After a reset uvicorn leaves its timer running, which keeps the TLS buffers for two minutes.
        self._unset_keepalive_if_required()

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            room = MAX_HEADER_BYTES - self._header_bytes
            if len(data) > room:
                if room <= 0:
                    self.transport.write(_HEADERS_TOO_LARGE)
                    self.transport.close()
                    return
                self.data_received(data[:room])
                if not self.transport.is_closing():
                    self.data_received(data[room:])
                return
            self._header_bytes += len(data)
            self._overdue_at = self._overdue_at or monotonic() + REQUEST_SECONDS
        super().data_received(data)

    def on_message_begin(self) -> None:
        self._active_at = monotonic()
        self._overdue_at = self._active_at + REQUEST_SECONDS
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        # The API server sends one URL on a connection, and it names every policy of the entry. Parse it once.
        url, self.url = self.url, b"/" if self.url == self._last_url else self.url
        super().on_headers_complete()
        # The caller's timeout has been running since it dialled.
        cast(dict[str, Any], self.scope)[HANDSHAKE_SECONDS], self._handshake_seconds = self._handshake_seconds, 0
        if url != self._last_url:
            self._last_url, self._last_scope = url, self.scope
        self.scope["path"], self.scope["query_string"] = self._last_scope["path"], self._last_scope["query_string"]

    def on_message_complete(self) -> None:
        self._header_bytes, self._overdue_at = 0, None
        super().on_message_complete()


def _open(connections: Iterable[object]) -> list[LimitedConnection]:
    return [each for each in connections if isinstance(each, LimitedConnection) and not each.transport.is_closing()]


def close_overdue(connections: Iterable[object]) -> None:
    now = monotonic()
    for connection in _open(connections):
        if connection._overdue_at and connection._overdue_at < now:
            connection.transport.abort()
