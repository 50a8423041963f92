"""Users' regular expressions, matched in bounded time wherever RE2 reads them as Python does."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

# RE2 compiles these too, but gives them another meaning: `a{,3}`, `a{02}` and `[[:alpha:]]`.
_READ_DIFFERENTLY = re.compile(r"\{,|\{(\d+,)?0\d|\[:")


class Pattern(NamedTuple):
    text: str
    fullmatch: Callable[[str], object]
    is_bounded: bool  # False if only Python can match it, which may take any time


def compile_pattern(written: str | re.Pattern[str]) -> Pattern:
    """The syntax is Python's. Raises ValueError."""
    import re2

    try:
        with warnings.catch_warnings(action="ignore"):
            compiled = re.compile(written)
    except (re.error, OverflowError, RecursionError, TypeError) as error:
        raise ValueError(f"{str(written)[:200]!r} is not a regular expression: {error}") from None
    if isinstance(written, str) and not _READ_DIFFERENTLY.search(written):
        options = re2.Options()
        options.log_errors, options.never_capture = False, True
        for options.max_mem in (2**19, 2**23):  # RE2 fills what it is given with a cache
            with suppress(re2.error):
                return Pattern(written, re2.compile(written, options).fullmatch, is_bounded=True)
    return Pattern(compiled.pattern, compiled.fullmatch, is_bounded=False)
