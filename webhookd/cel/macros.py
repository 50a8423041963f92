"""Macros: methods that bind variables, such as `list.all(x, x > 0)` and `map.transformList(key, value, key)`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from webhookd.cel.code import METER, Code, Frame, as_bool, as_optional, decide
from webhookd.cel.errors import CelError, no_overload
from webhookd.cel.libraries.lists import sorted_by
from webhookd.cel.meter import Meter
from webhookd.cel.values import MISSING, NOTHING, Optional, look_up, store, type_name

# Loops pay for this many turns at a time, so one that ends early pays little more than it used.
_TURNS_AT_ONCE = 8


class Loop(NamedTuple):
    target: Code
    place: Any  # in the frame: the index of one variable, or the slice of two
    effort: int  # of one turn, going by the size of its body

    def turns(self, frame: Frame) -> Iterable[Any]:
        """Return what to bind in each turn: an item or a key, or else an index or a key together with its value."""
        container = self.target(frame)
        if type(container) is not list and type(container) is not dict:
            raise CelError(f"got '{type_name(container)}', expected iterable type")
        turns: Iterable[Any] = container
        if type(self.place) is slice:
            turns = container.items() if isinstance(container, dict) else enumerate(container)
        if len(container) > _TURNS_AT_ONCE:
            return _paying(iter(turns), frame[METER], self.effort)
        frame[METER].expect_effort(len(container) * self.effort)
        frame[METER].spend(len(container))
        return turns


def _paying(turns: Iterator[Any], meter: Meter, effort: int) -> Iterator[Any]:
    while some := list(islice(turns, _TURNS_AT_ONCE)):
        meter.expect_effort(len(some) * effort)
        meter.spend(len(some))
        yield from some


def _quantifier(loop: Loop, predicate: Code, *, decisive: bool) -> Code:
    """`exists` and `all` absorb errors as `||` and `&&` do."""

    def once_a_turn(frame: Frame) -> Iterator[Code]:
        for turn in loop.turns(frame):
            frame[loop.place] = turn
            yield predicate

    return lambda frame: decide(once_a_turn(frame), decisive, frame)


def _passing(loop: Loop, frame: Frame, keep: Code | None) -> Iterator[Any]:
    """Yield once for each turn that passes the filter, with the loop's variables bound."""
    for turn in loop.turns(frame):
        frame[loop.place] = turn
        if keep is None or as_bool(keep(frame)):
            yield turn


def _exists_one(loop: Loop, predicate: Code) -> Code:
    return lambda frame: len(list(_passing(loop, frame, predicate))) == 1


def _filter(loop: Loop, keep: Code) -> Code:
    return lambda frame: list(_passing(loop, frame, keep))


def _split(bodies: Sequence[Code]) -> tuple[Code | None, Code]:
    """Return the filter, if there is one, and the transformation."""
    return bodies[0] if len(bodies) == 2 else None, bodies[-1]


def _transform_list(loop: Loop, *bodies: Code) -> Code:
    keep, transform = _split(bodies)
    return lambda frame: [transform(frame) for _ in _passing(loop, frame, keep)]


def _transform_map(loop: Loop, *bodies: Code) -> Code:
    keep, transform = _split(bodies)
    return lambda frame: {key: transform(frame) for key, _ in _passing(loop, frame, keep)}


def _transform_map_entry(loop: Loop, *bodies: Code) -> Code:
    keep, transform = _split(bodies)

    def run(frame: Frame) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        for _ in _passing(loop, frame, keep):
            if type(entries := transform(frame)) is not dict:
                raise no_overload()
            frame[METER].spend(len(entries))
            for key, value in entries.items():
                if look_up(merged, key) is not MISSING:
                    raise CelError(f"insert failed: key {key} already exists")
                store(frame[METER], merged, key, value)
        return merged

    return run


def _sort_by(loop: Loop, key: Code) -> Code:
    def run(frame: Frame) -> list[Any]:
        keyed = [(key(frame), item) for item in _passing(loop, frame, None)]
        return sorted_by(frame[METER], [item for _, item in keyed], [found for found, _ in keyed])

    return run


def _map_optional(loop: Loop, transform: Code, *, wrap: Callable[[Any], Any]) -> Code:
    def run(frame: Frame) -> Any:
        if (optional := as_optional(loop.target(frame))) is NOTHING:
            return NOTHING
        frame[loop.place] = optional.value
        return wrap(transform(frame))

    return run


class Macro(NamedTuple):
    variables: int
    build: Callable[..., Code]  # takes the Loop, then the arguments that follow the variables


# By name and number of arguments.
MACROS = {
    **{("all", count + 1): Macro(count, partial(_quantifier, decisive=False)) for count in (1, 2)},
    **{("exists", count + 1): Macro(count, partial(_quantifier, decisive=True)) for count in (1, 2)},
    **{("exists_one", count + 1): Macro(count, _exists_one) for count in (1, 2)},
    ("existsOne", 3): Macro(2, _exists_one),
    ("filter", 2): Macro(1, _filter),
    **{("map", count): Macro(1, _transform_list) for count in (2, 3)},
    **{("transformList", count): Macro(2, _transform_list) for count in (3, 4)},
    **{("transformMap", count): Macro(2, _transform_map) for count in (3, 4)},
    **{("transformMapEntry", count): Macro(2, _transform_map_entry) for count in (3, 4)},
    ("sortBy", 2): Macro(1, _sort_by),
    ("optMap", 2): Macro(1, partial(_map_optional, wrap=Optional)),
    ("optFlatMap", 2): Macro(1, partial(_map_optional, wrap=lambda optional: optional)),
}
