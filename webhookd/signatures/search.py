"""Looking for a digest's signatures in the three places where cosign puts them."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from webhookd.kube.images import Image
from webhookd.policy.registries import ImageAnswer, ImageRule
from webhookd.signatures.claims import (
    BUNDLE_LAYER,
    LEGACY_ATTESTATION_LAYER,
    LEGACY_SIGNATURE_LAYER,
    SIGNATURE,
    Signers,
)
from webhookd.signatures.registry import RegistryClient, Reply, Unavailable, Unreachable, expect_success, joined

# The most that are tried in each of the three places. Each costs up to two requests.
MAX_CANDIDATES = 32
_MAX_PAGES = 8
# These are decoded on the event loop. It is room for 32 signatures that each carry a certificate chain.
_MAX_LISTING_BYTES = 256 * 1024
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_NEXT_PAGE = re.compile(r'<([^>]*)>\s*;\s*rel="?next')
# How registries say that they lack the referrers API.
_NO_SUCH_API = (400, 404, 405, 406, 501)
# cosign gives its bundles this type in the fallback index.
_UNTYPED = ("", "application/vnd.oci.empty.v1+json")


class _Descriptor(msgspec.Struct, rename="camel", gc=False):
    digest: str
    media_type: str = ""
    artifact_type: str | None = None
    annotations: dict[str, str] | None = None


class _Listing(msgspec.Struct):
    """A manifest or an index."""

    layers: list[_Descriptor] | None = None
    manifests: list[_Descriptor] | None = None


async def resolve_tag(client: RegistryClient, image: Image) -> ImageAnswer:
    """Raises Unavailable. An index gives its own digest, which is what cosign signs."""
    url = client.url_of(image, f"manifests/{image.tag}")
    # Docker Hub counts a GET as a pull, and a HEAD as none.
    reply = await client.fetch(image, url, "HEAD")
    if reply.status == 404:
        return ImageAnswer(violation="does not exist in its registry")
    digest = expect_success(reply).headers.get("Docker-Content-Digest", "")
    if _DIGEST.fullmatch(digest):
        return ImageAnswer(digest)
    return ImageAnswer(_digest_of(expect_success(await client.fetch(image, url)).body))


class SignatureSearch:
    """One search, which ends as soon as everything that the rule asks for is proven."""

    def __init__(self, client: RegistryClient, signers: Signers, rule: ImageRule, image: Image) -> None:
        self._client = client
        self._signers = signers
        self._image = image
        self._digest = image.digest or ""
        self._missing = dict.fromkeys([SIGNATURE, *rule.attestations])
        self._failures: list[str] = []  # not the exceptions, whose tracebacks hold what was downloaded
        self._seen: set[str] = set()

    async def run(self) -> ImageAnswer:
        """Raises Unavailable if something is unproven and some place could not be read."""
        if not _DIGEST.fullmatch(self._digest):
            return ImageAnswer(violation="cannot be signed by cosign; name it by its sha256 digest")
        tag = self._digest.replace(":", "-")
        await self._attempt(self._search_referrers)
        await self._attempt(partial(self._search_fallback, tag))
        if SIGNATURE in self._missing:
            await self._attempt(partial(self._search_manifest, f"{tag}.sig", LEGACY_SIGNATURE_LAYER))
        if self._missing.keys() - {SIGNATURE}:
            await self._attempt(partial(self._search_manifest, f"{tag}.att", LEGACY_ATTESTATION_LAYER))
        if not self._missing:
            return ImageAnswer(self._digest)
        if self._failures:
            raise Unavailable(self._failures[0])
        lacks = ["signature" if claim == SIGNATURE else f"attestation {claim}" for claim in self._missing]
        legacy = dict.fromkeys(".sig" if claim == SIGNATURE else ".att" for claim in self._missing)
        return ImageAnswer(
            violation=f"has no {' and no '.join(lacks)} by {self._signers.description}; looked among its referrers, "
            f"and under the tag {tag[:19]}... and its {' and '.join(legacy)}"
        )

    async def _attempt(self, step: Callable[[], Awaitable[None]]) -> None:
        """One place or one candidate that is broken must not hide a good signature in another."""
        try:
            if self._missing:
                await step()
        except Unreachable:
            raise
        except Unavailable as failure:
            self._failures.append(str(failure))

    async def _search_referrers(self) -> None:
        url = self._client.url_of(self._image, f"referrers/{self._digest}")
        listed: list[_Descriptor] = []
        for page in range(_MAX_PAGES):
            reply = await self._client.fetch(self._image, url)
            if reply.status in _NO_SUCH_API and not page:
                return
            listed += _bundles_in(self._read(reply))[-MAX_CANDIDATES - 1 :]
            if not (link := _NEXT_PAGE.search(reply.headers.get("Link", ""))):
                break
            url = joined(reply.url, link[1])
        else:
            self._failures.append(f"it has more than {_MAX_PAGES} pages of referrers")
        await self._search_bundles(listed)

    async def _search_fallback(self, tag: str) -> None:
        reply = await self._get(f"manifests/{tag}")
        if reply.status != 404:
            await self._search_bundles(_bundles_in(self._read(reply)))

    async def _search_bundles(self, listed: list[_Descriptor]) -> None:
        for found in self._newest([found for found in listed if found.digest not in self._seen]):
            self._seen.add(found.digest)
            await self._attempt(partial(self._search_bundle, found.digest))

    async def _search_bundle(self, digest: str) -> None:
        if reply := await self._download("manifests", digest):
            for layer in (self._read(reply).layers or [])[:1]:
                if layer.media_type.startswith(BUNDLE_LAYER):
                    await self._judge(layer)

    async def _search_manifest(self, tag: str, media_type: str) -> None:
        reply = await self._get(f"manifests/{tag}")
        layers = [] if reply.status == 404 else self._read(reply).layers or []
        for layer in self._newest([layer for layer in layers if layer.media_type == media_type]):
            await self._attempt(partial(self._judge, layer))

    def _newest(self, candidates: list[_Descriptor]) -> list[_Descriptor]:
        """cosign appends, so after a change of keys the last are the ones that count."""
        if len(candidates) > MAX_CANDIDATES:
            self._failures.append(f"it has more than {MAX_CANDIDATES} signatures and attestations")
        return candidates[-MAX_CANDIDATES:][::-1]

    async def _judge(self, layer: _Descriptor) -> None:
        if reply := await self._download("blobs", layer.digest):
            given = (layer.media_type, layer.annotations or {}, reply.body, self._digest)
            # In a thread, since megabytes under several keys would hold up the reviews.
            if claim := await asyncio.to_thread(self._signers.claim_of, *given):
                self._missing.pop(claim, None)

    async def _download(self, collection: str, digest: str) -> Reply | None:
        """Return None if it is not there, as after a garbage collection."""
        if not _DIGEST.fullmatch(digest) or (reply := await self._get(f"{collection}/{digest}")).status == 404:
            return None
        if _digest_of(expect_success(reply).body) != digest:
            raise Unavailable(f"{self._image.registry} sent other bytes than those of {digest}")
        return reply

    async def _get(self, path: str) -> Reply:
        return await self._client.fetch(self._image, self._client.url_of(self._image, path))

    def _read(self, reply: Reply) -> _Listing:
        if len(expect_success(reply).body) > _MAX_LISTING_BYTES:
            raise Unavailable(f"{self._image.registry} sent a manifest of more than {_MAX_LISTING_BYTES // 1024} KiB")
        try:
            return msgspec.json.decode(reply.body, type=_Listing)
        except (ValueError, RecursionError):
            raise Unavailable(f"{self._image.registry} sent something that is not a manifest") from None


def _bundles_in(index: _Listing) -> list[_Descriptor]:
    kinds = ((found, found.artifact_type or "") for found in index.manifests or ())
    return [found for found, kind in kinds if kind in _UNTYPED or kind.startswith(BUNDLE_LAYER)]


def _digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
