"""Going over a collection whose length is not known.

The body is read once, for an item that stands for all. That gives `all`, and an early exit adds `exists`. If one turn
depends on an earlier one, the loop is written out for a few items instead.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, Literal, NamedTuple

from webhookd.python_gates.facts import TRUE, Atom, Fact, all_of, any_of, for_all, for_some, text_of
from webhookd.python_gates.outcomes import Ending, Outcome, State, appended, cases_of, extended
from webhookd.python_gates.sight import Run
from webhookd.python_gates.values import (
    Cell,
    Collection,
    Const,
    Many,
    Segment,
    Slot,
    Text,
    Unknown,
    Unseen,
    Value,
    mentions,
    rewritten,
)

Body = Callable[[Value], object]
WRITTEN_OUT = 3
_MAX_FLAGS = 3
_DONE = Ending("done")
_OF_ONE_TURN = Unknown("it was set in one turn of a loop")


class _DependsOnOrder(Exception):
    pass


class _Effect(NamedTuple):
    ending: Ending
    flags: tuple[tuple[tuple[int, str], Value], ...]  # the names that it sets, which had a constant before


class _Turn(NamedTuple):
    fact: Fact
    effect: _Effect
    added: Mapping[int, tuple[Segment, ...]]


class _Stretch(NamedTuple):
    """The turns that are read as one."""

    many: Many
    turns: list[_Turn]

    def fact(self, quantify: Callable[[str | None, str, Fact], Fact], effects: Sequence[_Effect]) -> Fact:
        return quantify(self.many.over, self.many.item, any_of(one.fact for one in self.turns if one.effect in effects))


def unordered(segments: Sequence[Segment], order: Literal["any", "set"]) -> tuple[Segment, ...]:
    is_one = len(segments) < 2 and not any(isinstance(segment, Many) for segment in segments)
    return tuple(segments) if is_one else (Many(None, "", ((TRUE, tuple(map(_shuffled, segments))),), order),)


def _shuffled(segment: Segment) -> Segment:
    """No order is left among the items inside it either."""
    if not isinstance(segment, Many):
        return segment
    is_wrapper = segment.over is None and segment.order != "list"
    cases = tuple(
        (fact, unordered(inner, "any") if inner[1:] and not is_wrapper else tuple(map(_shuffled, inner)))
        for fact, inner in segment.cases
    )
    return replace(segment, cases=cases, order="any" if segment.over and segment.order != "set" else segment.order)


def for_each(run: Run, segments: Sequence[Segment], body: Body) -> None:
    for segment in segments:
        run.count_step()
        if not isinstance(segment, Many):
            run.merged(partial(_turn_on, body, segment))
        elif segment.over is None and segment.order == "list":
            run.merged(partial(_one_turn, run, segment, body))
        else:
            run.branch(partial(_outcomes, run, segment, body))


def _turn_on(body: Body, item: Value) -> None:
    body(item)


def _one_turn(run: Run, many: Many, body: Body) -> None:
    segments = many.cases[run.choose([fact for fact, _ in many.cases])][1]
    for_each(run, unordered(segments, "set") if many.order == "set" else segments, body)


def _outcomes(run: Run, many: Many, body: Body) -> list[Outcome]:
    if many.item in run.items:
        renamed = many.item[:-1] + f"n{len(run.items)}" + many.item[-1]
        many = _with_item(many, renamed)
    noted = len(run.unseen)
    try:
        return list(_summary(run, many, body))
    except _DependsOnOrder:
        del run.unseen[noted:]
        if many.order not in ("list", "unsure"):
            raise Unseen("one turn depends on another, and their order is not known") from None
        return run.explore(partial(_write_out, run, many, body))


def _with_item(many: Many, text: str) -> Many:
    return rewritten(many, lambda part: part.replace(many.item, text) if type(part) is str else part)


def _write_out(run: Run, many: Many, body: Body) -> None:
    """If it is a map after all, the prover's guard on the position fails."""
    for position in range(WRITTEN_OUT + 1):
        if not run.decide(f"size({many.over}) > {position}"):
            return
        if position < WRITTEN_OUT:
            one = _with_item(many, f"{many.over}[{position}]")
            run.merged(partial(_one_turn, run, replace(one, order="list"), body))
    raise Unseen(f"one turn depends on another, so the gate takes at most {WRITTEN_OUT} items")


