"""Matching an image against the patterns under an exception's `images`."""

from collections.abc import Iterable
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import lru_cache

from webhookd.kube.images import DOCKER_HUB, DOCKER_HUB_HOSTS, Image, looks_like_registry, parse_image


class Coverage(IntEnum):
    NONE = 0
    # The pattern names the tag, and the image also has a digest. A runtime then pulls the digest and ignores the tag.
    ONLY_THE_TAG = 1
    WHOLE = 2


def parsed_or_none(written: object) -> Image | None:
    try:
        return parse_image(written) if isinstance(written, str) else None
    except ValueError:
        return None


def coverage_of(image: Image | None, patterns: Iterable[str]) -> Coverage:
    """An image that does not parse matches no pattern, since nothing can be said about where it comes from."""
    return max((_coverage(image, pattern) for pattern in patterns if image), default=Coverage.NONE)


def names_a_tag(pattern: str) -> bool:
    return "@" not in pattern and ":" in pattern.rpartition("/")[2]


@lru_cache(1024)
def _coverage(image: Image, pattern: str) -> Coverage:
    name_pattern, at, digest_pattern = pattern.partition("@")
    if at and not (image.digest and fnmatchcase(image.digest, digest_pattern)):
        return Coverage.NONE

    def matches(suffix: str) -> bool:
        # Split at the first slash, so that `*.example.com/*` takes no other registry.
        forms = (name + suffix for name in _names_for(image, name_pattern))
        return any(all(map(fnmatchcase, form.partition("/"), name_pattern.partition("/"))) for form in forms)

    if name_pattern == "*" or matches(""):
        return Coverage.WHOLE
    if image.tag and matches(f":{image.tag}"):
        return Coverage.ONLY_THE_TAG if image.digest and not at else Coverage.WHOLE
    return Coverage.NONE


def _names_for(image: Image, pattern: str) -> list[str]:
    """A pattern starts with a registry or else is for Docker Hub, just as an image does. A lone `*` may be either."""
    first, slash, _ = pattern.partition("/")
    short = [image.repository, image.repository.removeprefix("library/")] if image.registry == DOCKER_HUB else []
    full = [f"{host}/{name}" for host in DOCKER_HUB_HOSTS for name in short] or [image.name]
    if first == "*":
        return [*short, *full]
    return full if slash and looks_like_registry(first) else short
