"""Errors that a person can fix. The command line prints them as one message, with no traceback."""

import re
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_PACKAGE = str(Path(__file__).parent)
_SENSES = {
    "in": {"include", "only", "allow", "enable", "require"},
    "out": {
        "exclude",
        "except",
        "exempt",
        "ignore",
        "skip",
        "omit",
        "not",
        "no",
        "deny",
        "disallow",
        "disable",
        "forbid",
    },
    "low": {"min", "minimum"},
    "high": {"max", "maximum"},
}
_OPPOSITES = ({"in", "out"}, {"low", "high"})
_LONG_PARTS = [part for words in _SENSES.values() for part in sorted(words) if len(part) > 4]


class WebhookdError(Exception):
    """The message says what is wrong, where, and what to do."""


class LoadError(WebhookdError, ValueError):
    """A policy, or the file that holds it, cannot be used."""


class OptionError(LoadError):
    """One option or parameter is wrong. A YAML loader uses `option` to find its line."""

    def __init__(self, option: str, problem: str, path: tuple[int | str, ...] = (), offset: int | None = None) -> None:
        """`path` leads to the part of the option's value that is wrong, and `offset` to the character in that."""
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        super().__init__(f"{option}{steps}{'' if offset is None else f', at character {offset + 1}'}: {problem}")
        self.option = option
        self.problem = problem
        self.path = path
        self.offset = offset


class Problem(NamedTuple):
    """Something that is wrong, and what a person can do about it."""

    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


def closest(word: object, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is most likely a misspelling of, and never one that means the opposite."""
    import difflib

    by_lowercase = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(str(word).lower(), by_lowercase, n=10)
    return next((by_lowercase[found] for found in close if not _are_opposites(str(word), by_lowercase[found])), None)


def _are_opposites(written: str, known: str) -> bool:
    theirs, ours = _senses_in(written), _senses_in(known)
    # A known word with no such part selects, so it is the opposite of one that leaves out.
    return ("out" in theirs and "out" not in ours) or any(
        {one, other} in _OPPOSITES for one in theirs for other in ours
    )


def _senses_in(word: str) -> set[str]:
    import difflib

    parts = [part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", word)]
    # A long part may itself be misspelt, or have run into the next.
    starts = [part[:7] for part in parts if len(part) > 5]
    parts += [found for start in starts for found in difflib.get_close_matches(start, _LONG_PARTS, n=1, cutoff=0.8)]
    return {sense for sense, words in _SENSES.items() if not words.isdisjoint(parts)}


def suggest(word: object, known: Iterable[str]) -> str:
    """Return the end of an "unknown ..." message: the closest known word, or all of them if they are few."""
    choices = list(dict.fromkeys(known))
    if meant := closest(word, choices):
        return f"; did you mean {meant!r}?"
    return f"; use one of: {', '.join(choices)}" if 0 < len(choices) <= 20 else ""


def describe_exception(error: BaseException) -> str:
    """The type and the place of an exception in users' code. Safe to log: its text may quote an object."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)] or frames
    if not theirs:
        return type(error).__name__
    own_file = [frame for frame in theirs if frame.filename == theirs[0].filename]
    return f"{type(error).__name__} at {Path(own_file[-1].filename).name}:{own_file[-1].lineno}"


def exception_text(error: BaseException) -> str:
    """An exception's own words, cut short. Not for logs."""
    try:
        return str(error)[:300]
    except Exception:
        return ""
