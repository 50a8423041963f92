"""Regular expressions, on RE2: the syntax of Go's, in linear time."""

from functools import lru_cache
from typing import Any

import re2

from webhookd.cel.errors import CelError
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import function, method

_OPTIONS = re2.Options()
_OPTIONS.log_errors, _OPTIONS.never_capture = False, True
# A pattern may come from an object, so the memory of those that are kept is bounded.
_OPTIONS.max_mem = 2 * 2**20
_KEPT_PATTERNS = 128


@lru_cache(_KEPT_PATTERNS)
def compile_pattern(pattern: str) -> Any:
    try:
        return re2.compile(pattern.encode(), _OPTIONS)
    except re2.error as error:
        raise CelError(f"error parsing regexp: {error.args[0].decode(errors='replace')[:200]}") from None


def _charged_pattern(meter: Meter, pattern: str, text: str) -> Any:
    # At worst RE2 takes time in proportion to the text times the pattern, as the API server assumes too.
    meter.spend(2 + len(pattern) // 4 + len(text) * len(pattern) // 64)
    return compile_pattern(pattern)


@function("matches")
@method("matches")
def matches(meter: Meter, text: str, pattern: str) -> bool:
    return _charged_pattern(meter, pattern, text).search(text.encode()) is not None


@method("find")
def find(meter: Meter, text: str, pattern: str) -> str:
    return next(iter(find_all(meter, text, pattern, 1)), "")


@method("findAll")
def find_all(meter: Meter, text: str, pattern: str, limit: int = -1) -> list[str]:
    compiled, encoded = _charged_pattern(meter, pattern, text), text.encode()
    found: list[str] = []
    position, previous_end = 0, -1
    while len(found) != limit and position <= len(encoded) and (match := compiled.search(encoded, position)):
        meter.spend(2)
        start, end = match.span()
        # As in Go, an empty match right after another match does not count.
        if end != previous_end:
            found.append(encoded[start:end].decode(errors="replace"))
        position = previous_end = end
        if start == end:
            position += len(encoded[end : end + 4].decode(errors="ignore")[:1].encode()) or 1
    return found
