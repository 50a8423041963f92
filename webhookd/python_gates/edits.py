"""Assignments and methods that change a value.

A gate skips an edit of the request only if the new value is there already, so the request never changes on a path.
"""

from collections.abc import Callable, Mapping
from functools import partial

from webhookd.kinds.view import Items, View
from webhookd.python_gates import views
from webhookd.python_gates.comparing import contains, equals, is_same
from webhookd.python_gates.constants import NOT_CONSTANT, cel_of, constant_of, is_json
from webhookd.python_gates.containers import as_dict, get, item_of, made_dict, pairs_given, pairs_of
from webhookd.python_gates.facts import Atom, any_of, for_all
from webhookd.python_gates.iterating import (
    any_item,
    as_collection,
    half,
    has_known_keys,
    iterate,
    require_hashable,
    segments_of,
)
from webhookd.python_gates.json_data import as_list, is_present, length_of, lookup, present, type_among
from webhookd.python_gates.loops import for_each
from webhookd.python_gates.sight import Run
from webhookd.python_gates.texts import as_key
from webhookd.python_gates.values import (
    NONE,
    Acts,
    Cell,
    Collection,
    Const,
    Data,
    Many,
    Unknown,
    Unseen,
    Value,
    all_known,
    as_data,
    pair,
)

_CANNOT_TELL = "a gate cannot tell whether that value is there already"


def _editable(run: Run, target: Value) -> Data | None:
    """Return the request's data, or None for a collection of the policy's own."""
    if isinstance(target, Cell):
        return None
    if not isinstance(data := run.load(target), Data) or data.path is None:
        raise Unseen("it changes a constant, or what is part of another value")
    if data.disguise:
        raise Acts  # a tuple or the labels of a request, which raise
    return data


def _kind(run: Run, cell: Value, *kinds: str) -> str:
    """It does not count as reading the cell."""
    assert isinstance(cell, Cell)
    if not isinstance(content := run.state.cells[cell.number], Collection) or content.kind not in kinds:
        raise Unseen(f"it is not a {' or a '.join(kinds)}")
    return content.kind


def require_stored(run: Run, child: Data, value: Value, *, takes_views: bool = False) -> None:
    """`child` is an optional chain. A patch tells True from 1, as CEL does."""
    run.require(is_present(run, child))
    _require_equal(run, present(child), value, takes_views=takes_views)


def _require_equal(run: Run, stored: Data, value: Value, *, takes_views: bool) -> None:
    value = as_key(run, run.load(value))
    if (constant := constant_of(run, value)) is not NOT_CONSTANT and is_json(constant):
        run.require(f"{run.read(stored)} == {cel_of(constant)}")
    elif isinstance(value, Data) and not value.disguise and (takes_views or not value.view):
        if not (stored.chain and stored.chain == value.chain):
            run.require(f"{run.read(stored)} == {run.read(value)}")
    elif (own := as_collection(run, value)) and own.kind in ("list", "dict"):
        type_among(run, stored, "list" if own.kind == "list" else "map")
        (_require_list if own.kind == "list" else _require_dict)(run, stored, own, takes_views)
    else:
        raise Unseen(_CANNOT_TELL)


def _require_dict(run: Run, stored: Data, own: Collection, takes_views: bool) -> None:
    """Either `{**stored, key: value}`, or a dict that has each of its keys once."""
    first = own.segments[0] if own.segments else None
    is_on_top = bool(isinstance(first, Many) and first.source and first.source.chain == stored.chain != "")
    if is_on_top and isinstance(first, Many) and first.source and first.source.default != "{}":
        raise Unseen(_CANNOT_TELL)
    added = all_known(own.segments[is_on_top:], _CANNOT_TELL)
    if not (is_on_top or has_known_keys(run, own)):
        raise Unseen(_CANNOT_TELL)
    if not is_on_top:
        run.require(f"{length_of(run, stored).cel} == {len(added)}")
    for one in added:
        require_stored(run, lookup(run, stored, as_key(run, half(0)(one))), half(1)(one), takes_views=takes_views)


def _require_list(run: Run, stored: Data, own: Collection, takes_views: bool) -> None:
    """Either a filter of the stored list that keeps every item, with nothing added, or a list of known length."""
    if not own.segments or not isinstance(first := own.segments[0], Many):
        items = all_known(own.segments, _CANNOT_TELL)
        run.require(f"{length_of(run, stored).cel} == {len(items)}")
        for position, one in enumerate(items):
            _require_equal(run, as_data(item_of(run, stored, Const(position))), one, takes_views=takes_views)
        return
    spellings = [f"{stored.chain}.orValue({default})" for default in ("[]", "{}", "null")]
    if first.over not in spellings or first.order not in ("list", "unsure"):
        raise Unseen(_CANNOT_TELL)

    def is_the_item(segments: tuple[Value | Many, ...]) -> bool:
        only = segments[0] if len(segments) == 1 else None
        return isinstance(only, Data) and only.cel == first.item and (takes_views or not only.view)

    run.require(for_all(first.over, first.item, any_of(fact for fact, inner in first.cases if is_the_item(inner))))
    _require_none(run, Collection("list", own.segments[1:]))


