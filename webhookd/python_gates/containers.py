"""Items, methods and operators of dicts, lists and sets: the request's, the policy's own, and constants."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from webhookd.kinds.view import View
from webhookd.python_gates import json_data, views
from webhookd.python_gates.comparing import contains, equals, is_set, is_subset, is_truthy
from webhookd.python_gates.constants import NOT_CONSTANT, constant_of, folded
from webhookd.python_gates.iterating import (
    any_item,
    as_collection,
    collected,
    first_of,
    half,
    has_known_keys,
    iterate,
    lazily,
    map_items,
    require_hashable,
    segments_of,
)
from webhookd.python_gates.json_data import is_present, lookup, present, type_among
from webhookd.python_gates.lengths import at_most_one, length_of
from webhookd.python_gates.loops import for_each
from webhookd.python_gates.numbers import int_of
from webhookd.python_gates.sight import Run
from webhookd.python_gates.texts import as_key, is_text, sliced, string_of
from webhookd.python_gates.values import (
    NONE,
    Cell,
    Collection,
    Const,
    Data,
    Kind,
    Many,
    Segment,
    Unseen,
    Value,
    all_known,
    pair,
    typed,
)

_MAX_KEYS = 40


def as_dict(run: Run, value: Value) -> Data | Collection:
    """Raises Unseen unless it has the methods of a dict."""
    if isinstance(data := run.load(value), Data) and views.class_of(data) is not View:
        type_among(run, data, "map")
        return replace(data, types=frozenset(["map"]))
    if (own := as_collection(run, value)) and own.kind == "dict":
        return own
    raise Unseen("it is not a dict")


def _inner(run: Run, holder: Data, found: Data) -> Data:
    """`[]` on a view of an object gives plain data, and on a list or a map it gives views."""
    return views.as_shaped(run, found, holder.view and holder.view.inner)


def _find(run: Run, table: Collection, key: Value) -> Value | None:
    require_hashable(run, key)
    if any(isinstance(one, Many) for one in table.segments):
        return _find_among_unknown(run, table, key)
    if len(pairs := all_known(table.segments)) > _MAX_KEYS:
        raise Unseen(f"the dict has more than {_MAX_KEYS} keys")
    return next((half(1)(one) for one in reversed(pairs) if equals(run, half(0)(one), key)), None)


def _find_among_unknown(run: Run, table: Collection, key: Value) -> Value | None:
    """Of two equal keys the last would count, so such a write goes to a replica."""

    def fill(add: Callable[[Value], None]) -> None:
        for_each(run, table.segments, lambda one: add(half(1)(one)) if equals(run, half(0)(one), key) else None)

    if (found := first_of(run, matching := collected(run, "list", fill))) is not None:
        run.require(f"{int_of(run, length_of(run, matching))} == 1")
    return found


def item_of(run: Run, container: Value, key: Value) -> Value:
    holder, key = run.load(container), as_key(run, run.load(key))
    position = key.value if isinstance(key, Const) and type(key.value) is int else None
    if is_text(holder) and position is not None:
        if not is_truthy(run, character := sliced(run, holder, position, position + 1 or None)) or not _reaches(
            run, holder, position
        ):
            run.fail(IndexError)
        return character
    if isinstance(holder, Data):
        return _inner(run, holder, json_data.item_of(run, views.plain(holder), key))
    if (
        isinstance(holder, Const)
        and type(holder.value) is dict
        and (found := folded(run, operator.getitem, [holder, key], sets=True))
    ):
        return found
    own = as_collection(run, holder)
    if own and own.kind == "dict":
        return _find(run, own, key) or run.fail(KeyError)
    if not own or own.kind not in ("list", "tuple") or position is None:
        raise Unseen("a gate cannot index that")
    passed = own.segments[: position + 1] if position >= 0 else own.segments[position:]
    if position == 0:
        return first_of(run, container) or run.fail(IndexError)
    items = all_known(passed)
    return items[position] if -len(items) <= position < len(items) else run.fail(IndexError)


def _reaches(run: Run, text: Value, position: int) -> bool:
    return position >= 0 or run.decide(f"size({string_of(run, text)}) >= {-position}")


def slice_of(run: Run, container: Value, bounds: list[Value]) -> Value:
    start, end, step = (constant_of(run, bound) for bound in bounds)
    if found := folded(run, lambda whole, *parts: whole[slice(*parts)], [container, *bounds]):
        return found
    if step is not None or not all(type(bound) in (int, type(None)) for bound in (start, end)):
        raise Unseen("the bounds of the slice are not constants")
    own = as_collection(run, container)
    if own and own.kind in ("list", "tuple") and not any(isinstance(one, Many) for one in own.segments):
        return run.new_cell(Collection(own.kind, own.segments[start:end]))
    return sliced(run, run.load(container), start, end)


def get(run: Run, table: Value, key: Value, default: Value = NONE, /) -> Value:
    holder, key = as_dict(run, table), as_key(run, run.load(key))
    if isinstance(holder, Collection):
        return _find(run, holder, key) or default
    if not (holder.view and holder.view.inner and (holder.view.inner.view or holder.view.inner.name == "str")):
        return json_data.get(run, views.plain(holder), key, default)
    child = lookup(run, views.plain(holder), key)
    return _inner(run, holder, present(child)) if run.decide(is_present(run, child)) else default


def _view_of(part: int | None, run: Run, table: Value) -> Value:
    """`keys`, `values` or, with no part, `items`."""
    return lazily(run, "keys" if part == 0 else "view", lambda cell: run.append(cell, _parts(run, table, part)))


def _parts(run: Run, table: Value, part: int | None) -> tuple[Segment, ...]:
    holder = as_dict(run, table)
    if part == 0:
        return segments_of(run, holder)
    if isinstance(holder, Collection) and not (has_known_keys(run, holder) or _has_keys_of_a_map(holder)):
        raise Unseen("a key may be in the dict twice")
    pairs = pairs_of(run, holder)
    return pairs if part is None else map_items(pairs, half(1))


def _has_keys_of_a_map(table: Collection) -> bool:
    """As in `{key: ... for key in a_map if ...}`, where no key can come twice."""
    if (
        len(table.segments) != 1
        or not isinstance(many := table.segments[0], Many)
        or many.order != "any"
        or not many.over
    ):
        return False
    return all(at_most_one(inner) is not None for _, inner in many.cases) and all(
        half(0)(part) == typed(many.item, "string") for part in _items_in(many)
    )


def _items_in(many: Many) -> Iterator[Value]:
    for segment in (segment for _, inner in many.cases for segment in inner):
        yield from _items_in(segment) if isinstance(segment, Many) else [segment]


def pairs_of(run: Run, table: Value) -> tuple[Segment, ...]:
    holder = as_dict(run, table)
    if isinstance(holder, Collection):
        return holder.segments
    many = json_data.every_item(run, views.plain(holder))
    key = typed(many.item, "string")
    found = run.explore(lambda: _inner(run, holder, present(lookup(run, views.plain(holder), key))))
    return (replace(many, cases=tuple((one.fact, (pair(key, one.ending.value),)) for one in found)),)


def pairs_given(run: Run, other: Value | None, named: Mapping[str, Value]) -> tuple[Segment, ...]:
    """The arguments of `dict` or `update`."""
    return (*(pairs_of(run, other) if other else ()), *(pair(Const(key), value) for key, value in named.items()))


def made_dict(run: Run, pairs: tuple[Segment, ...]) -> Cell:
    table = Collection("dict", pairs)
    if has_known_keys(run, table):
        by_key: dict[object, Collection] = {}
        for item in all_known(pairs):
            first = by_key.get(key := constant_of(run, half(0)(item)), item)
            by_key[key] = pair(half(0)(first), half(1)(item))
        table = Collection("dict", tuple(by_key.values()))
    return run.new_cell(table)


def made_set(run: Run, *sources: Value) -> Cell:
    def fill(add: Callable[[Value], None]) -> None:
        for source in sources:
            iterate(run, source, add)

    return collected(run, "set", fill)


def _kept(run: Run, some: Value, other: Value, *, if_in: bool) -> Value:
    other = other if is_set(run, other) else made_set(run, other)
    return collected(
        run,
        "set",
        lambda add: iterate(run, some, lambda item: add(item) if contains(run, other, item) == if_in else None),
    )


def _on_sets(work: Callable[[Run, Value, Value], Value]) -> Callable[[Run, Value, Value], Value]:
    def method(run: Run, own: Value, other: Value, /) -> Value:
        if not is_set(run, own):
            raise Unseen("it is not a set")
        return work(run, own, other if is_set(run, other) else made_set(run, other))

    return method


def combined(run: Run, sign: str, left: Value, right: Value) -> Value | None:
    """`+`, `|`, `&` or `-` on collections. Return None if neither is one."""
    one, other = as_collection(run, left), as_collection(run, right)
    sides = [
        (own.kind if own else getattr(run.load(side), "types", None)) for own, side in ((one, left), (other, right))
    ]
    is_listed = any(isinstance(types, frozenset) and {"list", "map"} & types for types in sides)
    if not (one or other or is_listed):
        return None
    if sign == "+":
        kind: Kind = "tuple" if one and other and one.kind == other.kind == "tuple" else "list"
        return run.new_cell(Collection(kind, (*_listed(run, left, kind), *_listed(run, right, kind))))
    if all(is_set(run, side) or _is_keys(run, side) for side in (left, right)) and sign in "|&-":
        return made_set(run, left, right) if sign == "|" else _kept(run, left, right, if_in=sign == "&")
    if sign == "|" and not any(isinstance(data := run.load(side), Data) and data.view for side in (left, right)):
        return made_dict(run, (*pairs_of(run, left), *pairs_of(run, right)))
    raise Unseen("a gate cannot combine those")


def _is_keys(run: Run, value: Value) -> bool:
    return isinstance(own := run.load(value), Collection) and own.kind == "keys"


def _listed(run: Run, value: Value, kind: str) -> tuple[Segment, ...]:
    if isinstance(data := run.load(value), Data) and not (data.view or data.disguise):
        type_among(run, data, "list")
        return segments_of(run, json_data.as_list(data))
    if (own := as_collection(run, value)) and own.kind == kind:
        return own.segments
    raise Unseen("only two lists or two tuples can be added")


def _copy(run: Run, value: Value) -> Value:
    """An edit of a copy of the request's data counts as an edit of that, which errs on the safe side."""
    if isinstance(data := run.load(value), Data) and not data.view and data.disguise != "tuple":
        json_data.require_type(run, data, "map", "list")
        return replace(data, disguise="")
    if (own := as_collection(run, value)) and own.kind in ("list", "set", "dict"):
        return run.new_cell(Collection(own.kind, own.segments))
    raise Unseen("a gate cannot copy that")


