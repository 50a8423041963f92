"""Regular expressions, on RE2: the syntax of Go's, in linear time."""

import math
from typing import Any

import re2

from webhookd.cel.errors import CelError
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import function, method

# `[\pL\pN]{1,253}` alone needs over 4 MiB. A pattern that is worked out at run time may come from an object, so it gets
# less, and few of those are kept.
_WRITTEN_BYTES, _COMPUTED_BYTES = 32 * 2**20, 2 * 2**20
# RE2 fills what it is given with a cache, so a pattern that fits in this gets no more.
_SMALL_BYTES = 2**19
_KEPT_COMPUTED, _KEPT_SMALL = 32, 2048
# By pattern: the compiled one, or why there is none.
_written: dict[str, Any] = {}
_small: dict[str, Any] = {}  # policy sets come and go, so the oldest of these is dropped, and compiled again if needed
_computed: dict[str, Any] = {}


def compile_written(pattern: str) -> None:
    """Compile a pattern that stands in an expression as a constant, and keep it. Raises CelError."""
    if pattern in _written:
        return
    if isinstance(compiled := _small.pop(pattern, None) or _compile(pattern, _SMALL_BYTES), str):
        _written[pattern] = _or_raise(_compile(pattern, _WRITTEN_BYTES))
        return
    _small[pattern] = compiled
    if len(_small) > _KEPT_SMALL:
        _small.pop(next(iter(list(_small))), None)


def size_of(pattern: str) -> float:
    """Return quickly the size of its program: infinite if it is not small, and 0 if it is no pattern."""
    compiled = _compile(pattern, _SMALL_BYTES)
    return (math.inf if "too large" in compiled else 0) if isinstance(compiled, str) else compiled.programsize


def _compile(pattern: str, most_bytes: int) -> Any:
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, most_bytes
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        return f"error parsing regexp: {error.args[0].decode(errors='replace')[:200]}"
    finally:
        re2.purge()  # its own cache would keep 128


def _or_raise(compiled: Any) -> Any:
    if isinstance(compiled, str):
        raise CelError(compiled)
    return compiled


def _charged_pattern(meter: Meter, pattern: str, text: str) -> Any:
    # At worst RE2 takes time in proportion to the text times the pattern, as the API server assumes too.
    meter.spend(2 + len(pattern) // 4 + len(text) * len(pattern) // 64)
    if not (compiled := _small.get(pattern) or _written.get(pattern) or _computed.get(pattern)):
        meter.before_slow_step()
        if len(_computed) >= _KEPT_COMPUTED:
            _computed.clear()
        compiled = _computed[pattern] = _compile(pattern, _COMPUTED_BYTES)
    meter.expect_effort(_or_raise(compiled).programsize // 16)
    return compiled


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
