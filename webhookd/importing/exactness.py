"""How a translation reports that it differs from the original (`differs`), or cannot be made (`LeftOut`)."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
_differences: ContextVar[list[str]] = ContextVar("differences")


class LeftOut(Exception):
    """Its text completes "left out, since ...". `instead` is the nearest thing here."""

    def __init__(self, reason: str, instead: str = "") -> None:
        super().__init__(reason)
        self.instead = instead


class Strict(msgspec.Struct, forbid_unknown_fields=True, rename="camel", kw_only=True):
    """A part of a foreign policy. A key that we do not know may change its meaning."""


def shaped(given: Any, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(given, shape)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise LeftOut(f"{where}{path.rstrip('`')} is not understood: {problem[0].lower()}{problem[1:]}") from None


def without_unset(given: Any) -> Any:
    """For a mapping's own keys. Helm writes a key with nothing after it for a value that is not set."""
    return {key: item for key, item in given.items() if item is not None} if isinstance(given, dict) else given


def differs(how: str) -> None:
    if how not in (found := _differences.get()):
        found.append(how)


@contextmanager
def noting_differences() -> Iterator[list[str]]:
    token = _differences.set(found := list[str]())
    try:
        yield found
    finally:
        _differences.reset(token)