def deep_copy(run: Run, value: Value, /) -> Value:
    if own := as_collection(run, value):
        if own.kind not in ("list", "dict", "set") or constant_of(run, value) is NOT_CONSTANT:
            raise Unseen("a gate can copy only constants and the request's data")
        if own.kind == "dict":
            return made_dict(
                run, tuple(pair(half(0)(one), deep_copy(run, half(1)(one))) for one in all_known(own.segments))
            )
        return run.new_cell(Collection(own.kind, tuple(deep_copy(run, one) for one in all_known(own.segments))))
    if constant_of(run, value) is NOT_CONSTANT and not (isinstance(value, Data) and not (value.view or value.disguise)):
        raise Unseen("a gate can copy only constants and the request's data")
    return value


METHODS: Mapping[str, Callable[..., Value]] = {
    "get": get,
    "keys": partial(_view_of, 0),
    "values": partial(_view_of, 1),
    "items": partial(_view_of, None),
    "copy": _copy,
    "union": _on_sets(made_set),
    "intersection": _on_sets(partial(_kept, if_in=True)),
    "difference": _on_sets(partial(_kept, if_in=False)),
    "issubset": _on_sets(lambda run, own, other: Const(is_subset(run, own, other))),
    "issuperset": _on_sets(lambda run, own, other: Const(is_subset(run, other, own))),
    "isdisjoint": _on_sets(lambda run, own, other: Const(not any_item(run, own, partial(contains, run, other)))),
}
