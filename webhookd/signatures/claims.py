"""What a downloaded signature proves about a digest. Nothing here uses the network.

A claim is a predicate type. Only signed bytes can make one: manifests and their annotations prove nothing.
"""

import base64
from typing import Any

import msgspec

from webhookd.policy.registries import ImageRule
from webhookd.signatures.keyless import bundle_opener
from webhookd.signatures.keys import is_signed_by, parse_keys

SIGNATURE = "https://sigstore.dev/cosign/sign/v1"
BUNDLE_LAYER = "application/vnd.dev.sigstore.bundle"  # a version follows
LEGACY_SIGNATURE_LAYER = "application/vnd.dev.cosign.simplesigning.v1+json"
LEGACY_ATTESTATION_LAYER = "application/vnd.dsse.envelope.v1+json"
_SIGNATURE_ANNOTATION = "dev.cosignproject.cosign/signature"
_STATEMENT_TYPES = ("https://in-toto.io/Statement/v1", "https://in-toto.io/Statement/v0.1")
_IN_TOTO = "application/vnd.in-toto+json"


class _Signature(msgspec.Struct):
    sig: bytes


class _Signatures(msgspec.Struct, array_like=True):
    """cosign writes one. Any others are skipped without being decoded."""

    first: _Signature


class _Envelope(msgspec.Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: _Signatures


class _Bundle(msgspec.Struct, rename="camel"):
    dsse_envelope: _Envelope


class _Subject(msgspec.Struct):
    digest: dict[str, str]


class _Statement(msgspec.Struct, rename="camel"):
    type: str = msgspec.field(name="_type")
    predicate_type: str
    subject: list[_Subject]


class _Critical(msgspec.Struct):
    type: str
    image: dict[str, Any]


class _SimpleSigning(msgspec.Struct):
    critical: _Critical


class Signers:
    """Those whom one rule trusts."""

    def __init__(self, rule: ImageRule) -> None:
        """Raises LoadError."""
        self._keys = parse_keys(rule.keys)
        self._open_keyless = bundle_opener(rule.keyless) if rule.keyless else None
        names = ["a listed key"] if self._keys else []
        if keyless := rule.keyless:
            names.append(f"{' or '.join([*keyless.identities, *keyless.identity_patterns])} through {keyless.issuer}")
        self.description = " or ".join(names)

    def claim_of(self, media_type: str, annotations: dict[str, str], blob: bytes, digest: str) -> str | None:
        """Return the predicate type that a trusted signer asserts for this digest in this layer. Raises NotAccepted."""
        try:
            if media_type == LEGACY_SIGNATURE_LAYER:
                return self._legacy_claim(base64.b64decode(annotations.get(_SIGNATURE_ANNOTATION, "")), blob, digest)
            if media_type == LEGACY_ATTESTATION_LAYER:
                opened = self._open(msgspec.json.decode(blob, type=_Envelope))
            else:
                opened = self._open(msgspec.json.decode(blob, type=_Bundle).dsse_envelope)
                opened = opened or (self._open_keyless(blob) if self._open_keyless else None)
            return _claim_in(*opened, digest) if opened else None
        except (ValueError, RecursionError):  # msgspec's errors are ValueErrors
            return None

    def _open(self, envelope: _Envelope) -> tuple[str, bytes] | None:
        kind, payload = envelope.payload_type.encode(), envelope.payload
        signed = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
        return (envelope.payload_type, payload) if self._trusts(envelope.signatures.first.sig, signed) else None

    def _legacy_claim(self, signature: bytes, blob: bytes, digest: str) -> str | None:
        if not self._trusts(signature, blob):
            return None
        critical = msgspec.json.decode(blob, type=_SimpleSigning).critical
        is_about_it = critical.image.get("docker-manifest-digest") == digest
        return SIGNATURE if is_about_it and critical.type == "cosign container image signature" else None

    def _trusts(self, signature: bytes, message: bytes) -> bool:
        return any(is_signed_by(key, signature, message) for key in self._keys)


def _claim_in(payload_type: str, payload: bytes, digest: str) -> str | None:
    if payload_type != _IN_TOTO:
        return None
    statement = msgspec.json.decode(payload, type=_Statement)
    algorithm, _, value = digest.partition(":")
    is_about_it = any(subject.digest.get(algorithm) == value for subject in statement.subject)
    return statement.predicate_type if is_about_it and statement.type in _STATEMENT_TYPES else None
