"""Looking for a digest's signatures in the three places where cosign puts them."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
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
from webhookd.signatures.keyless import NotAccepted
from webhookd.signatures.registry import (
    MAX_BODY_BYTES,
    NotFollowed,
    RegistryClient,
    Reply,
    Unavailable,
    Unreachable,
    expect_success,
    joined,
)

# In each of the three places: the most entries whose manifests are read, and the most signatures that are downloaded.
MAX_LISTED, MAX_CANDIDATES = 2000, 32
_MANIFESTS_AT_ONCE = 8
_MAX_PAGES = 40
# A longer listing is decoded in a thread.
_SHORT_LISTING_BYTES = 256 * 1024
# Where cosign says what a bundle, or a layer of its older format, is about. It is only a hint.
_PREDICATE_HINTS = ("dev.sigstore.bundle.predicateType", "predicateType")
_CERTIFICATE = "dev.sigstore.cosign/certificate"
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_NEXT_PAGE = re.compile(r'<([^>]*)>\s*;\s*rel="?next')
# How registries say that they lack the referrers API.
_NO_SUCH_API = (400, 404, 405, 406, 501)
# cosign gives its bundles this type in the fallback index.
_UNTYPED = ("", "application/vnd.oci.empty.v1+json")


class _NotAManifest(Unavailable):
    pass


class _Descriptor(msgspec.Struct, rename="camel", gc=False):
    digest: str
    media_type: str = ""
    size: int = 0
    artifact_type: str | None = None
    annotations: dict[str, str] | None = None


class _Listing(msgspec.Struct):
    """A manifest or an index."""

    layers: list[_Descriptor] | None = None
    manifests: list[_Descriptor] | None = None
    annotations: dict[str, str] | None = None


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

    def __init__(
        self, client: RegistryClient, signers: Signers, rule: ImageRule, image: Image, large_turn: asyncio.Lock
    ) -> None:
        """Only the holder of `large_turn` may have a large attestation in memory."""
        self._large_turn = large_turn
        self._rule = rule
        self._doubts: dict[str, None] = {}  # why a keyless signature did not count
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
        legacy = dict.fromkeys(".sig" if claim == SIGNATURE else ".att" for claim in self._missing if self._rule.keys)
        places = " and ".join([f"under the tag {tag[:19]}...", *(f"its {suffix}" for suffix in legacy)])
        said = (
            f"has no {' and no '.join(lacks)} by {self._signers.description}; looked among its referrers, and {places}"
        )
        return ImageAnswer(violation="; ".join([said, *list(self._doubts)[:3]]))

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
            try:
                reply = await self._client.fetch(self._image, url)
                is_elsewhere = reply.url.origin() != url.origin() and reply.status in (401, 403)
                if (reply.status in _NO_SUCH_API or is_elsewhere) and not page:
                    return
                listed += _bundles_in(await self._read(reply))
            except (NotFollowed, _NotAManifest):
                if page:
                    raise
                return  # these too are ways to lack the API, so the tags decide
            if len(listed) > MAX_LISTED or not (link := _NEXT_PAGE.search(reply.headers.get("Link", ""))):
                break
            url = joined(reply.url, link[1])
        else:
            self._failures.append(f"it has more than {_MAX_PAGES} pages of referrers")
        await self._search_bundles(listed)

    async def _search_fallback(self, tag: str) -> None:
        reply = await self._get(f"manifests/{tag}")
        if reply.status != 404:
            await self._search_bundles(_bundles_in(await self._read(reply)))

    def _hint_fits(self, annotations: dict[str, str] | None) -> bool | None:
        """Whether it says that it holds what is still missing. Return None if it does not say."""
        hint = next(filter(None, map((annotations or {}).get, _PREDICATE_HINTS)), None)
        return None if hint is None else hint in self._missing

    async def _search_bundles(self, listed: list[_Descriptor]) -> None:
        """The fallback index says nothing about its entries, so each one's manifest is read, but not its blob."""
        wanted = [
            one for one in listed if one.digest not in self._seen and self._hint_fits(one.annotations) is not False
        ]
        if len(wanted) > MAX_LISTED:
            self._failures.append(f"it has more than {MAX_LISTED:,} signatures and attestations")
        wanted.reverse()  # the newest first, where the order says that
        wanted = sorted(wanted, key=lambda one: not self._hint_fits(one.annotations))[:MAX_LISTED]
        tried = 0
        while wanted and self._missing:
            # The first is most often the only one that is needed.
            count, layers = _MANIFESTS_AT_ONCE if self._seen else 1, list[_Descriptor]()
            batch, wanted = wanted[:count], wanted[count:]
            self._seen.update(one.digest for one in batch)
            reads = (self._attempt(partial(self._add_layer, one.digest, layers)) for one in batch)
            for failure in filter(None, await asyncio.gather(*reads, return_exceptions=True)):
                raise failure
            tried = await self._judge_each(layers, tried)

    async def _add_layer(self, digest: str, layers: list[_Descriptor]) -> None:
        if reply := await self._download("manifests", digest):
            manifest = await self._read(reply)
            for layer in (one for one in (manifest.layers or [])[:1] if one.media_type.startswith(BUNDLE_LAYER)):
                layers.append(msgspec.structs.replace(layer, annotations=manifest.annotations))

    async def _search_manifest(self, tag: str, media_type: str) -> None:
        reply = await self._get(f"manifests/{tag}")
        layers = [] if reply.status == 404 else (await self._read(reply)).layers or []
        if self._rule.keyless and any(_CERTIFICATE in (layer.annotations or {}) for layer in layers):
            self._doubts["it has a keyless signature in cosign 2's format, which is not supported"] = None
        # cosign appends, so after a change of keys the last are the ones that count.
        await self._judge_each([one for one in reversed(layers) if one.media_type == media_type and self._rule.keys], 0)

    async def _judge_each(self, layers: list[_Descriptor], tried: int) -> int:
        """Return how many have been tried in this place."""
        for layer in layers:
            is_too_large = layer.size > MAX_BODY_BYTES and self._missing.keys() == {SIGNATURE}
            if not self._missing or is_too_large or self._hint_fits(layer.annotations) is False:
                continue
            if (tried := tried + 1) > MAX_CANDIDATES:
                raise Unavailable(f"it has more than {MAX_CANDIDATES} signatures, and none of those tried will do")
            await self._attempt(partial(self._judge, layer))
        return tried

    async def _judge(self, layer: _Descriptor) -> None:
        if layer.size > (most := self._rule.attestation_bytes):
            raise Unavailable(f"an attestation has over {most // 2**20} MiB; raise `attestationLimit`")
        async with self._large_turn if layer.size > MAX_BODY_BYTES else nullcontext():
            if reply := await self._download("blobs", layer.digest, max(layer.size, MAX_BODY_BYTES)):
                given = (layer.media_type, layer.annotations or {}, reply.body, self._digest)
                try:
                    # In a thread, since megabytes under several keys would hold up the reviews.
                    claim = await asyncio.to_thread(self._signers.claim_of, *given)
                    self._missing.pop(claim or "", None)
                except NotAccepted as doubt:
                    self._doubts[str(doubt)] = None

    async def _download(self, collection: str, digest: str, most_bytes: int = MAX_BODY_BYTES) -> Reply | None:
        """Return None if it is not there, as after a garbage collection."""
        if not _DIGEST.fullmatch(digest):
            return None
        if (reply := await self._get(f"{collection}/{digest}", most_bytes)).status == 404:
            return None
        body = expect_success(reply).body
        if digest != (await asyncio.to_thread(_digest_of, body) if len(body) > MAX_BODY_BYTES else _digest_of(body)):
            raise Unavailable(f"{self._image.registry} sent other bytes than those of {digest}")
        return reply

    async def _get(self, path: str, most_bytes: int = MAX_BODY_BYTES) -> Reply:
        return await self._client.fetch(self._image, self._client.url_of(self._image, path), most_bytes=most_bytes)

    async def _read(self, reply: Reply) -> _Listing:
        decode: Callable[[], _Listing] = partial(msgspec.json.decode, expect_success(reply).body, type=_Listing)
        try:
            return await asyncio.to_thread(decode) if len(reply.body) > _SHORT_LISTING_BYTES else decode()
        except (ValueError, RecursionError):
            raise _NotAManifest(f"{self._image.registry} sent something that is not a manifest") from None


def _bundles_in(index: _Listing) -> list[_Descriptor]:
    kinds = ((found, found.artifact_type or "") for found in index.manifests or ())
    return [found for found, kind in kinds if kind in _UNTYPED or kind.startswith(BUNDLE_LAYER)]


def _digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
