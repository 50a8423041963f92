"""The readiness check that proves this replica can answer: a review through its own TLS listener and the engine."""

import asyncio
import json
import secrets

from webhookd.background import wait_for_event
from webhookd.engine.readiness import READINESS_PATH
from webhookd.server.tls import ServingTls

_EVERY_SECONDS = 5
_TIMEOUT_SECONDS = 5
# One slow moment must not take a busy replica out, and push its load on the others.
_FAILURES_IN_A_ROW = 3


class SelfReview:
    def __init__(self, tls: ServingTls, address: tuple[str, int]) -> None:
        self._tls = tls
        self._address = address
        self._failure: str | None = "waiting for a first review through the TLS listener"
        self._again = asyncio.Event()

    def __call__(self) -> str | None:
        return self._failure

    def run_now(self) -> None:
        self._again.set()

    async def run(self) -> None:
        failures = 0
        while True:
            self._again.clear()
            if self._tls.leaf:
                failure = await self._review()
                failures = failures + 1 if failure else 0
                if failures == 0 or failures >= _FAILURES_IN_A_ROW:
                    self._failure = failure
            await wait_for_event(self._again, 0.5 if failures else _EVERY_SECONDS)

    async def _review(self) -> str | None:
        nonce = secrets.token_hex(8)
        request = {
            "uid": "readiness",
            "operation": "CREATE",
            "resource": {"group": "coordination.k8s.io", "version": "v1", "resource": "leases"},
            "object": {"metadata": {"name": nonce}},
        }
        body = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        head = f"POST {READINESS_PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                reader, writer = await asyncio.open_connection(*self._address, ssl=self._tls.own_client)
                try:
                    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
                    await reader.readuntil(nonce.encode())
                finally:
                    writer.close()
        except (OSError, EOFError) as error:
            return f"a review through the TLS listener failed: {type(error).__name__}"
        return None
