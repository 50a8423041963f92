"""`RegistryVerifier`: resolves tags and verifies signatures against real registries, with caches for each rule."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from functools import partial

from webhookd.errors import LoadError
from webhookd.kube.images import Image
from webhookd.policy.registries import ImageAnswer, ImageRule, ImageVerifier, tagged
from webhookd.signatures.claims import Signers
from webhookd.signatures.lookups import Lookups, review_share
from webhookd.signatures.registry import RegistryClient
from webhookd.signatures.search import SignatureSearch, resolve_tag

TAG_SECONDS = 30
SIGNATURE_SECONDS = 3600
# Signatures are seldom removed, so a review waits briefly to recheck one. For a tag it waits until its deadline.
_SIGNATURE_PATIENCE_SECONDS = 2


class _RuleState:
    """Each rule has caches of its own, so that an answer under one never counts under another."""

    def __init__(self, rule: ImageRule, large_turn: asyncio.Lock) -> None:
        self.client, signers = RegistryClient(rule), Signers(rule)

        async def search(image: Image) -> ImageAnswer:
            return await SignatureSearch(self.client, signers, rule, image, large_turn).run()

        self.tags = Lookups(partial(resolve_tag, self.client), TAG_SECONDS, math.inf)
        self.digests = Lookups(search, SIGNATURE_SECONDS, _SIGNATURE_PATIENCE_SECONDS)

    async def verify(self, images: Sequence[Image], by: float) -> list[ImageAnswer]:
        if all(image.digest for image in images):
            return await self.digests.answers([image._replace(tag=None) for image in images], by)
        # Each by itself, so that a tag that is slow to resolve leaves the others their time.
        shares = review_share(), review_share()
        return list(await asyncio.gather(*(self._verify_one(image, by, *shares) for image in images)))

    async def _verify_one(
        self, image: Image, by: float, of_tags: asyncio.Semaphore, of_digests: asyncio.Semaphore
    ) -> ImageAnswer:
        found = (
            ImageAnswer(image.digest) if image.digest else (await self.tags.answers([tagged(image)], by, of_tags))[0]
        )
        if not found.digest:
            return found
        (verified,) = await self.digests.answers([image._replace(tag=None, digest=found.digest)], by, of_digests)
        return verified._replace(warning=verified.warning or found.warning) if verified.digest else verified


class RegistryVerifier(ImageVerifier):
    def __init__(self, rules: Iterable[ImageRule] = ()) -> None:
        """Read the files of these rules now, and raise LoadError. Another rule's are read when an image needs them."""
        self._large_turn = asyncio.Lock()
        self._states = {rule: _RuleState(rule, self._large_turn) for rule in rules}

    async def resolve(self, rule: ImageRule, images: Sequence[Image], by: float) -> list[ImageAnswer]:
        try:
            return await self._state_of(rule).tags.answers(list(map(tagged, images)), by) if images else []
        except LoadError:
            return await super().resolve(rule, images, by)  # the validator says why

    async def verify(self, rule: ImageRule, images: Sequence[Image], by: float) -> list[ImageAnswer]:
        try:
            return await self._state_of(rule).verify(images, by) if images else []
        except LoadError as error:
            return [ImageAnswer(error=str(error))] * len(images)

    async def aclose(self) -> None:
        for state in self._states.values():
            await state.tags.aclose()
            await state.digests.aclose()
            await state.client.aclose()

    def _state_of(self, rule: ImageRule) -> _RuleState:
        return self._states.get(rule) or self._states.setdefault(rule, _RuleState(rule, self._large_turn))