def _require_none(run: Run, items: Value) -> None:
    if any_item(run, items, lambda _: True):
        raise Acts


def set_item(run: Run, target: Value, key: Value, value: Value) -> None:
    key = as_key(run, run.load(key))
    if data := _editable(run, target):
        if isinstance(key, Const) and type(key.value) is int:
            _require_equal(run, as_data(item_of(run, views.plain(data), key)), value, takes_views=bool(data.view))
        else:
            require_stored(run, lookup(run, views.plain(data), key), value, takes_views=bool(data.view))
        return
    _kind(run, target, "dict")
    require_hashable(run, key)
    assert isinstance(target, Cell)
    if constant_of(run, key) is NOT_CONSTANT:
        run.append(target, [pair(key, value)])
    else:
        run.store(target, run.load(made_dict(run, (*pairs_of(run, target), pair(key, value)))))


def set_whole(run: Run, target: Value, value: Value) -> None:
    """`target[:] = value`"""
    if not (data := _editable(run, target)) or not data.chain:
        raise Unseen("it assigns to a slice")
    replacement = Collection("list", segments_of(run, value))
    require_stored(run, views.plain(data), replacement, takes_views=bool(data.view))


def set_attribute(run: Run, target: Value, name: str, value: Value) -> None:
    """None removes a field of a view."""
    if not isinstance(view := run.load(target), Data) or views.class_of(view) is not View:
        raise Unseen("it sets an attribute of something other than a view")
    child, _ = views.field_of(run, view, name)
    if is_same(run, value, NONE):
        run.require(Atom(is_present(run, child), False))
    else:
        require_stored(run, child, value, takes_views=True)


def _setdefault(run: Run, target: Value, key: Value, default: Value = NONE, /) -> Value:
    if not _editable(run, target):
        if not contains(run, as_dict(run, target), key):
            set_item(run, target, key, default)
        return get(run, target, key)
    holder = as_data(as_dict(run, target))
    run.require(is_present(run, lookup(run, views.plain(holder), as_key(run, run.load(key)))))
    return item_of(run, holder, key)


def _pop(run: Run, target: Value, key: Value, default: Value | None = None, /) -> Value:
    if not _editable(run, target) or not isinstance(holder := as_dict(run, target), Data):
        raise Unseen("it takes an item out of a collection")
    run.require(Atom(is_present(run, lookup(run, views.plain(holder), as_key(run, run.load(key)))), False))
    return default or run.fail(KeyError)


def _append(run: Run, target: Value, item: Value, /) -> Value:
    if _editable(run, target):
        raise Acts
    _kind(run, target, "list")
    assert isinstance(target, Cell)
    run.append(target, [item])
    return NONE


def _add(run: Run, target: Value, item: Value, /) -> Value:
    if not isinstance(target, Cell):
        raise Unseen("it changes a constant")
    _kind(run, target, "set")
    require_hashable(run, item)
    run.append(target, [item])
    return NONE


def extend(run: Run, target: Value, items: Value, /) -> Value:
    if data := _editable(run, target):
        type_among(run, data, "list")
        _require_none(run, items)
    else:
        _kind(run, target, "list")
        assert isinstance(target, Cell)
        run.append(target, segments_of(run, items))
    return NONE


def update(run: Run, target: Value, other: Value | None = None, /, **named: Value) -> Value:
    if not _editable(run, target) and _kind(run, target, "set", "dict") == "set" and other and not named:
        iterate(run, other, partial(_add, run, target))
        return NONE
    if not isinstance(target, Cell):
        as_dict(run, target)
    for_each(run, pairs_given(run, other, named), lambda item: set_item(run, target, half(0)(item), half(1)(item)))
    return NONE


def _upsert(run: Run, target: Value, item: Value, /) -> Value:
    """It is quiet if each item of that name is equal to the new one, and there is such an item."""
    data = _editable(run, target)
    if not data or views.class_of(data) is not Items:
        raise Unseen("only the view of a list has upsert")
    name = item_of(run, item, Const("name"))

    def has_that_name(stored: Value) -> bool:
        assert isinstance(stored, Data)
        if is_named := equals(run, get(run, stored, Const("name")), name):
            _require_equal(run, stored, item, takes_views=True)
        return is_named

    if not any_item(run, as_list(views.plain(data)), has_that_name):
        raise Acts
    return Unknown("it is the view that upsert returned")


def _always_edits(run: Run, target: Value, *_: Value) -> Value:
    if _editable(run, target):
        raise Acts
    raise Unseen("it rearranges a collection")


METHODS: Mapping[str, Callable[..., Value]] = {
    "setdefault": _setdefault,
    "pop": _pop,
    "append": _append,
    "add": _add,
    "extend": extend,
    "update": update,
    "upsert": _upsert,
    **dict.fromkeys(["insert", "remove", "clear"], _always_edits),
}
