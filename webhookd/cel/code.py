"""The closures that an expression compiles to, for calls, logic and literals. Each takes a frame of variables."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from webhookd.cel.errors import CelError, no_overload, worse
from webhookd.cel.overloads import Overloads
from webhookd.cel.values import NOTHING, Optional, store

# A frame holds the Meter, the inputs by name, and then the variables of the loops that are running.
Frame = list[Any]
METER, INPUTS, FIRST_LOCAL = 0, 1, 2
Code = Callable[[Frame], Any]
# What the API server charges for making one. It keeps a loop from filling the memory with them.
_LIST_UNITS, _MAP_UNITS = 10, 30


def constant(value: Any) -> Code:
    return lambda _: value


def call(overloads: Overloads, arguments: Sequence[Code]) -> Code:
    """Calls with one or two arguments are nearly all there are, and are much faster without a list."""
    known = overloads.by_types.get

    def resolve(*values: Any) -> Callable[..., Any]:
        if found := overloads.find(tuple(map(type, values))):
            return found
        raise no_overload()

    def unary(frame: Frame) -> Any:
        value = first(frame)
        return (known((type(value),)) or resolve(value))(frame[METER], value)

    def binary(frame: Frame) -> Any:
        left, right = first(frame), second(frame)
        return (known((type(left), type(right))) or resolve(left, right))(frame[METER], left, right)

    def general(frame: Frame) -> Any:
        values = [argument(frame) for argument in arguments]
        return resolve(*values)(frame[METER], *values)

    first, second, *_ = *arguments, general, general
    return {1: unary, 2: binary}.get(len(arguments), general)


def logical(operands: Sequence[Code], *, decisive: bool) -> Code:
    return partial(decide, operands, decisive)


def decide(operands: Iterable[Code], decisive: bool, frame: Frame) -> bool:
    """`||` is decided by true and `&&` by false, wherever it stands and whatever errors the other operands have."""
    neutral, error = not decisive, None
    for operand in operands:
        try:
            value = operand(frame)
        except CelError as raised:
            error = worse(error, raised)
            continue
        if value is decisive:
            return not neutral
        if value is not neutral:
            error = worse(error, no_overload())
    if error:
        raise error
    return neutral


def conditional(condition: Code, if_true: Code, if_false: Code) -> Code:
    return lambda frame: if_true(frame) if as_bool(condition(frame)) else if_false(frame)


def as_bool(value: Any) -> bool:
    if value is True or value is False:
        return value
    raise no_overload()


def as_optional(value: Any) -> Optional:
    if type(value) is Optional:
        return value
    raise no_overload()


def list_of(items: Sequence[tuple[Code, bool]]) -> Code:
    """Each item says whether it is optional."""

    def run(frame: Frame) -> list[Any]:
        frame[METER].spend(_LIST_UNITS + len(items) // 4)
        made = []
        for item, optional in items:
            value = item(frame)
            if not optional:
                made.append(value)
            elif as_optional(value) is not NOTHING:
                made.append(value.value)
        return made

    return run


def map_of(items: Sequence[tuple[Code, Code, bool]]) -> Code:
    def run(frame: Frame) -> dict[Any, Any]:
        frame[METER].spend(_MAP_UNITS + len(items) // 4)
        made: dict[Any, Any] = {}
        for key_code, value_code, optional in items:
            key, value = key_code(frame), value_code(frame)
            if not optional:
                store(frame[METER], made, key, value)
            elif as_optional(value) is not NOTHING:
                store(frame[METER], made, key, value.value)
            elif type(key) not in (list, dict):
                made.pop(key, None)
        return made

    return run
