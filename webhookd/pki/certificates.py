"""Making and reading certificates. Parsing is cached, since the leader reads the same few on every pass."""

import hashlib
import ipaddress
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from webhookd.timestamps import format_time

# The API server refuses a certificate that starts even seconds ahead of its own clock.
BACKDATE_SECONDS = 3600
_MAX_CHAIN_LENGTH = 8
Extension = TypeVar("Extension", bound=x509.ExtensionType)
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion, x509.DuplicateExtension)


@dataclass(frozen=True)
class Certificate:
    fingerprint: str
    pem: bytes = field(compare=False, repr=False)
    not_before: float = field(compare=False)
    not_after: float = field(compare=False)
    public_key: bytes = field(compare=False, repr=False)
    names: frozenset[str] = field(compare=False)
    parsed: x509.Certificate = field(compare=False, repr=False)

    def is_valid_at(self, now: float) -> bool:
        return self.not_before <= now < self.not_after

    def covers(self, host: str) -> bool:
        address = _as_address(host)
        return str(address) in self.names if address else bool({host, f"*.{host.partition('.')[2]}"} & self.names)


Path = tuple[Certificate, ...]  # from a leaf up to a CA


@dataclass(frozen=True)
class Key:
    public_key: bytes = field(repr=False)
    pem: bytes = field(compare=False, repr=False)
    parsed: PrivateKeyTypes = field(compare=False, repr=False)

    def fits(self, certificate: Certificate) -> bool:
        return self.public_key == certificate.public_key


@dataclass(frozen=True)
class Leaf:
    """A serving certificate, with any intermediates after it, and its key."""

    chain: tuple[Certificate, ...]
    key: Key

    @property
    def certificate(self) -> Certificate:
        return self.chain[0]

    def issuers(self, authorities: Iterable[Certificate]) -> list[Certificate]:
        """Return the authorities that signatures lead to, whether or not each link is valid."""
        return [authority for authority in authorities if any(self._paths_to(authority))]

    def ends(self, now: float, authority: Certificate | None = None) -> float:
        """Return when the first certificate between the leaf and its authority expires."""
        paths = [path[:-1] or path for path in self._paths_to(authority)] if authority else []
        paths = [path for path in paths if all(link.not_before <= now for link in path)]
        return max((min(link.not_after for link in path) for path in paths), default=self.certificate.not_after)

    def _paths_to(self, authority: Certificate, start: Path = ()) -> Iterator[Path]:
        """As in Go, intermediates may come in any order, and those that lead nowhere are ignored."""
        path = start or (self.certificate,)
        if path[-1] == authority:
            yield path
            return
        for parent in dict.fromkeys([authority, *self.chain[1:_MAX_CHAIN_LENGTH]]):
            if parent not in path and _signed(path[-1], parent):
                yield from self._paths_to(authority, (*path, parent))

    def problem(self, now: float, host: str | None, authorities: Sequence[Certificate] | None) -> str | None:
        """Why the API server would refuse it, if it would."""
        certificate = self.certificate
        if not self.key.fits(certificate):
            return "tls.key does not match tls.crt"
        if now >= certificate.not_after:
            return f"tls.crt expired at {format_time(certificate.not_after)}"
        if now < certificate.not_before:
            return f"tls.crt is not valid until {format_time(certificate.not_before)}"
        if host and not certificate.covers(host):
            return f"tls.crt has no SAN for {host}, only for {', '.join(sorted(certificate.names)) or 'nothing'}"
        if not _may_serve(certificate):
            return "tls.crt lacks the serverAuth usage"
        if authorities is None:
            return None
        problems = [_path_problem(path, now) for authority in authorities for path in self._paths_to(authority)]
        return None if None in problems else next(iter(problems), "ca.crt holds no valid CA that signed tls.crt")


def _path_problem(path: Path, now: float) -> str | None:
    """Check each link as the API server does, but for name constraints."""
    for link in path:
        for extension in link.parsed.extensions:
            if extension.critical and isinstance(extension.value, x509.UnrecognizedExtension):
                name = link.parsed.subject.rfc4514_string()
                return f"{name!r} has the unknown critical extension {extension.oid.dotted_string}"
    for below, link in enumerate(path[1:]):
        file = "ca.crt" if link == path[-1] else "tls.crt"
        subject = f"the CA {link.parsed.subject.rfc4514_string()!r} in {file}"
        constraints, usage = _extension(link, x509.BasicConstraints), _extension(link, x509.KeyUsage)
        if now >= link.not_after:
            return f"{subject} expired at {format_time(link.not_after)}"
        if now < link.not_before:
            return f"{subject} is not valid until {format_time(link.not_before)}"
        is_old_root = link == path[-1] and link.parsed.version is x509.Version.v1  # it has no extensions
        if not (is_old_root or (constraints and constraints.ca)) or (usage and not usage.key_cert_sign):
            return f"{subject} may not sign certificates; it needs CA:TRUE and keyCertSign"
        if constraints and constraints.path_length is not None and below > constraints.path_length:
            return f"{subject} allows {constraints.path_length} CAs below it, and there are {below}"
        if not _may_serve(link):
            return f"{subject} has extended key usages, and serverAuth is not among them"
    return None


