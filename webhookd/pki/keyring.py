"""The contents of the certificate Secret: a stored format, described in docs/reference/formats.md.

Reading never fails. Whatever is missing or junk reads as absent, and the leader makes it again.
"""

import base64
import binascii
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from webhookd.installation.annotations import DROPPED, LEAF_EXPIRY, REVOKE, ROTATE
from webhookd.kube.objects import annotations_of
from webhookd.pki.certificates import Certificate, Key, Leaf, can_sign, join_bundle, parse_bundle, parse_key, parse_leaf
from webhookd.timestamps import format_time, parse_time


@dataclass(frozen=True)
class Keyring:
    authorities: tuple[Certificate, ...] = ()  # what every bundle should hold
    key: Key | None = None  # of the CA that signs leaves
    next_key: Key | None = None  # of the CA that is being published
    leaf: Leaf | None = None
    leaf_expiry: Mapping[str, float] = field(default_factory=dict)  # per CA, when its last leaf ends
    dropped: tuple[str, ...] = ()  # CAs that must not be picked up again from a bundle
    rotate: frozenset[str] = frozenset()  # CAs that a person wants replaced
    revoke: frozenset[str] = frozenset()  # CAs that a person wants dropped

    @property
    def signer(self) -> Certificate | None:
        return self._authority_of(self.key)

    @property
    def next_signer(self) -> Certificate | None:
        return self._authority_of(self.next_key)

    def _authority_of(self, key: Key | None) -> Certificate | None:
        return next(
            (authority for authority in self.authorities if key and key.fits(authority) and can_sign(key)), None
        )

    def usable_leaf(self, now: float, host: str | None) -> Leaf | None:
        return self.leaf if self.leaf and not self.leaf.problem(now, host, self.authorities) else None

    def vouches_for(self, leaf: Leaf) -> bool:
        """Return True if `leaf` has the same CA as the stored leaf. That CA is known to have settled."""
        return self.leaf is not None and bool(leaf.issuers(self.leaf.issuers(self.authorities)))

    def as_patch(self) -> dict[str, Any]:
        data = {
            "ca.crt": join_bundle(self.authorities),
            "ca.key": self.key and self.key.pem,
            "next-ca.key": self.next_key and self.next_key.pem,
            "tls.crt": self.leaf and join_bundle(self.leaf.chain),
            "tls.key": self.leaf and self.leaf.key.pem,
        }
        expiry = ",".join(f"{authority}={format_time(ends)}" for authority, ends in self.leaf_expiry.items())
        return {
            "metadata": {"annotations": {LEAF_EXPIRY: expiry or None, DROPPED: ",".join(self.dropped) or None}},
            "data": {name: encode_base64(value) if value else None for name, value in data.items()},
        }


def read_keyring(secret: Mapping[str, Any] | None) -> Keyring:
    data = {name: decode_base64(value) for name, value in ((secret or {}).get("data") or {}).items()}
    annotations = annotations_of(secret)
    leaf_expiry = {}
    for item in split_list(annotations.get(LEAF_EXPIRY)):
        with suppress(ValueError):
            authority, ends = item.split("=")
            leaf_expiry[authority] = parse_time(ends)
    return Keyring(
        authorities=parse_bundle(data.get("ca.crt", b"")),
        key=parse_key(data.get("ca.key", b"")),
        next_key=parse_key(data.get("next-ca.key", b"")),
        leaf=parse_leaf(data.get("tls.crt", b""), data.get("tls.key", b"")),
        leaf_expiry=leaf_expiry,
        dropped=split_list(annotations.get(DROPPED)),
        rotate=frozenset(split_list(annotations.get(ROTATE))),
        revoke=frozenset(split_list(annotations.get(REVOKE))),
    )


def split_list(text: str | None) -> tuple[str, ...]:
    return tuple(filter(None, (text or "").split(",")))


def fingerprints(certificates: Iterable[Certificate]) -> str:
    return ",".join(certificate.fingerprint for certificate in certificates)


def encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def decode_base64(text: str | None) -> bytes:
    try:
        return base64.b64decode(text or "")
    except binascii.Error:
        return b""
