"""Looking up and binding names, in the frames of the functions being read and in their modules."""

import ast
import builtins
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

from webhookd.python_gates.changing import Changes
from webhookd.python_gates.outcomes import Frame
from webhookd.python_gates.paths import Place
from webhookd.python_gates.sight import Run
from webhookd.python_gates.source import Scope, is_library
from webhookd.python_gates.values import Cell, Const, Unseen, Value

_MAX_DEPTH = 16


class Names:
    def __init__(self, run: Run, changes: dict[int, Changes]) -> None:
        """`changes` is by the id of a module's namespace. It is filled as needed, and may be shared."""
        self.run = run
        self._changes = changes
        self._vouched: set[tuple[int, str, int]] = set()

    @property
    def frame_number(self) -> int:
        return max(self.run.state.frames)

    @property
    def frame(self) -> Frame:
        return self.run.state.frames[self.frame_number]

    def move_to(self, node: ast.AST) -> None:
        """A stop from here on names this place."""
        self.run.place = Place(self.frame.scope.function.__code__.co_filename, node)

    @contextmanager
    def inside(
        self, scope: Scope, names: Mapping[str, Value], parent: int | None, yields_to: Cell | None = None
    ) -> Iterator[None]:
        run, number = self.run, self.run.take_number()
        if len(run.state.frames) >= _MAX_DEPTH:
            raise Unseen("the calls are nested too deeply")
        run.state = run.state._replace(frames={**run.state.frames, number: Frame(scope, names, parent, yields_to)})
        try:
            yield
        finally:
            frames = {key: frame for key, frame in run.state.frames.items() if key != number}
            run.state = run.state._replace(frames=frames)

    def _owner_of(self, name: str) -> int | None:
        number: int | None = self.frame_number
        while number is not None:
            if not (frame := self.run.state.frames.get(number)):
                raise Unseen("the function that it was made in has returned")
            if name in frame.scope.own_names:
                return number
            number = frame.parent
        return None

    def bind(self, name: str, value: Value) -> None:
        if (number := self._owner_of(name)) is None:
            raise Unseen(f"it gives {name} a new value")
        self.run.bind(number, name, value)

    def look_up(self, name: str) -> Value:
        if (number := self._owner_of(name)) is not None:
            if (value := self.run.state.frames[number].names.get(name)) is None:
                raise Unseen(f"{name} may have no value")
            self.run.reads.append(((number, name), value))
            return value
        function = self.frame.scope.function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        try:
            known = function.__globals__ if name in function.__globals__ else vars(builtins)
            found = cells[name].cell_contents if name in cells else known[name]
        except (KeyError, ValueError):
            raise Unseen(f"{name} has no value") from None
        self.vouch(function.__globals__, name, found)
        return Const(found)

    def vouch(self, module: Mapping[str, Any], name: str, value: object, *, is_attribute: bool = False) -> None:
        """Raises Unseen if the value may not be the same by the time of a review."""
        if (key := (id(module), name, id(value))) not in self._vouched:
            if id(module) not in self._changes:
                self._changes[id(module)] = Changes(module)
            self._changes[id(module)].refuse_if_changing(name, value, is_attribute=is_attribute)
            self._vouched.add(key)

    def vouch_for_attribute(self, owner: Value, name: str, value: object) -> None:
        """Both the module that reads it and the one that defines it may change it."""
        assert isinstance(owner, Const)
        self.vouch(self.frame.scope.function.__globals__, name, value, is_attribute=True)
        thing = owner.value
        is_module = type(thing) is ModuleType
        home = (
            thing
            if is_module
            else sys.modules.get((thing if issubclass(type(thing), type) else type(thing)).__module__)
        )
        file = vars(home).get("__file__") if home else None
        if home and isinstance(file, str) and not is_library(file):
            self.vouch(vars(home), name, value, is_attribute=not is_module)
        elif (
            not (callable(value) or type(value) in (str, int, re.RegexFlag, ModuleType))
            and type(thing) is not SimpleNamespace
        ):
            raise Unseen("it belongs to a library, which may change it")
