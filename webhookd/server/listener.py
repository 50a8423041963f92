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
from time import monotonic
from typing import Any, cast

import uvicorn

from webhookd.errors import WebhookdError
from webhookd.logs import log
from webhookd.server.connection import Connection, Port
from webhookd.server.http import App
from webhookd.server.reading import BodyBudget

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
    _port: Port

    def __init__(
        self,
        app: App,
        *,
        largest_body: int = 0,
        count_refused: Callable[[int], None] = lambda _: None,
        tls: ssl.SSLContext | None = None,
        drain_seconds: int = 0,
        finish_seconds: int = 1,
    ) -> None:
        config = uvicorn.Config(
            app,
            http=cast(Any, lambda **_: Connection(self._port)),
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            timeout_lame_duck=drain_seconds,
        )
        super().__init__(config)
        self._finish_seconds = finish_seconds
        connections = cast(set[Connection], self.server_state.connections)
        self._port = Port(app, BodyBudget(largest_body), count_refused, connections, lambda: self.should_exit)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            for connection in list(self._port.connections):
                connection.abort_if_overdue(monotonic())
        return await super().on_tick(counter)

    async def _wait_tasks_to_complete(self) -> None:
        # Unlike uvicorn, do not wait for idle TLS peers to acknowledge the close: some never do.
        ends = monotonic() + self._finish_seconds
        while (busy := sum(each.is_busy for each in self._port.connections)) and not self.force_exit:
            if monotonic() > ends:
                log.warning("stopping with %d call(s) unfinished after %d s", busy, self._finish_seconds)
                break
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.1)  # for the last replies to leave

    @contextlib.asynccontextmanager
    async def serving(self, listening: socket.socket) -> AsyncIterator[None]:
        """Leaving the block drains."""
        task = asyncio.create_task(self.serve([listening]))
        try:
            yield
        finally:
            self.should_exit = True
            await task
