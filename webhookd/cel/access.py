"""Selecting fields and indexing. A whole chain such as `a.?b.c[0]` is one closure, since policies are mostly chains."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from webhookd.cel.code import Code, Frame
from webhookd.cel.errors import CelError
from webhookd.cel.values import MISSING, NOTHING, NUMBERS, Optional, look_up, type_name


class Step(NamedTuple):
    key: Any  # a field's name or a constant index
    computed: Code | None  # for an index that is not a constant
    optional: bool


def chain(operand: Code, steps: Sequence[Step]) -> Code:
    """From the first optional step on, or if the operand is an optional, what is absent gives an empty optional."""

    def run(frame: Frame) -> Any:
        value = operand(frame)
        optional = False
        for key, computed, step_is_optional in steps:
            if type(value) is Optional:
                if value is NOTHING:
                    return NOTHING
                value, optional = value.value, True
            optional = optional or step_is_optional
            if computed:
                key = computed(frame)
            found = value.get(key, MISSING) if type(value) is dict and type(key) is str else _item(value, key)
            if found is MISSING:
                if optional:
                    return NOTHING
                raise CelError(f"{'index out of bounds' if type(value) is list else 'no such key'}: {_shown(key)}")
            value = found
        return Optional(value) if optional else value

    return run


def presence(operand: Code, steps: Sequence[Step]) -> Code:
    """`has(a.b.c)`: the last step may be absent, and the others may not."""
    find = chain(operand, [*steps[:-1], steps[-1]._replace(optional=True)])
    return lambda frame: find(frame) is not NOTHING


def _item(container: Any, key: Any) -> Any:
    if type(key) not in NUMBERS and type(key) not in (str, bool):
        raise CelError(f"invalid qualifier type: {type_name(key)}")
    if type(container) is dict:
        return look_up(container, key)
    if type(container) is not list:
        return MISSING
    if type(key) not in NUMBERS:
        raise CelError(f"unsupported index type '{type_name(key)}' in list")
    if type(key) is float and not key.is_integer():
        raise CelError(f"unsupported index value {key} in list")
    return container[int(key)] if 0 <= key < len(container) else MISSING


def _shown(key: Any) -> str:
    return str(key).lower() if type(key) is bool else str(key)[:300]