def _summary(run: Run, many: Many, body: Body) -> Iterator[Outcome]:
    start, first_read, first_store, outer_items = run.state, len(run.reads), len(run.stores), run.items
    # Items of no known order are each read from the same start, like those of a list.
    is_listed = many.over is None and many.cases[0][0] == TRUE
    parts = [Many(None, "", ((TRUE, (one,)),)) for one in many.cases[0][1]] if is_listed else [many]
    run.items |= {many.item} - {""}
    try:
        found = [run.explore(partial(_one_turn, run, part, body)) for part in parts]
    finally:
        run.items = outer_items
    outcomes = [outcome for some in found for outcome in some]
    changed = {slot for outcome in outcomes if outcome.ending == _DONE for slot in _changes(start, outcome.state)}
    if any(slot in changed and value is _content(start, slot) for slot, value in run.reads[first_read:]):
        raise _DependsOnOrder
    # A turn that puts the first value back looks like one that does nothing, but it undoes an earlier turn.
    if any(slot in changed and value == _content(start, slot) for slot, value in run.stores[first_store:]):
        raise _DependsOnOrder
    stretches = [
        _Stretch(part, [_turn(start, outcome, many.item) for outcome in some])
        for part, some in zip(parts, found, strict=True)
    ]
    after = start._replace(next_number=max([start.next_number, *(one.state.next_number for one in outcomes)]))
    for slot in sorted({slot for one in outcomes for slot in _changes(start, one.state) if isinstance(slot, tuple)}):
        if not isinstance(_content(start, slot), Const):
            after = _with_name(after, slot, _OF_ONE_TURN)
    effects = list(dict.fromkeys(turn.effect for stretch in stretches for turn in stretch.turns))
    plain, exits = _Effect(_DONE, ()), [effect for effect in effects if effect.ending != _DONE]
    flags = [effect for effect in effects if effect.ending == _DONE and effect.flags]
    for chosen in [*_agreeing_subsets(flags), *((effect,) for effect in exits)]:
        allowed = [plain, *chosen]
        happens = (any_of(stretch.fact(for_some, [effect]) for stretch in stretches) for effect in chosen)
        fact = all_of([*happens, *(stretch.fact(for_all, allowed) for stretch in stretches)])
        ending, state = chosen[0].ending if chosen else _DONE, after
        if many.item and mentions(ending.value, many.item):
            ending = ending._replace(value=_of_the_first(stretches[0], chosen[0]))
            fact = all_of([fact, Atom(f"type({many.over}) == list")]) if many.order == "unsure" else fact
        for slot, value in (flag for effect in chosen for flag in effect.flags):
            state = _with_name(state, slot, value)
        yield Outcome(fact, _with_appended(state, many, stretches, allowed, is_whole=ending == _DONE), ending)


def _of_the_first(stretch: _Stretch, effect: _Effect) -> Value:
    """Return what the loop is left with, as a value of the first item that leaves it so."""
    many = stretch.many
    if many.order not in ("list", "unsure"):
        raise _DependsOnOrder
    test = text_of(any_of(turn.fact for turn in stretch.turns if turn.effect == effect))
    first = f"{many.over}.filter({many.item}, {test})[0]".replace(many.item, f"{many.item[:-1]}f{many.item[-1]}")
    return rewritten(effect.ending.value, lambda part: part.replace(many.item, first) if type(part) is str else part)


def _agreeing_subsets(flags: list[_Effect]) -> Iterator[tuple[_Effect, ...]]:
    """Where two turns set one name to different values, the order would matter, so that goes to a replica."""
    for size in range(min(len(flags), _MAX_FLAGS) + 1):
        for chosen in combinations(flags[: 2 * _MAX_FLAGS], size):
            settings = {flag for effect in chosen for flag in effect.flags}
            if len(settings) == len(dict(settings)):
                yield chosen


def _content(state: State, slot: Slot) -> Value | None:
    if isinstance(slot, int):
        return state.cells.get(slot)
    return state.frames[slot[0]].names.get(slot[1]) if slot[0] in state.frames else None


def _changes(start: State, end: State) -> Iterator[Slot]:
    yield from (number for number, content in start.cells.items() if end.cells[number] != content)
    for number, frame in start.frames.items():
        yield from (
            (number, name) for name, value in end.frames[number].names.items() if frame.names.get(name) != value
        )


def _with_name(state: State, slot: tuple[int, str], value: Value) -> State:
    frame = state.frames[slot[0]]
    return state._replace(frames={**state.frames, slot[0]: replace(frame, names={**frame.names, slot[1]: value})})


def _turn(start: State, outcome: Outcome, item: str) -> _Turn:
    def lasting(part: Any) -> Any:
        """A cell that was made in this turn stands for a different one in each."""
        if isinstance(part, Cell) and part.number not in start.cells:
            content = outcome.state.cells[part.number]
            is_lazy = isinstance(content, Collection) and content.kind in ("iterator", "keys", "view")
            return _OF_ONE_TURN if is_lazy else content
        return part

    def for_any_item(value: Value) -> Value:
        def without_item(part: Any) -> Any:
            return replace(part, parts=None) if isinstance(part, Text) and mentions(part, item) else lasting(part)

        return rewritten(value, without_item if item else lasting)

    added, cells = appended(start, outcome.state)
    # A cell that was only frozen, as by being a default, still counts as changed.
    if any(cells[number] != content for number, content in start.cells.items()):
        raise _DependsOnOrder
    ending = outcome.ending._replace(value=for_any_item(outcome.ending.value))
    flags = []
    for slot in _changes(start, outcome.state):
        if isinstance(slot, tuple) and isinstance(_content(start, slot), Const):
            value = for_any_item(outcome.state.frames[slot[0]].names[slot[1]])
            if item and mentions(value, item) and ending != _DONE:
                raise _DependsOnOrder
            flags.append((slot, _OF_ONE_TURN if item and mentions(value, item) else value))
    return _Turn(
        outcome.fact, _Effect(ending, tuple(flags)), {key: rewritten(one, lasting) for key, one in added.items()}
    )


def _with_appended(
    state: State, many: Many, stretches: Iterable[_Stretch], allowed: Sequence[_Effect], *, is_whole: bool
) -> State:
    by_stretch = [(one.many, [turn for turn in one.turns if turn.effect in allowed]) for one in stretches]
    cells = dict(state.cells)
    for number in sorted({number for _, turns in by_stretch for turn in turns for number in turn.added}):
        if not is_whole:
            cells[number] = Unknown("a loop that added to it has ended early")
            continue
        segments: list[Segment] = [
            Many(part.over, part.item, cases_of((turn.fact, turn.added.get(number, ())) for turn in turns), part.order)
            for part, turns in by_stretch
        ]
        is_listed = many.over is None and many.cases[0][0] == TRUE
        cells = extended(
            cells, number, [Many(None, "", ((TRUE, tuple(segments)),), many.order)] if is_listed else segments
        )
    return state._replace(cells=cells)
