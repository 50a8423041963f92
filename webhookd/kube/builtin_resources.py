"""The resources that Kubernetes itself serves. scripts/generate_api.py writes resources.json."""

from pathlib import Path

import msgspec


class BuiltIn(msgspec.Struct, frozen=True):
    group: str
    version: str  # the one that a bare name stands for, or `*`
    plural: str
    kind: str
    namespaced: bool
    subresources: tuple[str, ...]
    versions: tuple[str, ...]  # all that any supported Kubernetes has
    always_served: bool  # whether the oldest supported Kubernetes has `version`


BUILT_INS = msgspec.json.decode(Path(__file__).with_name("resources.json").read_bytes(), type=tuple[BuiltIn, ...])
OWN_GROUPS = {built_in.group for built_in in BUILT_INS}
BY_KIND = {(built_in.group, built_in.kind): built_in for built_in in BUILT_INS}
BY_PLURAL = {(built_in.group, built_in.plural): built_in for built_in in BUILT_INS}
# The API server never sends these to a webhook, so that a broken one can be repaired.
EXEMPT_GROUP = "admissionregistration.k8s.io"
CONNECT_SUBRESOURCES = ("exec", "attach", "portforward", "proxy")
CREATE_SUBRESOURCES = ("binding", "eviction", "token")
# These are sent an object of another kind, which does not carry the labels of the one that it is about.
UNLABELLED_SUBRESOURCES = (*CREATE_SUBRESOURCES, "scale")
SUBRESOURCES_OF_ANOTHER_KIND = (*CONNECT_SUBRESOURCES, *UNLABELLED_SUBRESOURCES)


def guess_plural(kind: str) -> str:
    word = kind.lower()
    if word == "endpoints":
        return word
    if word.endswith(("s", "x", "ch", "sh")):
        return f"{word}es"
    return f"{word[:-1]}ies" if word.endswith("y") and word[-2:-1] not in "aeiou" else f"{word}s"


def split_api_version(api_version: str) -> tuple[str, str]:
    group, _, version = api_version.rpartition("/")
    return group, version
