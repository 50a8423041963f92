"""uvicorn's HTTP protocol, plus limits on headers, on slow clients and on the number of connections.

It also lets the client close first, and never sends TLS's closing alert. That alert makes the client's kernel send a
reset. conntrack sometimes rejects the reset and keeps its entry for five minutes, during which a new connection from
the same port is sent to this Pod, even after the Pod has left the Service.
"""

import asyncio
import ssl
from collections.abc import Callable
from time import monotonic
from types import SimpleNamespace
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from webhookd.server.tls import accept_tls

MAX_HEADER_BYTES = 64 * 1024
# No API server waits longer than this for a webhook.
REQUEST_SECONDS = 30
# How long a client that was told to close gets to do so.
LINGER_SECONDS = 2
# An API server keeps 25 idle connections for each entry, and one for each call in flight.
MAX_CONNECTIONS = 2048
STARTED_AT = "webhookd.started_at"  # in a request's scope: when the caller began to wait
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 45\r\nconnection: close\r\n\r\n"
    b"the request line and headers are over 64 KiB\n"
)


class Connection(HttpToolsProtocol):
    def __init__(self, tls: ssl.SSLContext | None, count_refused: Callable[[int], None], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._tls = tls
        self._count_refused = count_refused
        self._active_at = monotonic()
        self._handshake_seconds = 0.0
        self._header_room = MAX_HEADER_BYTES
        self._in_request = False
        self._ignores_input = False
        self._head = b""
        self._early_bytes = bytearray()  # received before the layer that reads them was in place

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._tcp = transport
        self.connections.add(self)
        if self._tls:
            self._opening = self.loop.create_task(self._start_tls(self._tls))
        else:
            self._start_http(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            # Evict the connection that has been idle longest: the API server's are in constant use.
            min(cast(set[Connection], self.connections), key=Connection._eviction_rank)._abort()

    async def _start_tls(self, tls: ssl.SSLContext) -> None:
        try:
            stream = await accept_tls(self._tcp, self, tls, self._early_bytes, REQUEST_SECONDS)
        except (OSError, RuntimeError):
            vars(self).update(parser=None)  # it makes a cycle
            self._abort()
        else:
            self._handshake_seconds = monotonic() - self._active_at
            self._start_http(stream)
            self.data_received(bytes(self._early_bytes))

    def _start_http(self, stream: asyncio.BaseTransport) -> None:
        self._stream = cast(asyncio.Transport, stream)
        passed = ("is_closing", "pause_reading", "resume_reading", "get_extra_info")
        own = {"write": self._write, "close": self._let_client_close}
        wrapped = SimpleNamespace(**own, **{name: getattr(stream, name) for name in passed})
        super().connection_made(cast(asyncio.Transport, wrapped))

    def _write(self, data: bytes) -> None:
        """Send a verdict's headers together with its body, which halves the system calls."""
        if not self._head and data.startswith(b"HTTP/1.1 200") and self.cycle.scope["method"] == "POST":
            self._head = data
        else:
            self._stream.write(self._head + data)
            self._head = b""

    def connection_lost(self, exc: Exception | None) -> None:
        self.connections.discard(self)
        if self.transport:
            super().connection_lost(exc)
            self._unset_keepalive_if_required()
            # These make cycles, which would keep the connection's TLS buffers until a full collection.
            vars(self.transport).update(write=lambda _: None, close=lambda: None)
            if self.cycle:
                self.cycle.on_response = lambda: None

    def data_received(self, data: bytes) -> None:
        if not self.transport:
            self._early_bytes += data
            return
        while data and not self._ignores_input:
            if not self._header_room:
                self._count_refused(431)
                self.transport.write(_TOO_LARGE)
                self._let_client_close()
                return
            part, data = data[: self._header_room], data[self._header_room :]
            self._header_room -= len(part)
            super().data_received(part)

    def on_message_begin(self) -> None:
        if self._is_answering:
            raise ValueError("pipelined")  # stops the parser, which leads to send_400_response
        super().on_message_begin()
        self._in_request, self._active_at = True, monotonic()
        cast(dict[str, Any], self.scope)[STARTED_AT] = self._active_at - self._handshake_seconds
        self._handshake_seconds = 0

    def on_body(self, body: bytes) -> None:
        self._header_room = MAX_HEADER_BYTES  # so that trailers are bounded too
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_request, self._header_room = False, MAX_HEADER_BYTES
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        if self._is_answering:
            # The API server never pipelines. Another client gets its first answer, and must send the rest again.
            self._ignores_input, self.cycle.keep_alive = True, False
        else:
            self._count_refused(400)
            super().send_400_response(msg)

    def eof_received(self) -> None:
        self._tcp.close()

    def shutdown(self) -> None:
        if self._in_request or self._is_answering:
            self.retire(within=0)
        else:
            self._tcp.close()

    def abort_if_overdue(self, now: float) -> None:
        if self._in_request:
            allowed = REQUEST_SECONDS
        elif self.cycle:
            allowed = REQUEST_SECONDS + self.timeout_keep_alive  # the time to answer, and then to stay idle
        else:
            allowed = self.timeout_keep_alive  # Go may dial a spare connection and leave it unused
        if now > self._active_at + allowed:
            self._abort()

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self._in_request and not self.cycle.response_complete

    def _eviction_rank(self) -> tuple[bool, float]:
        return self._is_answering, self._active_at

    def _let_client_close(self) -> None:
        self._ignores_input = True
        if self.parser is None or (self.cycle and not self._in_request and not self.parser.should_keep_alive()):
            self._tcp.close()  # the client asked us to close, and may be waiting for that
        else:
            self.flow.resume_reading()
            self._lingering = self.loop.call_later(LINGER_SECONDS, self._tcp.close)

    def _abort(self) -> None:
        self.connections.discard(self)
        self._tcp.abort()
