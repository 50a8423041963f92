"""Semantic versions."""

import re
from dataclasses import dataclass

from webhookd.cel.errors import CelError
from webhookd.cel.overloads import function, method
from webhookd.cel.values import MAX_UINT, Opaque

_NUMBER = r"(0|[1-9][0-9]{0,19})"
_IDENTIFIERS = r"[0-9A-Za-z-]++(?:\.[0-9A-Za-z-]++)*+"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_IDENTIFIERS}))?(?:\+{_IDENTIFIERS})?")
_LEADING_ZEROS = re.compile(r"^0+(?=[0-9])")
_LONGEST = 1024


@dataclass(frozen=True, order=True, slots=True)
class Semver(Opaque):
    """The fields are in the order of precedence. Build metadata has none, and is dropped."""

    type_name = "kubernetes.Semver"
    numbers: tuple[int, ...]
    is_release: bool
    prerelease: tuple[tuple[bool, int, str], ...]  # a number comes before any word


def _version(text: str, normalize: bool) -> Semver | None:
    if len(text) > _LONGEST or not (match := _VERSION.fullmatch(_normalized(text) if normalize else text)):
        return None
    parts = match[4].split(".") if match[4] else []
    numeric = [*match.groups()[:3], *filter(str.isdecimal, parts)]
    if any(not re.fullmatch(_NUMBER, part) or int(part) > MAX_UINT for part in numeric):
        return None
    prerelease = tuple((False, int(part), "") if part.isdecimal() else (True, 0, part) for part in parts)
    return Semver(tuple(map(int, match.groups()[:3])), not parts, prerelease)


def _normalized(text: str) -> str:
    """Drop a leading v and leading zeros, and fill in a missing minor or patch number."""
    parts = [_LEADING_ZEROS.sub("", part) for part in text.removeprefix("v").split(".", 2)]
    if len(parts) < 3 and {"+", "-"} & {*parts[-1]}:
        return ""
    parts = [f"0{part}" if len(part) > 1 and not part[0].isdecimal() else part for part in parts]
    return ".".join([*parts, "0", "0"][:3])


@function("semver")
def parse(text: str, normalize: bool = False) -> Semver:
    if (version := _version(text, normalize)) is None:
        raise CelError(f"{text[:100]!r} is not a semantic version")
    return version


@function("isSemver")
def is_semver(text: str, normalize: bool = False) -> bool:
    return _version(text, normalize) is not None


@method("major")
def major(version: Semver) -> int:
    return _as_int(version.numbers[0])


@method("minor")
def minor(version: Semver) -> int:
    return _as_int(version.numbers[1])


@method("patch")
def patch(version: Semver) -> int:
    return _as_int(version.numbers[2])


def _as_int(number: int) -> int:
    return int.from_bytes(number.to_bytes(8), signed=True)


@method("compareTo")
def compare_to(left: Semver, right: Semver) -> int:
    return (left > right) - (left < right)


@method("isGreaterThan")
def is_greater_than(left: Semver, right: Semver) -> bool:
    return left > right


@method("isLessThan")
def is_less_than(left: Semver, right: Semver) -> bool:
    return left < right
