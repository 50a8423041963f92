"""The certificate being served, swapped between handshakes without touching open connections."""

import asyncio
import os
import ssl
import tempfile
import time
from collections.abc import Sequence
from typing import cast

from webhookd.installation.status import LeafStatus
from webhookd.pki.certificates import Certificate, Leaf, issue_leaf, join_bundle, make_authority

_PROCESS_LIFETIME = 10 * 365 * 86400


class ServingTls:
    def __init__(self, client_authorities: Sequence[Certificate] = ()) -> None:
        self.leaf: Leaf | None = None
        self.issuer: Certificate | None = None
        self._current: ssl.SSLContext | None = None
        # For the readiness check, which only ever calls this process.
        self.own_client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.own_client.check_hostname, self.own_client.verify_mode = False, ssl.CERT_NONE
        self._client_bundle = ""
        if client_authorities:
            authority, key = make_authority(time.time(), _PROCESS_LIFETIME)
            _load(
                self.own_client, issue_leaf(authority, key, ["localhost"], time.time(), _PROCESS_LIFETIME, client=True)
            )
            self._client_bundle = join_bundle([*client_authorities, authority]).decode()
        self.listening = self._new_context()
        self.listening.sni_callback = self._choose_context

    def use(self, leaf: Leaf, issuer: Certificate | None) -> None:
        """Always a new context: a failed load would break the handshakes of a live one. Raises SSLError."""
        context = self._new_context()
        _load(context, leaf)
        self.leaf, self.issuer, self._current = leaf, issuer, context

    def status(self) -> LeafStatus | None:
        if not (leaf := self.leaf):
            return None
        issuer, issuer_ends = (self.issuer.fingerprint, self.issuer.not_after) if self.issuer else ("", 0)
        return LeafStatus(leaf.certificate.fingerprint, issuer, leaf.ends(time.time(), self.issuer), issuer_ends)

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0  # the API server never resumes
        if self._client_bundle:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=self._client_bundle)
        return context

    def _choose_context(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object
    ) -> int | None:
        if self._current is None:
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        connection.context = self._current
        return None


async def accept_tls(
    tcp: asyncio.Transport, protocol: asyncio.Protocol, context: ssl.SSLContext, received: bytearray, timeout: float
) -> asyncio.BaseTransport:
    """Do the handshake on an open connection, starting with the bytes in `received`, which is emptied.

    If uvicorn started TLS, we could neither count nor close a connection until its handshake had ended.
    """
    loop = asyncio.get_running_loop()
    starting = loop.create_task(loop.start_tls(tcp, protocol, context, server_side=True, ssl_handshake_timeout=timeout))
    # start_tls puts its layer in place in one turn of the loop, and connects it in the next. No read comes between.
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    layer = cast(asyncio.BufferedProtocol, tcp.get_protocol())
    if received and not tcp.is_closing():
        memoryview(layer.get_buffer(len(received)))[: len(received)] = received
        layer.buffer_updated(len(received))
    received.clear()
    try:
        stream = await starting
    finally:
        del starting  # with its exception's traceback, it would make a cycle
    if stream is None or tcp.is_closing():
        raise ConnectionResetError
    return stream


def _load(context: ssl.SSLContext, leaf: Leaf) -> None:
    """The ssl module reads keys only from files. Where it can, this one exists only in memory."""
    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("leaf"), "wb") if in_memory else tempfile.NamedTemporaryFile() as file:
        file.write(join_bundle(leaf.chain) + leaf.key.pem)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}" if in_memory else file.name)
