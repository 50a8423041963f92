"""Choosing the leaf that this replica serves. Whatever goes wrong, the last good one stays."""

import asyncio
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from webhookd.errors import WebhookdError
from webhookd.installation.names import Installation
from webhookd.logs import Problems, log
from webhookd.pki.certificates import Certificate, Leaf, issue_leaf, make_authority
from webhookd.pki.keyring import Keyring, read_keyring
from webhookd.pki.supplied import Supplied, read_supplied
from webhookd.server.tls import ServingTls
from webhookd.timestamps import format_time

_POLL_SECONDS = 1
_THROWAWAY_SECONDS = 365 * 86400


class CertificateSource:
    def __init__(
        self, tls: ServingTls, installation: Installation | None, folder: Path | None, problems: Problems
    ) -> None:
        """`installation` is None without a cluster. A bad `folder` then raises WebhookdError."""
        self.supplied: Supplied | None = None
        self.on_change: list[Callable[[], None]] = []
        self._tls = tls
        self._installation = installation
        self._host = installation.host if installation else None
        self._folder = folder
        self._problems = problems
        self._keyring = Keyring()
        if folder and not installation:
            self.supplied = read_supplied(folder, time.time(), None)
        self._refresh()

    def use_throwaway(self, hosts: list[str]) -> Certificate:
        authority, key = make_authority(time.time(), _THROWAWAY_SECONDS)
        self._serve(issue_leaf(authority, key, hosts, time.time(), _THROWAWAY_SECONDS), authority)
        return authority

    def on_secret(self, secret: dict[str, Any] | None) -> None:
        self._keyring = read_keyring(secret)
        self._refresh()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._refresh()

    def check(self) -> str | None:
        if leaf := self._tls.leaf:
            ends = leaf.ends(time.time(), self._tls.issuer)
            return None if time.time() < ends else f"the leaf expired at {format_time(ends)}; waiting for a new one"
        secret = self._installation.secret if self._installation else ""
        stored = self._keyring.leaf and self._keyring.leaf.problem(time.time(), self._host, self._keyring.authorities)
        cause = stored or next(iter(self._problems.current.values()), None)
        return f"waiting for the leader to put a leaf in the Secret {secret}" + (f" ({cause})" if cause else "")

    def _refresh(self) -> None:
        now = time.time()
        if self._folder:
            self._read_folder(self._folder, now)
        leaf = self._keyring.usable_leaf(now, self._host)
        if self.supplied and now < self.supplied.ends(now):
            trusted = self._installation is None or (leaf and self._keyring.vouches_for(self.supplied.leaf))
            leaf = self.supplied.leaf if trusted else leaf
        if leaf and leaf != self._tls.leaf:
            self._serve(leaf, next(iter(leaf.issuers(self._keyring.authorities)), None))

    def _read_folder(self, folder: Path, now: float) -> None:
        try:
            supplied = read_supplied(folder, now, self._host)
        except WebhookdError as error:
            self._problems.report("--tls-dir", f"refusing the supplied certificate: {error}")
            if self.supplied and now >= self.supplied.ends(now):
                self.supplied = None
            return
        self._problems.clear("--tls-dir")
        if supplied != self.supplied:
            self.supplied = supplied
            self._notify()

    def _serve(self, leaf: Leaf, issuer: Certificate | None) -> None:
        try:
            self._tls.use(leaf, issuer)
        except ssl.SSLError as error:
            self._problems.report("the leaf", f"refusing the leaf {leaf.certificate.fingerprint}: {error.reason}")
            return
        self._problems.clear("the leaf")
        fields = {"leaf": leaf.certificate.fingerprint, "expires": format_time(leaf.certificate.not_after)}
        log.info("serving a new certificate", extra={"fields": fields})
        self._notify()

    def _notify(self) -> None:
        for callback in self.on_change:
            callback()
