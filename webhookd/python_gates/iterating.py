"""Going over any value that Python can loop over, and making collections from that."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from webhookd.python_gates import views
from webhookd.python_gates.constants import NOT_CONSTANT, SETS, constant_of, in_order
from webhookd.python_gates.json_data import NULL, every_item, item_of, require_type
from webhookd.python_gates.loops import Body, for_each, unordered
from webhookd.python_gates.outcomes import Ending
from webhookd.python_gates.paths import Exit
from webhookd.python_gates.sight import Run
from webhookd.python_gates.values import (
    Acts,
    Cell,
    Collection,
    Const,
    Data,
    Kind,
    Many,
    Opaque,
    Quantity,
    Segment,
    Slot,
    Text,
    Unknown,
    Unseen,
    Value,
    all_known,
    pair,
)

_MAX_CONSTANT_ITEMS = 200
_OF_A_NAMED_TUPLE = {"__new__", "__repr__", "__getnewargs__", "__replace__", "__annotate_func__"}


def as_collection(run: Run, value: Value) -> Collection | None:
    """Return None unless it is a collection of the policy's own."""
    value = run.load(value)
    if not isinstance(value, Const):
        return value if isinstance(value, Collection) else None
    items: Any = value.value
    if not (type(items) in (list, dict, *SETS) or _acts_as_a_tuple(type(items))):
        return None
    if len(items) > _MAX_CONSTANT_ITEMS:
        raise Unseen(f"the constant has more than {_MAX_CONSTANT_ITEMS} items")
    if type(items) is dict:
        return Collection("dict", tuple(pair(Const(key), Const(item)) for key, item in items.items()))
    kind: Kind = "set" if type(items) in SETS else "list" if type(items) is list else "tuple"
    return Collection(kind, tuple(map(Const, in_order(items) if kind == "set" else items)))


def _acts_as_a_tuple(own: type) -> bool:
    """A named tuple does, unless its author has given it an operator."""
    added = (item for base in own.__mro__ if base not in (tuple, object) for item in vars(base).items())
    return issubclass(own, tuple) and not any(
        name.startswith("__") and callable(member) and name not in _OF_A_NAMED_TUPLE for name, member in added
    )


def map_items(segments: Iterable[Segment], change: Callable[[Value], Value]) -> tuple[Segment, ...]:
    """For a change that needs no guard."""
    return tuple(
        replace(one, cases=tuple((fact, map_items(inner, change)) for fact, inner in one.cases), source=None)
        if isinstance(one, Many)
        else change(one)
        for one in segments
    )


def half(position: int) -> Callable[[Value], Value]:
    def take(item: Value) -> Value:
        assert isinstance(item, Collection)
        return all_known(item.segments)[position]

    return take


def has_known_keys(run: Run, table: Collection) -> bool:
    """Otherwise a key may be there twice, and only its last value would count."""
    return all(
        not isinstance(one, Many) and constant_of(run, half(0)(one)) is not NOT_CONSTANT for one in table.segments
    )


def segments_of(run: Run, value: Value) -> tuple[Segment, ...]:
    """Return what a loop over it would get. An iterator is then used up."""
    if own := as_collection(run, value):
        if own.kind == "iterator":
            if not isinstance(value, Cell):
                raise Unseen("an iterator is used a second time")
            run.use_up(value)
        if own.kind == "dict":
            keys = map_items(own.segments, half(0))
            return keys if has_known_keys(run, own) else unordered(keys, "set")
        return unordered(own.segments, "set") if own.kind == "set" else own.segments
    if isinstance(data := run.load(value), Data):
        return (views.items_of(run, data) if data.view else every_item(run, data),)
    raise Unseen("a gate cannot loop over that")


def iterate(run: Run, value: Value, body: Body) -> None:
    content, outer = run.load(value), run.held
    lazily_read = content.depends_on if isinstance(content, Collection) else frozenset()
    segments = segments_of(run, value)
    run.held = outer | lazily_read | ({value.number} if isinstance(value, Cell) else set())
    try:
        for_each(run, segments, body)
    finally:
        run.held = outer


