"""Bundles that are signed with a short-lived certificate, verified by the `sigstore` package with no network."""

import logging
from collections.abc import Callable

import msgspec
import re2
from cryptography import x509

from webhookd.errors import LoadError
from webhookd.policy.registries import Keyless

# Takes a bundle. Returns its payload's type and its payload, or None if it has no certificate. Raises NotAccepted.
BundleOpener = Callable[[bytes], tuple[str, bytes] | None]


class NotAccepted(Exception):
    """Why a keyless signature does not count."""


class _Material(msgspec.Struct, rename="camel"):
    public_key: object = None
    tlog_entries: list[msgspec.Raw] = []


class _Outline(msgspec.Struct, rename="camel"):
    verification_material: _Material


def bundle_opener(keyless: Keyless) -> BundleOpener:
    """Raises LoadError."""
    try:
        from sigstore.models import Bundle, TrustedRoot
        from sigstore.verify import Verifier, policy
    except ImportError:
        raise LoadError(
            "keyless needs the sigstore package; install webhookd[keyless], or build the image with KEYLESS=true"
        ) from None
    logging.getLogger("sigstore").setLevel(logging.ERROR)
    patterns = [re2.compile(pattern) for pattern in keyless.identity_patterns]
    # Here and below, sigstore lets through the errors of pydantic, OpenSSL and others.
    try:
        verifier = Verifier(trusted_root=TrustedRoot.from_file(keyless.trusted_root))
    except OSError as error:
        raise LoadError(f"trustedRoot: {keyless.trusted_root}: {error.strerror}; mount the file there") from None
    except Exception:
        raise LoadError(
            f"trustedRoot: {keyless.trusted_root} is not Sigstore's trusted_root.json; replace it"
        ) from None

    def open_bundle(blob: bytes) -> tuple[str, bytes] | None:
        material = msgspec.json.decode(blob, type=_Outline).verification_material
        if material.public_key:
            return None
        if not material.tlog_entries:
            raise NotAccepted("a keyless bundle has no entry in a transparency log, which is not supported")
        try:
            bundle = Bundle.from_json(blob)
            listed = bundle.signing_certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            names = list(map(_name_in, listed))
            for name in names:
                if name in keyless.identities or any(pattern.fullmatch(name) for pattern in patterns):
                    return verifier.verify_dsse(bundle, policy.Identity(identity=name, issuer=keyless.issuer))
        except Exception as error:
            raise NotAccepted(f"a keyless bundle does not verify: {' '.join(str(error).split())[:200]}") from None
        raise NotAccepted(f"a keyless bundle names {', '.join(names)[:200] or 'nobody'}")

    return open_bundle


def _name_in(general: x509.GeneralName) -> str:
    """Sigstore writes a user's name as an OtherName, which holds bytes."""
    return general.value.decode() if isinstance(general.value, bytes) else str(general.value)
