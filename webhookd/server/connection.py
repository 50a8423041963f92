"""One HTTP/1.1 connection: one request at a time, ageing, and limits on slow clients and on their number.

It stands in for uvicorn's own protocol class, which has no such limits, and whose ASGI cycle cost a quarter
of a review.

The client closes first, and we then send nothing but a FIN. TLS's closing alert would make its kernel send a
reset. conntrack at times disbelieves that and keeps the entry for five minutes, in which a new connection from
the same port goes to this Pod, though it has left the Service.
"""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import cast

from webhookd.logs import RateLimit, log
from webhookd.server.http import App, Refused, Reply, Request
from webhookd.server.reading import SMALL_BODY_BYTES, BodyBudget, RequestReader

# Above the API server's 90 s, so that it closes first: it does not retry a POST that meets our close.
KEEP_ALIVE_SECONDS = 120
# Connections stick to a replica. Without an age limit the newest replica would get nothing.
CONNECTION_AGE_SECONDS = 60
# No API server waits longer than this for a webhook.
REQUEST_SECONDS = 30
# How long a client that was told to close gets to do so.
LINGER_SECONDS = 2
# An API server keeps 25 idle connections for each entry, and one for each call in flight.
MAX_CONNECTIONS = 2048


@dataclass
class Port:
    """What the connections of one listener share."""

    app: App
    budget: BodyBudget
    count_refused: Callable[[int], None]
    connections: set["Connection"]
    is_draining: Callable[[], bool]
    log_limit: RateLimit = field(default_factory=RateLimit)


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _reader: RequestReader

    def __init__(self, port: Port) -> None:
        self._port = port
        self._loop = asyncio.get_running_loop()
        self._active_at = monotonic()
        # Spread, so that those which were opened together are not all dialled again together.
        self._retires_at = self._active_at + CONNECTION_AGE_SECONDS * random.uniform(0.9, 1)
        self._answering: asyncio.Task[None] | None = None
        self._reply_was_large = False
        self._lingering: asyncio.TimerHandle | None = None

    @property
    def is_busy(self) -> bool:
        """Nothing tells when a large reply has left our buffers, so that counts until the peer has closed."""
        return self._answering is not None or self._reader.is_reading or self._reply_was_large

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._reader = RequestReader(self._port.budget, self._take, self._ask_for_body)
        self._handshake_seconds = monotonic() - self._active_at
        connections = self._port.connections
        connections.add(self)
        if len(connections) > MAX_CONNECTIONS:
            # One of the API server's is reused every moment, so the quietest is the least likely to be.
            min(connections, key=Connection._liveliness)._abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._port.connections.discard(self)
        self._reader.stop()
        if self._lingering:
            self._lingering.cancel()

    def eof_received(self) -> None:
        if not self._reply_was_large:
            self._abort()

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)

    def pause_writing(self) -> None:
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def retire(self, within: float = 0) -> None:
        """The next reply closes it. uvicorn calls this when the drain starts."""
        self._retires_at = 0

    def shutdown(self) -> None:
        """uvicorn calls this when the drain is over."""
        self.retire()
        if not (self._answering or self._reader.is_reading):
            self._close()

    def abort_if_overdue(self, now: float) -> None:
        # Go may dial a spare connection and park it unused, so that is treated as idle, not as slow.
        due = self._active_at + KEEP_ALIVE_SECONDS
        if self._reader.is_reading:
            due = self._reader.request.started_at + REQUEST_SECONDS
        if now > due and not self._answering:
            self._abort()

    def _liveliness(self) -> tuple[bool, float]:
        return self._answering is not None, max(self._active_at, self._reader.request.started_at)

    def _ask_for_body(self) -> None:
        if not self._answering:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _take(self, request: Request) -> None:
        if self._answering:
            # The API server never pipelines. Whoever does is told by the close to send the rest again.
            self._port.budget.release(request)
            self.retire()
            return
        # The caller's timeout has been running since it dialled.
        request.started_at -= self._handshake_seconds
        self._handshake_seconds = 0
        self._answering = self._loop.create_task(self._answer(request))

    async def _answer(self, request: Request) -> None:
        port = self._port
        try:
            reply = self._refuse(request.refusal) if request.refusal else await port.app(request)
        except Refused as refused:
            reply = self._refuse(refused)
        except (Exception, asyncio.CancelledError) as error:  # only a user's code could cancel this task
            if port.log_limit.take():
                log.error("a request met a bug in webhookd", exc_info=error)
            reply = Refused(500, "this is a bug in webhookd; see its log").reply()
        finally:
            self._answering = None
            port.budget.release(request)
            request.body = b""  # the reader holds the request until the next
        self._send(request, reply)

    def _refuse(self, refused: Refused) -> Reply:
        self._port.count_refused(refused.status)
        return refused.reply()

    def _send(self, request: Request, reply: Reply) -> None:
        if self._transport.is_closing():
            return
        self._active_at = now = monotonic()
        if not request.keep_alive or now >= self._retires_at or self._port.is_draining():
            reply.closes = True
        self._reply_was_large = len(reply.body) > SMALL_BODY_BYTES
        self._transport.write(reply.encode(request.method))
        if not request.keep_alive:
            self._close()  # it may be waiting for the end of the stream
        elif reply.closes:
            self._reader.stop()
            self._lingering = self._loop.call_later(LINGER_SECONDS, self._close)

    def _close(self) -> None:
        self._reader.stop()
        self._transport.close()

    def _abort(self) -> None:
        self._port.connections.discard(self)
        self._transport.abort()
