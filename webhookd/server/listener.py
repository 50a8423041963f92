"""A uvicorn server on a socket of ours, stopped by us and not by a signal.

The drain: new connections are still accepted, and each is closed by `Connection: close` after its next
reply. That is the only way of closing that the API server never trips over. A connection that stays idle
for the whole drain is closed outright, which can still fail a call that is sent in that very instant.
"""

import asyncio
import contextlib
import errno
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from time import monotonic
from typing import Any, cast

import uvicorn
from fastapi import FastAPI

from webhookd.errors import WebhookdError
from webhookd.server.connection import Connection

# Above the API server's 90 s, so that it closes first: it does not retry a POST that meets our close.
KEEP_ALIVE_SECONDS = 120
# Connections stick to a replica. Without an age limit the newest replica would get nothing.
CONNECTION_AGE_SECONDS = 60
EVERY_ADDRESS = "::"


def bind(host: str, port: int, flag: str) -> socket.socket:
    try:
        if host == EVERY_ADDRESS:
            both = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            return socket.create_server(("", port), family=family, dualstack_ipv6=both)
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise WebhookdError(
                f"port {port} is in use; stop what listens there, or choose another with {flag}"
            ) from None
        reason = str(error.strerror).partition(" (while")[0]
        raise WebhookdError(f"cannot listen on {host} port {port}: {reason}; check --host and {flag}") from None


def local_address(listening: socket.socket) -> tuple[str, int]:
    host, port = listening.getsockname()[:2]
    return "127.0.0.1" if host in (EVERY_ADDRESS, "0.0.0.0") else host, port


class Listener(uvicorn.Server):
    def __init__(
        self,
        app: FastAPI,
        *,
        count_refused: Callable[[int], None] = lambda _: None,
        tls: ssl.SSLContext | None = None,
        drain_seconds: int = 0,
        finish_seconds: int = 1,
    ) -> None:
        config = uvicorn.Config(
            app,
            http=cast(Any, partial(Connection, tls, count_refused)),
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            limit_connection_max_age=CONNECTION_AGE_SECONDS,
            timeout_lame_duck=drain_seconds,
            timeout_graceful_shutdown=finish_seconds,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            for connection in list(self.server_state.connections):
                cast(Connection, connection).abort_if_overdue(monotonic())
        return await super().on_tick(counter)

    @contextlib.asynccontextmanager
    async def serving(self, listening: socket.socket) -> AsyncIterator[None]:
        """Leaving the block drains."""
        task = asyncio.create_task(self.serve([listening]))
        try:
            yield
        finally:
            self.should_exit = True
            await task
