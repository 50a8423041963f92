"""A supplied chain is checked link by link."""

import time
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID

from webhookd.pki.certificates import Leaf, issue_leaf, parse_bundle, parse_key

NOW = float(int(time.time()))


def authority(name, signer=None, starts=-100, ends=9000, ca=True, path_length=None, extension=None):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    times = (datetime.fromtimestamp(NOW + offset, UTC) for offset in (starts, ends))
    issuer = signer[0].parsed.subject if signer else subject
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *times)
    for added in filter(None, [x509.BasicConstraints(ca, path_length), extension]):
        builder = builder.add_extension(added, critical=True)
    signed = builder.sign(signer[1].parsed if signer else key, hashes.SHA256())
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return parse_bundle(signed.public_bytes(serialization.Encoding.PEM))[0], parse_key(pem)


def chain(root_options=None, **options):
    root = authority("root", **root_options or {})
    upper = authority("upper", root, **options)
    lower = authority("lower", upper)
    leaf = issue_leaf(*lower, ["host"], NOW, 5000)
    return Leaf((leaf.certificate, upper[0], authority("unrelated", ends=-1)[0], lower[0]), leaf.key), root[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ends": -1}, "the CA 'CN=upper' in tls.crt expired at"),
        ({"starts": 60}, "'CN=upper' in tls.crt is not valid until"),
        ({"ca": False}, "'CN=upper' in tls.crt may not sign certificates"),
        ({"extension": x509.KeyUsage(True, *[False] * 8)}, "may not sign certificates"),
        ({"extension": x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3"), b"")}, "critical extension 1.2.3"),
        ({"path_length": 0}, "allows 0 CAs below it, and there are 1"),
        ({"extension": x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])}, "serverAuth is not among them"),
        ({"root_options": {"ends": -1}}, "the CA 'CN=root' in ca.crt expired at"),
        ({"root_options": {"path_length": 1}}, "'CN=root' in ca.crt allows 1 CAs below it, and there are 2"),
    ],
)
def test_a_bad_link_is_named(options, words):
    leaf, root = chain(**options)
    assert words in leaf.problem(NOW, "host", [root])


def test_a_ca_with_an_ed25519_key_is_taken_as_the_api_server_takes_it():
    key, name = ed25519.Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=root")
    times = [datetime.fromtimestamp(NOW + offset, UTC) for offset in (-100, 9000)]
    lower = authority("lower")
    root, signed = (
        x509.CertificateBuilder(name, subject, public_key, 1, *times)
        .add_extension(x509.BasicConstraints(True, None), critical=True)
        .sign(key, None)
        .public_bytes(serialization.Encoding.PEM)
        for subject, public_key in ((name, key.public_key()), (lower[0].parsed.subject, lower[1].parsed.public_key()))
    )
    leaf = issue_leaf(*lower, ["host"], NOW, 5000)
    assert Leaf((leaf.certificate, *parse_bundle(signed)), leaf.key).problem(NOW, "host", parse_bundle(root)) is None


def test_a_chain_in_any_order_is_good_until_its_first_link_ends():
    leaf, root = chain(ends=1000)
    assert (leaf.problem(NOW, "host", [root]), leaf.ends(NOW, root)) == (None, NOW + 1000)
    assert "holds no valid CA" in Leaf(leaf.chain[:-1], leaf.key).problem(NOW, "host", [root])
