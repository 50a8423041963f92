"""Helpers for defining built-ins. They run in the server, so their cost must be bounded by the object's size."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, cast

import msgspec

from webhookd.engine.policy_set import digest
from webhookd.errors import LoadError, OptionError
from webhookd.kube.fields import field_problems
from webhookd.kube.objects import CONTAINER_LISTS, Object, without_nulls
from webhookd.policy.definition import Policy, define
from webhookd.policy.parts import Body, BuiltInCall, Match, Needs, PolicyFunction

T = TypeVar("T")
Parameters = ParamSpec("Parameters")
_NEEDS_WORKER = "needs_worker"
SIZED_CONTAINERS = ("initContainers", "containers")  # an ephemeral container can have no resources


def built_in(make: Callable[Parameters, Policy]) -> Callable[Parameters, Policy]:
    """Record the call on its policy, so that the server can repeat it. Otherwise the policy runs in the worker."""

    @functools.wraps(make)
    def recording(*positional: Parameters.args, **arguments: Parameters.kwargs) -> Policy:
        policy = make(*positional, **arguments)
        in_server = _is_plain_data(arguments) and not hasattr(policy.body.function, _NEEDS_WORKER)
        if not in_server and (policy.needs.namespaces or policy.needs.registries):
            raise LoadError("this policy can run only in the server; give it plain lists, dicts and strings")
        body = replace(
            policy.body,
            is_from_library=True,
            built_in=BuiltInCall(make.__name__, copy.deepcopy(arguments)) if in_server else None,
            arguments=digest([make.__name__, arguments]),
            remake=lambda changes: cast(Any, recording)(**{**arguments, **changes}),
        )
        # The loader knows the policy by its identity, so it cannot be replaced by a changed copy.
        object.__setattr__(policy, "body", body)
        return policy

    return recording


def needing_worker(policy: Policy) -> Policy:
    """For a built-in whose arguments make its cost unbounded."""
    setattr(policy.body.function, _NEEDS_WORKER, True)
    return policy


def _is_plain_data(value: object) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain_data(item) for key, item in value.items())
    if type(value) in (list, tuple, set, frozenset):
        return all(map(_is_plain_data, cast(Iterable[object], value)))
    return value is None or type(value) in (str, float, bool) or (type(value) is int and abs(value) < 2**63)


def validator(
    resources: Sequence[str],
    options: Mapping[str, Any],
    body: Body,
    needs: Needs = Needs(),
    also: Match = Match(),
    **defaults: Any,
) -> Callable[[PolicyFunction], Policy]:
    given = {"allow_existing": True, **defaults, **options}
    if "operations" in options and "operations" not in defaults:
        asked = {str(operation).upper() for operation in as_list(options["operations"])}
        if "DELETE" in asked:
            raise OptionError("operations", "this policy would keep bad objects from being deleted; remove DELETE")
        given["operations"] = ["CREATE", "UPDATE"] if "*" in asked else options["operations"]
    return define(as_list(resources), given, mutates=False, body=body, needs=needs, also=also)


def mutator(
    resources: Sequence[str], options: Mapping[str, Any], body: Body, **defaults: Any
) -> Callable[[PolicyFunction], Policy]:
    return define(as_list(resources), {"reinvoke": True, **defaults, **options}, mutates=True, body=body)


def containers_of(pod: dict[str, Any], lists: Iterable[str] = CONTAINER_LISTS) -> list[tuple[str, dict[str, Any]]]:
    """Each container with its field path."""
    spec = pod.get("spec") or {}
    return [
        (f"spec.{name}[{index}]", container) for name in lists for index, container in enumerate(spec.get(name) or ())
    ]


def image_fields(pod: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any], str]]:
    """The path, the user's name for it, and the mapping and key of every image in a Pod."""
    for path, container in containers_of(pod):
        yield f"{path}.image", f"container {container.get('name')}", container, "image"
    for index, volume in enumerate((pod.get("spec") or {}).get("volumes") or ()):
        if volume.get("image"):
            yield f"spec.volumes[{index}].image.reference", f"volume {volume.get('name')}", volume["image"], "reference"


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


def checked_fields(
    parameter: str, given: object, type_name: str, *, prefix: str = "", is_whole: bool = False
) -> Object:
    """Return a plain copy of a part of a manifest, without its nulls. Unless it `is_whole`, it may lack any field."""
    if not isinstance(given, Mapping):
        raise OptionError(parameter, "give a mapping, written as in a manifest")
    try:
        plain: Object = without_nulls(msgspec.json.decode(msgspec.json.encode(given, enc_hook=dict)))
    except (TypeError, ValueError) as error:
        raise OptionError(parameter, f"{prefix}it is not JSON: {error}") from None
    for problem in field_problems(plain, type_name):
        if is_whole or problem.fault != "missing" or "[" in problem.field:
            raise OptionError(parameter, prefix + problem.message)
    return plain
