"""Truth, `==`, `is`, `in` and `<` for every kind of value. In Python `True == 1`, and in CEL it is not."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from webhookd.kinds.view import Items, View
from webhookd.python_gates import json_data, numbers, views
from webhookd.python_gates.constants import (
    CONTAINERS,
    NOT_CONSTANT,
    SETS,
    cel_of,
    constant_of,
    folded,
    in_order,
    is_json,
    is_plain,
)
from webhookd.python_gates.facts import Atom, all_of, any_of
from webhookd.python_gates.iterating import any_item, as_collection, require_hashable
from webhookd.python_gates.json_data import CEL_TYPES, NULL, is_of_type, is_present, lookup, require_type, type_among
from webhookd.python_gates.sight import Run
from webhookd.python_gates.texts import as_key, is_text, string_of
from webhookd.python_gates.values import (
    NONE,
    SCALARS,
    Collection,
    Const,
    Data,
    Many,
    Opaque,
    Quantity,
    Text,
    Unseen,
    Value,
)

_ORDERINGS: Mapping[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TEXT_OR_NULL = ("string", NULL)


def is_truthy(run: Run, given: Value) -> bool:
    match value := run.load(given):
        case Const(value=constant):
            if (
                issubclass(type(constant), tuple)
                and type(constant).__mro__[1] is tuple
                and not {"__bool__", "__len__"} & {*vars(type(constant))}
            ):
                return bool(tuple.__len__(constant))
            has_say = any({"__bool__", "__len__"} & {*vars(base)} for base in type(constant).__mro__)
            if has_say and type(constant) not in (*SCALARS, *CONTAINERS):
                raise Unseen("its class says when it is true")
            return bool(constant)
        case Data():
            return views.is_there(run, value) if views.class_of(value) is View else json_data.is_truthy(run, value)
        case Collection(kind=kind):
            return kind == "iterator" or any_item(run, Collection("list", value.segments), lambda _: True)
        case Text():
            return value.is_filled or run.decide(f"{string_of(run, value)} != ''")
        case Quantity():
            return numbers.compare(run, ">", value, Const(0))
        case Opaque(kind=kind) if kind != "truthy":
            raise Unseen("its value is not known")
    return True


def is_same(run: Run, left: Value, right: Value) -> bool:
    """`is`, with None, True or False on one side."""
    value, single = (left, right) if right in (NONE, Const(True), Const(False)) else (right, left)
    if single not in (NONE, Const(True), Const(False)):
        raise Unseen("`is` compares with something other than None, True or False")
    assert isinstance(single, Const)
    if not isinstance(value := run.load(value), Data):
        return value == single
    if value.view or (value.types is not None and CEL_TYPES[type(single.value)] not in value.types):
        return False
    if single == NONE and value.default == "null" and value.types is not None:
        # A declared field is null only where a list is empty, so this asks no more than whether it is there.
        if not run.decide(is_present(run, value)):
            return True
        require_type(run, value, *sorted(value.types - {NULL}))
        if value.types & {"string", "int", "bool", "list"}:
            run.note(value)
        return False
    return run.decide(f"{value.cel if value.path == (value.cel,) else run.read(value)} == {cel_of(single.value)}")


def equals(run: Run, left: Value, right: Value) -> bool:
    if found := folded(run, operator.eq, [left, right], sets=True):
        return bool(found.value)
    left, right = as_key(run, run.load(left)), as_key(run, run.load(right))
    if NONE in (left, right) and not any(
        isinstance(side, Const) and not is_plain(side.value) for side in (left, right)
    ):
        return is_same(run, left, right)
    if isinstance(left, Quantity) or isinstance(right, Quantity):
        return numbers.compare(run, "==", left, right)
    if isinstance(right, Data) and not isinstance(left, Data):
        left, right = right, left
    if not isinstance(left, Data):
        return _collections_equal(run, left, right)
    if "tuple" in (left.disguise, getattr(right, "disguise", "")):
        raise Unseen("a tuple never equals a list")
    return (
        _data_equal(run, left, right)
        if isinstance(right, Data)
        else _equals_constant(run, left, constant_of(run, right))
    )


def _equals_constant(run: Run, data: Data, constant: Any) -> bool:
    if constant is NOT_CONSTANT or not is_json(constant):
        raise Unseen("the request is compared with something that JSON does not hold")
    test = f"{run.read(data)} == {cel_of(constant)}"
    if isinstance(constant, int):
        other = "bool" if type(constant) is int else "int"
        if data.types is None or other in data.types:
            require_type(run, data, CEL_TYPES[type(constant)], *_TEXT_OR_NULL)
    elif _holds_a_number(constant) and not run.decide(test):
        raise Unseen("Python takes True for 1 inside a list or a dict too")
    return run.decide(test)


def _holds_a_number(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return isinstance(value, int) if items is None else any(map(_holds_a_number, items))


def _data_equal(run: Run, left: Data, right: Data) -> bool:
    test = f"{run.read(left)} == {run.read(right)}"
    is_exact = any(side.types is not None and side.types <= {*_TEXT_OR_NULL} for side in (left, right))
    mixes_numbers = left.types is None or right.types is None or {"int", "bool"} <= left.types | right.types
    are_scalars = not mixes_numbers and not {"list", "map"} & (left.types or set()) & (right.types or set())
    if is_exact or are_scalars or (not mixes_numbers and left.declared and left.declared == right.declared):
        return run.decide(test)
    cannot_be_numbers = [is_of_type(side, name) for side in (left, right) for name in _TEXT_OR_NULL]
    of_one_type = [all_of(is_of_type(side, name) for side in (left, right)) for name in ("int", "bool")]
    return run.choose([Atom(test), all_of([any_of([*cannot_be_numbers, *of_one_type]), Atom(f"!({test})")])]) == 0


def _collections_equal(run: Run, left: Value, right: Value) -> bool:
    one, other = as_collection(run, left), as_collection(run, right)
    if one and other and one.kind == other.kind and one.kind not in ("iterator", "keys", "view"):
        if not (one.segments and other.segments):
            return not is_truthy(run, one if one.segments else other)
        if one.kind == "set":
            return is_subset(run, one, other) and is_subset(run, other, one)
        if one.kind != "dict" and not any(isinstance(item, Many) for item in (*one.segments, *other.segments)):
            pairs: Any = zip(one.segments, other.segments, strict=False)
            return len(one.segments) == len(other.segments) and all(equals(run, *items) for items in pairs)
    raise Unseen("a gate cannot compare those")


def is_subset(run: Run, some: Value, every: Value) -> bool:
    return not any_item(run, some, lambda item: not contains(run, every, item))


def is_set(run: Run, value: Value) -> bool:
    value = run.load(value)
    return (
        type(value.value) in SETS if isinstance(value, Const) else isinstance(value, Collection) and value.kind == "set"
    )


def is_ordered(run: Run, sign: str, left: Value, right: Value) -> bool:
    if found := folded(run, _ORDERINGS[sign], [left, right], sets=True):
        return bool(found.value)
    if is_set(run, left) and is_set(run, right) and sign.endswith("="):
        return is_subset(run, *((left, right) if sign == "<=" else (right, left)))
    if is_text(left) and is_text(right):
        return run.decide(f"('' + {string_of(run, left)}) {sign} {string_of(run, right)}")
    return numbers.compare(run, sign, run.load(left), run.load(right))


def contains(run: Run, container: Value, wanted: Value) -> bool:
    """`wanted in container`"""
    if found := folded(run, operator.contains, [container, wanted], sets=True):
        return bool(found.value)
    holder, wanted = run.load(container), as_key(run, run.load(wanted))
    if isinstance(holder, Data) and not is_text(holder):
        return _is_in_data(run, holder, wanted)
    if is_text(holder):
        return run.decide(f"{string_of(run, holder)}.contains({string_of(run, wanted)})")
    constant = constant_of(run, holder)
    is_hashed = type(constant) in (dict, *SETS) or getattr(as_collection(run, holder), "kind", "") in (
        "set",
        "dict",
        "keys",
        "view",
    )
    if is_hashed:
        require_hashable(run, wanted)
    if (
        isinstance(wanted, Data)
        and type(constant) in CONTAINERS
        and all(type(one) in (str, type(None)) for one in constant)
    ):
        listed = in_order(constant) if type(constant) in SETS else list(constant)
        return bool(listed) and run.decide(f"{run.read(wanted)} in {cel_of(listed)}")
    return any_item(run, container, partial(equals, run, wanted))


def _is_in_data(run: Run, holder: Data, wanted: Value) -> bool:
    kind = type_among(run, holder, "map", "list", "string")
    if kind == "map":
        return run.decide(is_present(run, lookup(run, views.plain(holder), wanted)))
    if kind == "string":
        return run.decide(f"{run.read(holder)}.contains({string_of(run, wanted)})")
    is_of_views = views.class_of(holder) is Items and holder.view and holder.view.inner and holder.view.inner.view
    if is_text(wanted) and not is_of_views and wanted != Const("") and not holder.view:
        return run.decide(f"{string_of(run, wanted)} in {run.read(holder)}")
    return any_item(run, json_data.as_list(holder), partial(equals, run, wanted))
