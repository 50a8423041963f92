"""The verifier that asks real registries."""

from collections.abc import Iterable, Sequence
from functools import partial

from webhookd.kube.images import Image
from webhookd.policy.image_rules import ImageAnswer, ImageRule, ImageVerifier, tagged
from webhookd.signatures.claims import Signers
from webhookd.signatures.lookups import Lookups
from webhookd.signatures.registry import RegistryClient
from webhookd.signatures.search import SignatureSearch, resolve_tag

TAG_SECONDS = 30
SIGNATURE_SECONDS = 3600


class _RuleState:
    """Each rule has caches of its own, so that an answer under one never counts under another."""

    def __init__(self, rule: ImageRule) -> None:
        self.client, signers = RegistryClient(rule), Signers(rule)
        self.tags = Lookups(partial(resolve_tag, self.client), TAG_SECONDS)
        self.digests = Lookups(
            lambda image: SignatureSearch(self.client, signers, rule, image).run(), SIGNATURE_SECONDS
        )


class RegistryVerifier(ImageVerifier):
    def __init__(self, rules: Iterable[ImageRule]) -> None:
        """Reads the files that the rules name. Raises LoadError."""
        self._states = {rule: _RuleState(rule) for rule in rules}

    async def resolve(self, rule: ImageRule, images: Sequence[Image], by: float) -> list[ImageAnswer]:
        return await self._states[rule].tags.answers(list(map(tagged, images)), by) if images else []

    async def verify(self, rule: ImageRule, images: Sequence[Image], by: float) -> list[ImageAnswer]:
        of_tags = iter(await self.resolve(rule, [image for image in images if not image.digest], by))
        resolved = [ImageAnswer(image.digest) if image.digest else next(of_tags) for image in images]
        pinned = [
            Image(image.registry, image.repository, None, found.digest)
            for image, found in zip(images, resolved, strict=True)
            if found.digest
        ]
        verified = iter(await self._states[rule].digests.answers(pinned, by))
        return [_with_warning(next(verified), found.warning) if found.digest else found for found in resolved]

    async def aclose(self) -> None:
        for state in self._states.values():
            await state.tags.aclose()
            await state.digests.aclose()
            await state.client.aclose()


def _with_warning(answer: ImageAnswer, warning: str) -> ImageAnswer:
    return answer._replace(warning=warning) if warning and answer.digest else answer
