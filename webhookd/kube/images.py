"""Image references, read as container runtimes read them."""

import re
from typing import NamedTuple

DOCKER_HUB = "docker.io"
DOCKER_HUB_HOSTS = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_REGISTRY = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?")
_COMPONENT = r"[a-z0-9]++(?:(?:[._]|__|-++)[a-z0-9]++)*"
_PATH = re.compile(f"{_COMPONENT}(?:/{_COMPONENT})*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_MAX_PATH_LENGTH = 255

# For gates, in the syntax of RE2. They leave other spellings to a replica.
_WORD = "[a-z0-9]+"
_PART = f"{_WORD}(([._]|__|-+){_WORD})*"
# A host, or a first component with no dot, which is a user of Docker Hub.
_FIRST = f"{_WORD}((([.]|-+){_WORD})*(:[0-9]+)?|((_|-+){_WORD})*)"
USUAL_REFERENCE = rf"^({_FIRST}/({_PART}/)*)?{_PART}(:\w[\w.-]{{0,127}})?(@sha256:[0-9a-f]{{64}})?$"
HAS_HOST = "^(localhost|[^/]*[.:][^/]*)/"


class Image(NamedTuple):
    registry: str
    repository: str
    tag: str | None = None
    digest: str | None = None

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    def is_from(self, prefix: str) -> bool:
        """Whether it is under a registry, or a registry and path. Whole components count, not characters."""
        return f"{self.name}/".startswith(f"{parse_prefix(prefix)}/")

    def __str__(self) -> str:
        return self.name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def parse_image(reference: str) -> Image:
    """Read an image reference into an `Image`. Raises ValueError for what no runtime could pull.

    It has `registry`, `repository`, `tag`, `digest`, `name` and `is_from(prefix)`.
    `nginx` is `docker.io/library/nginx`, with no tag.
    """
    if not isinstance(reference, str):
        raise ValueError(f"{reference!r} is not an image reference")
    name, at, digest = reference.partition("@")
    registry, slash, path = name.partition("/")
    if not (slash and looks_like_registry(registry)):
        registry, path = DOCKER_HUB, name
    path, colon, tag = path.partition(":")
    for part, fine in (
        ("registry", len(registry) <= _MAX_PATH_LENGTH and _REGISTRY.fullmatch(registry)),
        ("repository", len(path) <= _MAX_PATH_LENGTH and _PATH.fullmatch(path)),
        ("tag", not colon or _TAG.fullmatch(tag)),
        ("digest", not at or _DIGEST.fullmatch(digest)),
    ):
        if not fine:
            raise ValueError(
                f"{reference[:300]!r} has a malformed {part}; write registry/path:tag or registry/path@digest"
            )
    registry = _canonical(registry)
    if registry == DOCKER_HUB and "/" not in path:
        path = f"library/{path}"
    return Image(registry, path, tag or None, digest or None)


def parse_prefix(prefix: str) -> str:
    registry, slash, path = prefix.rstrip("/").partition("/")
    if not (looks_like_registry(registry) and _REGISTRY.fullmatch(registry) and (not slash or _PATH.fullmatch(path))):
        raise ValueError(
            f"{prefix!r} is not a registry; write it like registry.example.com or docker.io/library, "
            "with no scheme, tag or wildcard"
        )
    return _canonical(registry) + slash + path


def looks_like_registry(component: str) -> bool:
    return "." in component or ":" in component or component == "localhost" or component != component.lower()


def _canonical(registry: str) -> str:
    return DOCKER_HUB if registry.lower().removesuffix(":443") in DOCKER_HUB_HOSTS else registry.lower()
