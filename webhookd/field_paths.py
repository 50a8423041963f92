"""Paths like `spec.containers[0].image` and `metadata.labels[example.com/team]`."""

import re
from functools import lru_cache
from typing import Any

_STEP = re.compile(r"\[([^\]]*)\]|([^.\[]+)")
_PLAIN_KEY = re.compile(r"[\w-]+")


def child_path(path: str, key: str | int) -> str:
    if isinstance(key, int) or not _PLAIN_KEY.fullmatch(key):
        return f"{path}[{key}]"
    return f"{path}.{key}" if path else key


@lru_cache(256)
def steps_of(field: str) -> tuple[str, ...]:
    return tuple(bracketed.strip("'\"") or plain for bracketed, plain in _STEP.findall(field))


def follow(obj: Any, field: str) -> tuple[list[tuple[Any, str | int]], Any]:
    """Walk a path as far as it exists. Return each (container, key) passed, and the value or None."""
    passed: list[tuple[Any, str | int]] = []
    for step in steps_of(field):
        key: Any = step
        if isinstance(obj, list) and step.isdecimal() and int(step) < len(obj):
            key = int(step)
        elif not (isinstance(obj, dict) and key in obj):
            return passed, None
        passed.append((obj, key))
        obj = obj[key]
    return passed, obj
