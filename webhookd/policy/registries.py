"""Which images must be signed, and the interface of a verifier, with two that contact no registry."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from webhookd.kube.images import DOCKER_HUB, DOCKER_HUB_HOSTS, Image

UNKNOWN_DIGEST = f"sha256:{'0' * 64}"


class Keyless(NamedTuple):
    issuer: str
    identities: tuple[str, ...]
    identity_patterns: tuple[str, ...]
    trusted_root: str


@dataclass(frozen=True)
class ImageRule:
    """Which images must be signed, by whom, and how to reach their registries."""

    prefixes: tuple[str, ...]
    keys: tuple[str, ...] = ()
    keyless: Keyless | None = None
    attestations: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    ca_file: str | None = None
    plain_http: bool = False
    dockerconfigjson: str | None = None
    attestation_bytes: int = 0

    @property
    def registries(self) -> list[str]:
        return sorted({prefix.partition("/")[0] for prefix in self.prefixes})


def without_usual_port(registry: str, *, plain_http: bool) -> str:
    """Otherwise `registry.example.com:0443/app` would be taken for an image of another registry."""
    host = re.sub(r":(80|443)$" if plain_http else ":443$", "", re.sub(r":0+(?=\d+$)", ":", registry))
    return DOCKER_HUB if host in DOCKER_HUB_HOSTS else host


def tagged(image: Image) -> Image:
    """Return it by its tag alone, written or implied."""
    return Image(image.registry, image.repository, image.tag or "latest")


class ImageAnswer(NamedTuple):
    """Exactly one of the first three is set."""

    digest: str = ""
    violation: str = ""  # the registry answered, and lacks what was looked for
    error: str = ""  # nothing is known
    is_late: bool = False  # the error is that the time ran out
    warning: str = ""  # the digest is an old answer, and why


class ImageVerifier:
    """Both methods return one answer for each image.

    This base contacts no registry. It pins a tag to zeros, so that other policies see a digest as they would online.
    """

    async def resolve(self, rule: ImageRule, images: Sequence[Image], by: float) -> list[ImageAnswer]:
        """Find the digest of each tag, by a time on the monotonic clock."""
        return [ImageAnswer(UNKNOWN_DIGEST) for _ in images]

    async def verify(self, rule: ImageRule, images: Sequence[Image], by: float) -> list[ImageAnswer]:
        """Verify each image's digest, or else that of its tag."""
        return [ImageAnswer(error="its signature could not be judged offline") for _ in images]

    async def aclose(self) -> None:
        pass


class StandInVerifier(ImageVerifier):
    """Takes the given images for signed and all others for unsigned. A tag with no known digest gets a made-up one."""

    def __init__(self, signed: Iterable[Image]) -> None:
        self._tags: dict[Image, str] = {}
        self._signed: set[tuple[str, str]] = set()
        for image in map(_on_any_usual_port, signed):
            self._signed.add((image.name, digest := self._digest_of(image)))
            if image.tag or not image.digest:
                self._tags[tagged(image)] = digest

    async def resolve(self, rule: ImageRule, images: Sequence[Image], by: float) -> list[ImageAnswer]:
        return [ImageAnswer(self._digest_of(image)) for image in map(_on_any_usual_port, images)]

    async def verify(self, rule: ImageRule, images: Sequence[Image], by: float) -> list[ImageAnswer]:
        return [
            ImageAnswer(digest)
            if (image.name, digest := self._digest_of(image)) in self._signed
            else ImageAnswer(violation="has no signature")
            for image in map(_on_any_usual_port, images)
        ]

    def _digest_of(self, image: Image) -> str:
        made_up = f"sha256:{hashlib.sha256(str(tagged(image)).encode()).hexdigest()}"
        return image.digest or self._tags.get(tagged(image), made_up)


def _on_any_usual_port(image: Image) -> Image:
    return image._replace(registry=without_usual_port(image.registry, plain_http=True))
