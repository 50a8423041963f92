"""The state of one path through a function, how the path ends, and merging the paths that end alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from webhookd.python_gates.facts import Fact, any_of
from webhookd.python_gates.source import Scope
from webhookd.python_gates.values import NONE, Cell, Collection, Many, Segment, Value, parts_of


class Ending(NamedTuple):
    how: Literal["done", "return", "break", "continue", "raise", "found"]
    value: Value = NONE


@dataclass(frozen=True)
class Frame:
    scope: Scope
    names: Mapping[str, Value]
    parent: int | None = None  # the frame that it is written in
    yields_to: Cell | None = None  # None where a yield goes to webhookd


class State(NamedTuple):
    frames: Mapping[int, Frame] = {}  # the innermost last
    cells: Mapping[int, Value] = {}
    facts: tuple[Fact, ...] = ()
    next_number: int = 0


class Outcome(NamedTuple):
    fact: Fact
    state: State
    ending: Ending


def without_garbage(state: State, start: State, ending: Ending) -> State:
    """Drop the new cells that nothing points to, or they would keep paths apart."""
    if len(state.cells) == len(start.cells):
        return state
    kept = {number: state.cells[number] for number in start.cells}
    waiting: list[Any] = [ending.value, *kept.values()]
    waiting += (value for frame in state.frames.values() for value in (frame.yields_to, *frame.names.values()))
    while waiting:
        for part in parts_of(waiting.pop()):
            if isinstance(part, Cell) and part.number not in kept:
                waiting.append(kept.setdefault(part.number, state.cells[part.number]))
    return state._replace(cells=kept)


def appended(start: State, end: State) -> tuple[dict[int, tuple[Segment, ...]], dict[int, Value]]:
    """Return what was added to the end of each cell, and the cells as they would be without that."""
    added, cells = {}, dict(end.cells)
    for number, before in start.cells.items():
        now = cells[number]
        if now is not before and isinstance(before, Collection) and isinstance(now, Collection):
            count = len(before.segments)
            if now.segments[count:] and replace(now, segments=now.segments[:count]) == before:
                added[number], cells[number] = now.segments[count:], before
    return added, cells


def cases_of(paths: Iterable[tuple[Fact, tuple[Segment, ...]]]) -> tuple[tuple[Fact, tuple[Segment, ...]], ...]:
    by_segments: dict[tuple[Segment, ...], list[Fact]] = {}
    for fact, segments in paths:
        by_segments.setdefault(segments, []).append(fact)
    return tuple((any_of(facts), segments) for segments, facts in by_segments.items())


def extended(cells: Mapping[int, Value], number: int, segments: Iterable[Segment]) -> dict[int, Value]:
    content = cells[number]
    assert isinstance(content, Collection)
    return {**cells, number: replace(content, segments=(*content.segments, *segments))}


def merge(start: State, outcomes: list[Outcome]) -> list[Outcome]:
    """Join the paths that end alike, or that differ only in what they have appended."""
    if len(outcomes) < 2:
        return outcomes
    groups: list[tuple[object, list[tuple[Outcome, dict[int, tuple[Segment, ...]]]]]] = []
    for outcome in outcomes:
        added, cells = appended(start, outcome.state)
        key = outcome.ending, outcome.state.frames, cells
        members = next((members for other, members in groups if other == key), None)
        if members is None:
            groups.append((key, members := []))
        members.append((outcome._replace(state=outcome.state._replace(cells=cells)), added))
    merged, highest = [], max(outcome.state.next_number for outcome in outcomes)
    for _, members in groups:
        _, state, ending = members[0][0]
        for number in sorted({number for _, added in members for number in added}):
            cases = cases_of((outcome.fact, added.get(number, ())) for outcome, added in members)
            state = state._replace(
                cells=extended(state.cells, number, [Many(None, "", cases)] if cases[1:] else cases[0][1])
            )
        merged.append(Outcome(any_of(one.fact for one, _ in members), state._replace(next_number=highest), ending))
    return merged
