"""CEL's operators and functions, and Kubernetes' libraries. Importing a file registers what it holds."""

from collections.abc import Callable

from webhookd.cel.errors import CelError
from webhookd.cel.libraries import (  # noqa: F401
    authorizer,
    conversions,
    formatting,
    lists,
    named_formats,
    network,
    operators,
    optionals,
    quantity,
    regex,
    semver,
    strings,
    times,
    urls,
)

# By function and position: how to check an argument that is written as a string.
PATTERN_FUNCTIONS = ("matches", "find", "findAll")
_LITERAL_CHECKS: dict[tuple[str, int], Callable[[str], object]] = {
    **{(name, 1): regex.compile_written for name in PATTERN_FUNCTIONS},
    ("duration", 0): times.parse_duration,
    ("timestamp", 0): times.parse_timestamp,
}


def literal_problem(function: str, position: int, value: object) -> str | None:
    """Return what is wrong with a constant argument that could never work."""
    if isinstance(value, str) and (check := _LITERAL_CHECKS.get((function, position))):
        try:
            check(value)
        except CelError as error:
            return str(error)
    return None
