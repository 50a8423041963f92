"""Errors that a person can fix. The command line prints them as one message, with no traceback."""

import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_PACKAGE = str(Path(__file__).parent)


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
    """Return the known word that `word` is most likely a misspelling of."""
    import difflib

    by_lowercase = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(str(word).lower(), by_lowercase, n=1)
    return by_lowercase[close[0]] if close else None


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
