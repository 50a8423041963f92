"""A tiny Sigstore of our own: a CA, a certificate log and a transparency log, which sign keyless bundles."""

import base64
import hashlib
import json
import struct
import time
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

_ISSUER_OID = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1")
_TIMESTAMPS_OID = x509.ObjectIdentifier("1.3.6.1.4.1.11129.2.4.2")
_IN_TOTO = "application/vnd.in-toto+json"
_SINCE = {"start": "2020-01-01T00:00:00Z"}
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])


def _text(data):
    return base64.b64encode(data).decode()


def _der(key):
    return key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def _id(key):
    return hashlib.sha256(_der(key)).digest()


def _sign(key, data):
    return key.sign(data, ec.ECDSA(hashes.SHA256()))


def _canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def _sized(data, length_bytes=2):
    return len(data).to_bytes(length_bytes) + data


def _certificate(key, subject, *extensions):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        _NAME,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(hours=1),
        now + timedelta(hours=1),
    )
    for extension in extensions:
        builder = builder.add_extension(
            extension,
            critical=isinstance(extension, x509.BasicConstraints | x509.KeyUsage | x509.SubjectAlternativeName),
        )
    return builder


class Sigstore:
    def __init__(self):
        self._ca_key, self._ct_key, self._log_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
        self._ca = _certificate(
            self._ca_key,
            _NAME,
            x509.BasicConstraints(True, None),
            x509.KeyUsage(*[False] * 5, True, True, False, False),
            x509.SubjectKeyIdentifier.from_public_key(self._ca_key.public_key()),
        ).sign(self._ca_key, hashes.SHA256())

    def trusted_root(self):
        def log(key):
            public = {"rawBytes": _text(_der(key)), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": _SINCE}
            identity = {"baseUrl": "https://log.test", "logId": {"keyId": _text(_id(key))}}
            return identity | {"hashAlgorithm": "SHA2_256", "publicKey": public}

        authority = {
            "subject": {"organization": "test", "commonName": "test"},
            "uri": "https://ca.test",
            "validFor": _SINCE,
        }
        authority["certChain"] = {"certificates": [{"rawBytes": _text(self._ca.public_bytes(Encoding.DER))}]}
        root = {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1", "timestampAuthorities": []}
        root |= {"tlogs": [log(self._log_key)], "ctlogs": [log(self._ct_key)], "certificateAuthorities": [authority]}
        return json.dumps(root)

    def bundle(self, digest, identity, issuer, predicate_type):
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._issue(key, identity, issuer)
        subject = {"digest": {"sha256": digest.removeprefix("sha256:")}}
        payload = _canonical(
            {"_type": "https://in-toto.io/Statement/v1", "subject": [subject], "predicateType": predicate_type}
        )
        signature = _text(_sign(key, f"DSSEv1 {len(_IN_TOTO)} {_IN_TOTO} {len(payload)} ".encode() + payload))
        envelope = {"payload": _text(payload), "payloadType": _IN_TOTO, "signatures": [{"sig": signature}]}
        hashed = {"algorithm": "sha256", "value": hashlib.sha256(payload).hexdigest()}
        signatures = [{"signature": signature, "verifier": _text(certificate.public_bytes(Encoding.PEM))}]
        spec = {"payloadHash": hashed, "envelopeHash": hashed, "signatures": signatures}
        material = {"certificate": {"rawBytes": _text(certificate.public_bytes(Encoding.DER))}}
        material["tlogEntries"] = [self._log(_canonical({"apiVersion": "0.0.1", "kind": "dsse", "spec": spec}))]
        media_type = "application/vnd.dev.sigstore.bundle.v0.3+json"
        return _canonical({"mediaType": media_type, "verificationMaterial": material, "dsseEnvelope": envelope})

    def _issue(self, key, identity, issuer):
        """The certificate log's promise is as in RFC 6962, section 3.2."""
        builder = _certificate(
            key,
            x509.Name([]),
            x509.KeyUsage(True, *[False] * 8),
            x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CODE_SIGNING]),
            x509.SubjectAlternativeName([x509.RFC822Name(identity)]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._ca_key.public_key()),
            x509.UnrecognizedExtension(_ISSUER_OID, issuer.encode()),
        )
        unsigned, when = (
            builder.sign(self._ca_key, hashes.SHA256()).tbs_certificate_bytes,
            struct.pack(">Q", int(time.time() * 1000)),
        )
        signed = b"\0\0" + when + b"\0\1" + _id(self._ca_key) + _sized(unsigned, 3) + b"\0\0"
        listed = _sized(_sized(b"\0" + _id(self._ct_key) + when + b"\0\0\4\3" + _sized(_sign(self._ct_key, signed))))
        octets = bytes([4, len(listed)]) + listed
        return builder.add_extension(x509.UnrecognizedExtension(_TIMESTAMPS_OID, octets), False).sign(
            self._ca_key, hashes.SHA256()
        )

    def _log(self, body):
        """In a log with one entry, that entry's hash is the root."""
        root, now, log_id = hashlib.sha256(b"\0" + body).digest(), int(time.time()), _id(self._log_key)
        note = f"log.test\n1\n{_text(root)}\n"
        checkpoint = f"{note}\n\u2014 log.test {_text(log_id[:4] + _sign(self._log_key, note.encode()))}\n"
        promised = _canonical({"body": _text(body), "integratedTime": now, "logID": log_id.hex(), "logIndex": 0})
        proof = {"logIndex": "0", "treeSize": "1", "rootHash": _text(root), "hashes": []}
        return {
            "logIndex": "0",
            "logId": {"keyId": _text(log_id)},
            "kindVersion": {"kind": "dsse", "version": "0.0.1"},
            "integratedTime": str(now),
            "inclusionPromise": {"signedEntryTimestamp": _text(_sign(self._log_key, promised))},
            "inclusionProof": proof | {"checkpoint": {"envelope": checkpoint}},
            "canonicalizedBody": _text(body),
        }
