"""Reading the certificate of `--tls-dir`, from a folder laid out like a Secret volume."""

from dataclasses import dataclass
from pathlib import Path

from webhookd.documents.text import read_text
from webhookd.errors import WebhookdError
from webhookd.pki.certificates import Certificate, Leaf, parse_bundle, parse_key


@dataclass(frozen=True)
class Supplied:
    leaf: Leaf
    authorities: tuple[Certificate, ...]

    def ends(self, now: float) -> float:
        issuers = self.leaf.issuers(self.authorities)
        return max((self.leaf.ends(now, issuer) for issuer in issuers), default=self.leaf.ends(now))


def read_supplied(folder: Path, now: float, host: str | None) -> Supplied:
    """With no `host` there is no cluster, and no CA to publish. Raises WebhookdError."""
    # The kubelet swaps this link in one step, so reading through its target gives one version of all files.
    current = (folder / "..data").resolve() if (folder / "..data").is_dir() else folder
    chain = read_certificates(current / "tls.crt")
    key = parse_key(read_text(current / "tls.key").encode())
    if key is None:
        raise WebhookdError(f"{folder / 'tls.key'}: holds no unencrypted PEM private key")
    authorities = read_certificates(current / "ca.crt") if host else ()
    leaf = Leaf(chain, key)
    if problem := leaf.problem(now, host, authorities if host else None):
        raise WebhookdError(f"{folder}: {problem}")
    return Supplied(leaf, tuple(authority for authority in authorities if now < authority.not_after))


def read_certificates(path: Path) -> tuple[Certificate, ...]:
    if not (certificates := parse_bundle(read_text(path).encode())):
        raise WebhookdError(f"{path}: holds no PEM certificate")
    return certificates