def any_item(run: Run, value: Value, test: Callable[[Value], bool]) -> bool:
    def body(item: Value) -> None:
        if test(item):
            raise Exit(Ending("found"))

    return run.merged(lambda: Const(_found_by(run, value, body) is not None)) == Const(True)


def first_of(run: Run, items: Value) -> Value | None:
    def stop_at(item: Value) -> None:
        raise Exit(Ending("found", item))

    return _found_by(run, items, stop_at)


def _found_by(run: Run, items: Value, body: Body) -> Value | None:
    """Return None if `body` lets the loop run to its end."""
    try:
        iterate(run, items, body)
    except Exit as leaving:
        if leaving.ending.how != "found":
            raise
        return leaving.ending.value
    return None


def require_hashable(run: Run, value: Value) -> None:
    value = run.load(value)
    if isinstance(value, Data) and not value.view:
        require_type(run, value, "string", NULL, "int", "bool")
    elif isinstance(value, Collection) and value.kind == "tuple":
        for_each(run, value.segments, lambda item: require_hashable(run, item))
    elif not isinstance(value, Text | Quantity):
        try:
            hash(constant := constant_of(run, value))
        except TypeError:
            raise Acts from None  # not every `in` raises then, so no handler is followed
        if constant is NOT_CONSTANT:
            raise Unseen("it is not known whether that can be in a set")


def collected(run: Run, kind: Kind, fill: Callable[[Callable[[Value], None]], None]) -> Cell:
    """`fill` is given a function that adds one item."""
    cell = run.new_cell(Collection(kind, ()))

    def add(item: Value) -> None:
        if kind in ("set", "dict"):
            require_hashable(run, half(0)(item) if kind == "dict" else item)
        run.append(cell, [item])

    fill(add)
    return cell


def lazily(run: Run, kind: Kind, fill: Callable[[Cell], object]) -> Cell:
    """Work out at once what Python would work out when it is asked for. So what it reads must not change later."""
    before, first_read = run.state, len(run.reads)
    cell = run.new_cell(Collection(kind, ()))
    was_catching, run.is_catching = run.is_catching, False  # Python might raise elsewhere, or never get that far
    try:
        fill(cell)
    except Exit:
        raise Acts from None
    finally:
        run.is_catching = was_catching
    is_same = all(
        now == content
        or isinstance(now, Unknown)
        or (isinstance(now, Collection) and replace(now, is_frozen=False) == content)
        for number, content in before.cells.items()
        for now in [run.state.cells[number]]
    )
    if not is_same or run.state.frames != before.frames:
        raise Unseen("a generator changes something")
    slots: set[Slot] = {slot for slot, _ in run.reads[first_read:]}
    slots |= {slot for one in before.cells.values() if isinstance(one, Collection) for slot in one.depends_on}
    outer = frozenset(
        slot for slot in slots if (slot in before.cells if isinstance(slot, int) else slot[0] in before.frames)
    )
    content = run.state.cells[cell.number]
    if not isinstance(content, Collection):
        raise Unseen("a generator stops in the middle of a loop")
    run.store(cell, replace(content, depends_on=outer))
    return cell


def unpack_around(run: Run, value: Value, before: int, after: int) -> list[Value]:
    """`a, *rest, b = value`. Little can be done with the rest."""
    if not isinstance(data := run.load(value), Data) or data.view:
        raise Unseen("only a list of the request can be unpacked with a star")
    require_type(run, data, "list")
    run.check(f"size({run.read(data)}) >= {before + after}", ValueError)
    items: list[Value] = [item_of(run, data, Const(position)) for position in (*range(before), *range(-after, 0))]
    return [*items[:before], Opaque(), *items[before:]]


def unpack(run: Run, value: Value, count: int) -> list[Value]:
    """`a, b = value`"""
    from_data = run.load(value)
    if isinstance(from_data, Data) and not from_data.view:
        require_type(run, from_data, "list")
        run.check(f"size({run.read(from_data)}) == {count}", ValueError)
        return [item_of(run, from_data, Const(position)) for position in range(count)]
    items = all_known(segments_of(run, value))
    return items if len(items) == count else run.fail(ValueError)
