"""Lists, and lists taken as sets."""

from collections.abc import Iterator
from typing import Any

from webhookd.cel.errors import CelError, no_overload
from webhookd.cel.libraries.operators import ORDERED, compare, is_in_list
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import FUNCTIONS, function, method
from webhookd.cel.values import NUMBERS, Duration, equal


@method("indexOf")
def index_of(meter: Meter, items: list[Any], wanted: object) -> int:
    meter.spend_on_items(len(items))
    return next((index for index, item in enumerate(items) if equal(meter, item, wanted)), -1)


@method("lastIndexOf")
def last_index_of(meter: Meter, items: list[Any], wanted: object) -> int:
    from_end = index_of(meter, items[::-1], wanted)
    return -1 if from_end < 0 else len(items) - 1 - from_end


def _order(meter: Meter, left: Any, right: Any) -> int:
    """Kubernetes takes two values that cannot be compared with each other for equal."""
    if type(left) not in ORDERED or type(right) not in ORDERED:
        raise no_overload()
    meter.spend(1)
    try:
        return compare(meter, left, right)
    except CelError:
        return 0


@method("isSorted")
def is_sorted(meter: Meter, items: list[Any]) -> bool:
    return all(_order(meter, items[max(index - 1, 0)], item) <= 0 for index, item in enumerate(items))


def _extreme(meter: Meter, items: list[Any], name: str, replaced_if: int) -> Any:
    if not items:
        raise CelError(f"{name} called on empty list")
    best = items[0]
    for item in items:
        if _order(meter, best, item) == replaced_if:
            best = item
    return best


@method("min")
def smallest(meter: Meter, items: list[Any]) -> Any:
    return _extreme(meter, items, "min", 1)


@method("max")
def largest(meter: Meter, items: list[Any]) -> Any:
    return _extreme(meter, items, "max", -1)


@method("sum")
def total(meter: Meter, items: list[Any]) -> Any:
    meter.spend(len(items))
    kinds = set(map(type, items)) or {int}
    if len(kinds) > 1 or not kinds <= NUMBERS | {Duration}:
        raise no_overload()
    kind = kinds.pop()
    add, result = FUNCTIONS["+"].by_types[kind, kind], kind(0)
    for item in items:
        result = add(meter, result, item)
    return result


@method("slice")
def slice_of(items: list[Any], start: int, end: int) -> list[Any]:
    if not 0 <= start <= end <= len(items):
        raise CelError(f"cannot slice({start}, {end}) a list of length {len(items)}")
    return items[start:end]


@method("reverse")
def reverse(items: list[Any]) -> list[Any]:
    return items[::-1]


@method("flatten")
def flatten(meter: Meter, items: list[Any], depth: int = 1) -> list[Any]:
    def flattened(inner: list[Any], levels: int) -> Iterator[Any]:
        meter.spend(1 + len(inner) // 2)
        for item in inner:
            if levels and type(item) is list:
                yield from flattened(item, levels - 1)
            else:
                yield item

    if depth < 0:
        raise CelError("level must be non-negative")
    return list(flattened(items, depth))


@method("distinct")
def distinct(meter: Meter, items: list[Any]) -> list[Any]:
    kept: list[Any] = []
    for item in items:
        if not is_in_list(meter, item, kept):
            kept.append(item)
    return kept


@method("sort")
def sort(meter: Meter, items: list[Any]) -> list[Any]:
    return sorted_by(meter, items, items)


def sorted_by(meter: Meter, items: list[Any], keys: list[Any]) -> list[Any]:
    kinds = set(map(type, keys))
    if len(kinds) > 1 or not kinds <= ORDERED:
        raise CelError("list elements must be comparable, and of one type")
    meter.spend(len(keys) * len(keys).bit_length() // 4)
    meter.spend_on_text(sum(map(len, keys)) if kinds & {str, bytes} else 0)
    return [items[index] for index in sorted(range(len(items)), key=keys.__getitem__)]


@function("lists.range")
def numbers_below(meter: Meter, count: int) -> list[int]:
    meter.spend(max(count, 0))
    return list(range(count))


@function("sets.contains")
def contains_all(meter: Meter, items: list[Any], wanted: list[Any]) -> bool:
    return all(is_in_list(meter, item, items) for item in wanted)


@function("sets.equivalent")
def equivalent(meter: Meter, left: list[Any], right: list[Any]) -> bool:
    return contains_all(meter, left, right) and contains_all(meter, right, left)


@function("sets.intersects")
def intersects(meter: Meter, left: list[Any], right: list[Any]) -> bool:
    return any(is_in_list(meter, item, right) for item in left)
