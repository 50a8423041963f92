"""Bundles that are signed with a short-lived certificate, verified by the `sigstore` package with no network."""

import logging
from collections.abc import Callable

from webhookd.errors import LoadError
from webhookd.policy.registries import Keyless

# Takes a bundle. Returns its payload's type and its payload, or None if that identity did not sign it.
BundleOpener = Callable[[bytes], tuple[str, bytes] | None]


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
    identity = policy.Identity(identity=keyless.identity, issuer=keyless.issuer)
    # Here and below, sigstore lets through the errors of pydantic, OpenSSL and others.
    try:
        verifier = Verifier(trusted_root=TrustedRoot.from_file(keyless.trusted_root))
    except OSError as error:
        raise LoadError(f"trustedRoot: {keyless.trusted_root}: {error.strerror}; mount the file there") from None
    except Exception:
        raise LoadError(
            f"trustedRoot: {keyless.trusted_root} is not Sigstore's trusted_root.json; replace it"
        ) from None

    def open_bundle(bundle: bytes) -> tuple[str, bytes] | None:
        try:
            return verifier.verify_dsse(Bundle.from_json(bundle), identity)
        except Exception:
            return None

    return open_bundle
