"""What the built-ins have in common. They are `async def` without an await, so they cost no thread."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from webhookd.errors import OptionError
from webhookd.policy.definition import Policy, PolicyFunction, mutate, validate

T = TypeVar("T")
ALL_CONTAINERS = ("initContainers", "containers", "ephemeralContainers")
SIZED_CONTAINERS = ("initContainers", "containers")  # an ephemeral container can have no resources


def validator(
    resources: Sequence[str], options: Mapping[str, Any], **defaults: Any
) -> Callable[[PolicyFunction], Policy]:
    given = {"allow_existing": True, **defaults, **options}
    if "operations" in options and "operations" not in defaults:
        asked = {str(operation).upper() for operation in as_list(options["operations"])}
        if "DELETE" in asked:
            raise OptionError("operations", "this policy would keep bad objects from being deleted; remove DELETE")
        given["operations"] = ["CREATE", "UPDATE"] if "*" in asked else options["operations"]
    return validate(*as_list(resources), **given)


def mutator(
    resources: Sequence[str], options: Mapping[str, Any], **defaults: Any
) -> Callable[[PolicyFunction], Policy]:
    return mutate(*as_list(resources), **{"reinvoke": True, **defaults, **options})


def containers_of(pod: dict[str, Any], lists: Iterable[str] = ALL_CONTAINERS) -> list[tuple[str, dict[str, Any]]]:
    """Each container with its field path."""
    spec = pod.get("spec") or {}
    return [
        (f"spec.{name}[{index}]", container) for name in lists for index, container in enumerate(spec.get(name) or ())
    ]


def section(parent: dict[str, Any], key: str, empty: T) -> T:
    """`setdefault` that also replaces a null."""
    if parent.get(key) is None:
        parent[key] = empty
    found: T = parent[key]
    return found


def as_list(values: Sequence[str]) -> list[str]:
    """A lone string is one value, not its characters."""
    return [values] if isinstance(values, str) else list(values)


@contextmanager
def checking(parameter: str) -> Iterator[None]:
    """Blame a ValueError on one parameter."""
    try:
        yield
    except ValueError as error:
        raise OptionError(parameter, str(error)) from None
