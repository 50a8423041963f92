"""The table of functions. A library registers a Python function, and its annotations say which types it takes.

A function whose first parameter is a Meter counts its own work. Any other is charged for the size of its arguments.
"""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args, get_origin

from webhookd.cel.meter import Meter

F = TypeVar("F", bound=Callable[..., Any])
Implementation = Callable[..., Any]  # takes the Meter, then the arguments


@dataclass
class Overloads:
    """The implementations of one name, by the exact types of their arguments. `object` stands for any type."""

    by_types: dict[tuple[type, ...], Implementation] = field(default_factory=dict)
    counts: set[int] = field(default_factory=set)

    def find(self, types: tuple[type, ...]) -> Implementation | None:
        if types not in self.by_types:
            patterns = itertools.product(*((kind, object) for kind in types))
            if (found := next(filter(None, map(self.by_types.get, patterns)), None)) is None:
                return None
            self.by_types[types] = found
        return self.by_types[types]


FUNCTIONS: dict[str, Overloads] = {}  # operators too
METHODS: dict[str, Overloads] = {}  # the target counts as the first argument


def function(name: str) -> Callable[[F], F]:
    return lambda implementation: _register(FUNCTIONS, name, implementation)


def method(name: str) -> Callable[[F], F]:
    return lambda implementation: _register(METHODS, name, implementation)


def _register(table: dict[str, Overloads], name: str, implementation: F) -> F:
    parameters = list(inspect.signature(implementation).parameters.values())
    counts_itself = bool(parameters) and parameters[0].annotation is Meter
    if counts_itself:
        del parameters[0]
    accepted = [_types_in(parameter.annotation) for parameter in parameters]
    required = sum(parameter.default is parameter.empty for parameter in parameters)
    overloads = table.setdefault(name, Overloads())
    for count in range(required, len(parameters) + 1):
        overloads.counts.add(count)
        for types in itertools.product(*accepted[:count]):
            overloads.by_types[types] = implementation if counts_itself else _charged(implementation, types)
    return implementation


def _types_in(annotation: Any) -> list[type]:
    members = [annotation] if get_origin(annotation) in (list, dict, None) else get_args(annotation)
    return [get_origin(member) or member for member in members if member is not type(None)]


def _charged(implementation: Callable[..., Any], types: tuple[type, ...]) -> Implementation:
    texts = [position for position, kind in enumerate(types) if kind in (str, bytes)]
    lists = [position for position, kind in enumerate(types) if kind is list]

    def charge_and_call(meter: Meter, *arguments: Any) -> Any:
        for position in texts:
            meter.spend_on_text(len(arguments[position]))
        for position in lists:
            meter.spend_on_items(len(arguments[position]))
        return implementation(*arguments)

    return charge_and_call