@lru_cache(128)
def parse_bundle(pem: bytes) -> tuple[Certificate, ...]:
    """The certificates that can be read, each once."""
    return tuple(dict.fromkeys(filter(None, map(_parse_certificate, _PEM.findall(pem)))))


def join_bundle(certificates: Iterable[Certificate]) -> bytes:
    return b"".join(certificate.pem for certificate in certificates)


@lru_cache(16)
def parse_key(pem: bytes) -> Key | None:
    try:
        return _key(serialization.load_pem_private_key(pem, password=None))
    except _UNREADABLE:
        return None


def parse_leaf(certificates: bytes, key: bytes) -> Leaf | None:
    chain, parsed = parse_bundle(certificates), parse_key(key)
    return Leaf(chain, parsed) if chain and parsed else None


def make_authority(now: float, lifetime: float) -> tuple[Certificate, Key]:
    key = ec.generate_private_key(ec.SECP256R1())
    # A subject of its own keeps verifiers from confusing two CAs in one bundle.
    subject = _name(f"webhookd CA {secrets.token_hex(4)}")
    builder = _builder(subject, subject, key, key, now, now + lifetime, is_authority=True)
    return _certificate(builder.sign(key, hashes.SHA256())), _key(key)


def issue_leaf(
    authority: Certificate,
    authority_key: Key,
    hosts: Sequence[str],
    now: float,
    lifetime: float,
    *,
    client: bool = False,
) -> Leaf:
    signer = authority_key.parsed
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise ValueError("the CA's key is not an ECDSA key")
    key = ec.generate_private_key(ec.SECP256R1())
    ends = min(now + lifetime, authority.not_after)
    names = [x509.IPAddress(address) if (address := _as_address(host)) else x509.DNSName(host) for host in hosts]
    usage = ExtendedKeyUsageOID.CLIENT_AUTH if client else ExtendedKeyUsageOID.SERVER_AUTH
    builder = (
        _builder(_name("webhookd"), authority.parsed.subject, key, signer, now, ends, is_authority=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
    )
    return Leaf((_certificate(builder.sign(signer, hashes.SHA256())),), _key(key))


def can_sign(key: Key) -> bool:
    return isinstance(key.parsed, ec.EllipticCurvePrivateKey)


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    now: float,
    ends: float,
    *,
    is_authority: bool,
) -> x509.CertificateBuilder:
    """With the extensions that strict verifiers, Python 3.13 among them, insist on."""
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(now - BACKDATE_SECONDS, UTC))
        .not_valid_after(datetime.fromtimestamp(ends, UTC))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host) if host[-1:].isdigit() or ":" in host else None
    except ValueError:
        return None


def _public_bytes(key: PublicKeyTypes) -> bytes:
    return key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


def _key(key: PrivateKeyTypes) -> Key:
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Key(_public_bytes(key.public_key()), pem, key)


@lru_cache(256)
def _parse_certificate(pem: bytes) -> Certificate | None:
    try:
        return _certificate(x509.load_pem_x509_certificate(pem))
    except _UNREADABLE:
        return None


def _certificate(parsed: x509.Certificate) -> Certificate:
    names = [
        extension.value for extension in parsed.extensions if isinstance(extension.value, x509.SubjectAlternativeName)
    ]
    return Certificate(
        fingerprint=hashlib.sha256(parsed.public_bytes(serialization.Encoding.DER)).hexdigest()[:16],
        pem=parsed.public_bytes(serialization.Encoding.PEM),
        not_before=parsed.not_valid_before_utc.timestamp(),
        not_after=parsed.not_valid_after_utc.timestamp(),
        public_key=_public_bytes(parsed.public_key()),
        names=frozenset(str(name.value).lower() for extension in names for name in extension),
        parsed=parsed,
    )


def _extension(certificate: Certificate, kind: type[Extension]) -> Extension | None:
    return next((found.value for found in certificate.parsed.extensions if isinstance(found.value, kind)), None)


def _may_serve(certificate: Certificate) -> bool:
    usages = _extension(certificate, x509.ExtendedKeyUsage)
    return not usages or bool({ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE} & {*usages})


@lru_cache(256)
def _signed(certificate: Certificate, authority: Certificate) -> bool:
    try:
        certificate.parsed.verify_directly_issued_by(authority.parsed)
    except (InvalidSignature, *_UNREADABLE):
        return False
    return True
