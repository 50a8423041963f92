"""Public keys, and the signatures that cosign makes with them."""

import base64
import re
from collections.abc import Sequence

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

PublicKey = ec.EllipticCurvePublicKey | rsa.RSAPublicKey

_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----(.*?)-----END PUBLIC KEY-----", re.DOTALL)
_HASH_BY_CURVE = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
_SMALLEST_RSA_BITS = 2048


def parse_keys(texts: Sequence[str]) -> list[PublicKey]:
    """Raises ValueError, which never quotes a text, since that may be a private key."""
    keys = []
    for number, text in enumerate(texts, 1):
        if "PRIVATE KEY" in str(text):
            raise ValueError(f"item {number} is a private key; give the text of cosign.pub, and replace that key")
        if not (blocks := _PEM.findall(str(text))):
            raise ValueError(f"item {number} is not a public key; give the text of cosign.pub, from BEGIN to END")
        keys += [_parse_key(block, number) for block in blocks]
    return keys


def _parse_key(block: str, number: int) -> PublicKey:
    try:
        key = serialization.load_der_public_key(base64.b64decode(block))
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"item {number} is damaged; copy it from cosign.pub again") from None
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _HASH_BY_CURVE:
        return key
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= _SMALLEST_RSA_BITS:
        return key
    # cosign signs a hash with Ed25519, in a variant that cryptography cannot verify.
    raise ValueError(f"item {number} is of an unsupported type; use ECDSA P-256, P-384 or P-521, or RSA from 2048 bits")


def is_signed_by(key: PublicKey, signature: bytes, message: bytes) -> bool:
    if isinstance(key, rsa.RSAPublicKey):
        tries: list[tuple[object, ...]] = [(padding.PKCS1v15(), hashes.SHA256())]
    else:
        # cosign 2 used SHA-256 whatever the curve.
        algorithms = {found.name: found for found in (_HASH_BY_CURVE[key.curve.name], hashes.SHA256())}
        tries = [(ec.ECDSA(algorithm),) for algorithm in algorithms.values()]
    for arguments in tries:
        try:
            key.verify(signature, message, *arguments)  # type: ignore[arg-type]
        except InvalidSignature:
            continue
        return True
    return False
