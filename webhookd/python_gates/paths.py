"""Following every path through some code.

The code that models Python is written as if there were one path: it asks `decide`, and gets an answer. `explore` runs
it again until each answer has been given. Paths that end alike are then merged, so that their number stays small.
"""

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, NoReturn

from webhookd.python_gates.facts import FALSE, Atom, Fact, all_of, conjuncts
from webhookd.python_gates.outcomes import Ending, Outcome, State, merge, without_garbage
from webhookd.python_gates.values import (
    MAX_PARTS,
    NONE,
    TOO_LARGE,
    Acts,
    Cell,
    Collection,
    Const,
    Segment,
    Slot,
    Unknown,
    Unseen,
    Value,
    parts_of,
)

# Counted and not timed, so that every replica stops at the same place.
_MAX_STEPS = 60_000
_MAX_OUTCOMES = 48


class TooLong(Exception):
    pass


class Exit(Exception):
    """It carries a `return`, a `break`, an exception of the policy's or the like to whatever handles that."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class Place(NamedTuple):
    file: str
    node: ast.AST


@dataclass
class _Choice:
    options: Sequence[Outcome]
    taken: int = 0


class Paths:
    def __init__(self) -> None:
        self.state = State()
        self.place: Place | None = None
        self.unseen: list[tuple[Place | None, str]] = []
        self.reads: list[tuple[Slot, Value]] = []
        self.stores: list[tuple[Slot, Value]] = []
        self.held: frozenset[Slot] = frozenset()  # a loop is going over these, or over what reads them lazily
        self.is_catching = False
        self._trail: list[_Choice] = []
        self._position = self._steps = 0

    def count_step(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise TooLong

    def require(self, fact: Fact | str) -> None:
        """Where it does not hold, the write goes to a replica."""
        for part in conjuncts(Atom(fact) if isinstance(fact, str) else fact):
            if self._contradicts(part):
                raise Acts
            if part not in self.state.facts:
                self.state = self.state._replace(facts=(*self.state.facts, part))

    def decide(self, test: str) -> bool:
        """Require first whatever it takes for the test to mean in CEL what it means in Python."""
        return self.choose([Atom(test), Atom(test, False)]) == 0

    def choose(self, facts: Sequence[Fact]) -> int:
        """Return the position of the one that holds. They exclude one another, and may leave a gap."""
        for position, fact in enumerate(facts):
            if all(part in self.state.facts for part in conjuncts(fact)):
                return position
        endings = (Ending("done", Const(position)) for position in range(len(facts)))
        chosen = self.branch(lambda: [Outcome(fact, self.state, next(endings)) for fact in facts])
        assert isinstance(chosen, Const)
        return int(chosen.value)

    def check(self, test: str, error: type[Exception]) -> None:
        """Python raises `error` exactly where the test is false."""
        if not self.is_catching:
            self.require(test)
        elif not self.decide(test):
            self.fail(error)

    def fail(self, error: type[BaseException]) -> NoReturn:
        raise Exit(Ending("raise", Const(error))) if self.is_catching else Acts

    def branch(self, find: Callable[[], Sequence[Outcome]]) -> Value:
        """Go on as one of the outcomes. They are found only the first time that this point is reached."""
        if self._position == len(self._trail):
            options = [one for one in find() if not any(map(self._contradicts, conjuncts(one.fact)))]
            if len(options) > _MAX_OUTCOMES:
                raise Unseen("too many cases meet here")
            if not options:
                raise Acts
            self._trail.append(_Choice(options))
        choice = self._trail[self._position]
        self._position += 1
        fact, state, ending = choice.options[choice.taken]
        self.state = state._replace(facts=self.state.facts)
        self.require(fact)
        if ending.how != "done":
            raise Exit(ending)
        return ending.value

    def explore(self, work: Callable[[], Value | None]) -> list[Outcome]:
        """Return the paths on which the policy has not acted."""
        start, outcomes, trail = self.state, [], list[_Choice]()
        outer = self._trail, self._position, self.place
        while True:
            self.count_step()
            self.state, self._trail, self._position, self.place = start, trail, 0, outer[2]
            if ending := self._follow(work):
                fact = all_of(self.state.facts[len(start.facts) :])
                self.count_step(sum(1 for _ in parts_of(fact)) // 50)
                outcomes.append(Outcome(fact, without_garbage(self.state, start, ending), ending))
            while trail and trail[-1].taken + 1 == len(trail[-1].options):
                trail.pop()
            if not trail:
                self.state, (self._trail, self._position, self.place) = start, outer
                return [outcome for outcome in outcomes if outcome.fact != FALSE]
            trail[-1].taken += 1

    def merged(self, work: Callable[[], Value | None]) -> Value:
        return self.branch(lambda: merge(self.state, self.explore(work)))

    def _follow(self, work: Callable[[], Value | None]) -> Ending | None:
        try:
            return Ending("done", work() or NONE)
        except Exit as leaving:
            return leaving.ending
        except Unseen as why:
            self.unseen.append((self.place, str(why)))
        except Acts:
            pass
        return None

    def _contradicts(self, fact: Fact) -> bool:
        return fact == FALSE or (isinstance(fact, Atom) and fact.opposite in self.state.facts)

    def take_number(self) -> int:
        self.state = self.state._replace(next_number=self.state.next_number + 1)
        return self.state.next_number

    def new_cell(self, content: Value) -> Cell:
        self._put(number := self.take_number(), content)
        return Cell(number)

    def load(self, value: Value) -> Value:
        """Return what a cell holds now, or any other value as it is."""
        if isinstance(value, Cell):
            self.reads.append((value.number, self.state.cells[value.number]))
            value = self.state.cells[value.number]
        if isinstance(value, Unknown):
            raise Unseen(value.why)
        return value

    def store(self, cell: Cell, content: Value) -> None:
        before = self.state.cells[cell.number]
        if isinstance(before, Collection) and before.is_frozen:
            raise Unseen("it changes a collection that is in use")
        self._refuse_if_in_use(cell.number)
        self._put(cell.number, content)

    def freeze(self, cell: Cell) -> None:
        if isinstance(content := self.state.cells[cell.number], Collection):
            self._put(cell.number, replace(content, is_frozen=True))

    def use_up(self, cell: Cell) -> None:
        self._put(cell.number, Unknown("an iterator is used a second time"))

    def append(self, cell: Cell, segments: Iterable[Segment]) -> None:
        """It does not count as reading the cell, so that a loop may do it in each turn."""
        if not isinstance(content := self.state.cells[cell.number], Collection):
            raise Unseen("what the collection holds is not known")
        self.store(cell, replace(content, segments=(*content.segments, *segments)))

    def bind(self, frame: int, name: str, value: Value) -> None:
        self._refuse_if_in_use((frame, name))
        if any(True for _ in islice(parts_of(value), MAX_PARTS, None)):
            raise Unseen(TOO_LARGE)
        self.stores.append(((frame, name), value))
        self.set_names(frame, {**self.state.frames[frame].names, name: value})

    def set_names(self, frame: int, names: Mapping[str, Value]) -> None:
        self.state = self.state._replace(
            frames={**self.state.frames, frame: replace(self.state.frames[frame], names=names)}
        )

    def _put(self, number: int, content: Value) -> None:
        self.state = self.state._replace(cells={**self.state.cells, number: content})

    def _refuse_if_in_use(self, slot: Slot) -> None:
        lazy = (content for content in self.state.cells.values() if isinstance(content, Collection))
        if slot in self.held or any(slot in content.depends_on for content in lazy):
            raise Unseen("it changes what a loop or a generator has yet to read")
