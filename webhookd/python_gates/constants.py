"""Values that are known when the gate is derived. Python itself carries out an operation on constants alone."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from webhookd.cel.writing import literal
from webhookd.python_gates.sight import Run
from webhookd.python_gates.values import SCALARS, Cell, Collection, Const, Many, Unseen, Value

NOT_CONSTANT: Any = object()
SETS = (set, frozenset)
CONTAINERS = (list, tuple, dict, *SETS)
_MAX_ITEMS = 2000
_MAKERS: Mapping[str, Callable[[Any], Any]] = {"list": list, "tuple": tuple, "set": set, "dict": dict}
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_plain(value: Any, *, sets: bool = True, depth: int = 0) -> bool:
    """Whether it is made only of Python's own types, so that using it runs none of the author's code."""
    if type(value) not in CONTAINERS:
        return type(value) in SCALARS
    items = [*value, *value.values()] if type(value) is dict else value
    is_allowed = depth < 12 and len(value) <= _MAX_ITEMS and (sets or type(value) not in SETS)
    return is_allowed and all(is_plain(item, sets=sets, depth=depth + 1) for item in items)


def constant_of(run: Run, value: Value | Many) -> Any:
    """Return the plain value that it surely is, or NOT_CONSTANT."""
    value = run.load(value) if isinstance(value, Cell) else value
    if isinstance(value, Const):
        return value.value if is_plain(value.value) else NOT_CONSTANT
    if isinstance(value, Collection) and value.kind in _MAKERS:
        items = [constant_of(run, segment) for segment in value.segments]
        return NOT_CONSTANT if any(item is NOT_CONSTANT for item in items) else _MAKERS[value.kind](items)
    return NOT_CONSTANT


def folded(run: Run, function: Callable[..., Any], arguments: Sequence[Value], *, sets: bool = False) -> Const | None:
    """Return None unless all are constant. Pass `sets` only if a set's order cannot show in the result."""
    values = [constant_of(run, argument) for argument in arguments]
    if any(value is NOT_CONSTANT or not is_plain(value, sets=sets) for value in values):
        return None
    try:
        result = function(*values)
    except Exception as error:
        run.fail(type(error))
    if type(result) not in SCALARS:
        # It may share its items with an argument.
        for argument in arguments:
            _freeze(run, argument, inner_only=True)
    run.count_step(len(result) // 100 if isinstance(result, (str, *CONTAINERS)) else 0)
    return Const(result)


def _freeze(run: Run, value: Value | Many, *, inner_only: bool = False) -> None:
    if isinstance(value, Cell):
        if not inner_only:
            run.freeze(value)
        value = run.load(value)
    for segment in value.segments if isinstance(value, Collection) else ():
        _freeze(run, segment)


def as_default(run: Run, value: Value) -> tuple[str, Any] | None:
    """Return its CEL and the value, if it is a constant that JSON can hold. It stands for that from now on."""
    constant = constant_of(run, value)
    if constant is NOT_CONSTANT or not (is_json(constant) or constant == ()):
        return None
    _freeze(run, value)
    return cel_of(list(constant) if constant == () else constant), constant


def is_json(value: Any) -> bool:
    """Floats are left out, since a review and a gate spell them differently."""
    if type(value) is dict:
        return all(type(key) is str and is_json(item) for key, item in value.items())
    return all(map(is_json, value)) if type(value) is list else type(value) in (str, int, bool, type(None))


def cel_of(value: Any) -> str:
    if type(value) is dict:
        return f"{{{', '.join(f'{cel_of(key)}: {cel_of(item)}' for key, item in value.items())}}}"
    if type(value) is list:
        return f"[{', '.join(map(cel_of, value))}]"
    if type(value) is str and _SURROGATE.search(value):
        raise Unseen("the text is not Unicode")
    if type(value) is int and not -(2**63) < value < 2**63:
        raise Unseen("the number is too large")
    return f"({value})" if type(value) is int and value < 0 else literal(value)


def whole_number(value: Any) -> int | None:
    """Return the int that Python takes it to be equal to, if there is one."""
    is_number = type(value) in SCALARS and not isinstance(value, str | bytes | None)
    return int(value) if is_number and math.isfinite(value) and value == int(value) else None


def in_order(items: Any) -> list[Any]:
    """Sort a set, so that every replica derives the same text."""
    if not is_plain(items):
        raise Unseen("the set holds objects of the author's")
    return sorted(items, key=lambda item: repr(sorted(map(repr, item)) if type(item) in SETS else item))
