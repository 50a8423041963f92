"""Reading a policy's function: following its calls into the author's other functions, and judging its result."""

import ast
import functools
from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType, MethodType

from webhookd.python_gates import containers, members, texts
from webhookd.python_gates.changing import Changes
from webhookd.python_gates.comparing import is_same, is_truthy
from webhookd.python_gates.iterating import as_collection, iterate, lazily, segments_of
from webhookd.python_gates.paths import Exit
from webhookd.python_gates.sight import Run
from webhookd.python_gates.source import FunctionNode, Scope, is_library, scope_of, walk_scope
from webhookd.python_gates.statements import Statements
from webhookd.python_gates.values import (
    NONE,
    Acts,
    Cell,
    Closure,
    Collection,
    Const,
    Finding,
    Method,
    Request,
    Unseen,
    Value,
    pair,
)


class Interpreter(Statements):
    def __init__(self, run: Run, changes: dict[int, Changes], *, mutates: bool) -> None:
        super().__init__(run, changes)
        run.call = self.call
        self._mutates = mutates
        self._package = ""
        self._scopes: dict[object, Scope] = {}

    def judge(self, function: object, *, is_async: bool) -> None:
        """Return normally on the paths on which the policy does nothing."""
        self._take(self.call(Const(function), [Request()], {}, "policy, awaited" if is_async else "policy"))

    def _take(self, result: Value) -> None:
        """As engine/calls.py takes what a policy returns."""
        if is_same(self.run, result, NONE):
            return
        own = as_collection(self.run, result)
        if self._mutates or (own and own.kind not in ("list", "tuple", "iterator")):
            raise Acts
        if own:
            iterate(self.run, result, self._take_violation)
        else:
            self._take_violation(result)

    def _take_violation(self, item: Value) -> None:
        if not self.run.sight.forgives:
            raise Acts
        if not isinstance(item, Finding):
            texts.require_text(self.run, item)
            if not is_truthy(self.run, item):
                raise Acts

    def give(self, node: ast.Yield | ast.YieldFrom) -> None:
        run, cell = self.run, self.frame.yields_to
        if cell:
            value = self.evaluate(node.value) if node.value else NONE
            run.append(cell, segments_of(run, value) if isinstance(node, ast.YieldFrom) else [value])
        elif isinstance(node, ast.Yield):
            self._take_violation(self.evaluate(node.value) if node.value and run.sight.forgives else NONE)
        else:
            called = node.value if isinstance(node.value, ast.Call) and not run.is_catching else None
            given = self.evaluate_call(called, "yield from") if called else self.evaluate(node.value)
            iterate(run, given, self._take_violation)

    def surely_acts(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(value=ast.Yield()):
                return not (self.frame.yields_to or self.run.sight.forgives)
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="warn"))):
                return self.frame.names.get(name) == Request()
        return False

    def call(self, function: Value, values: Sequence[Value], named: Mapping[str, Value], use: str = "") -> Value:
        function = self.run.load(function)
        thing = function.value if isinstance(function, Const) else None
        if isinstance(function, Method) and function.function:
            return self.call(function.function, [function.owner, *values], named, use)
        if type(thing) is functools.partial:
            for name, value in [*(("", value) for value in thing.args), *thing.keywords.items()]:
                self.vouch(self._module_of(thing.func), name, value)
            given = {name: Const(value) for name, value in thing.keywords.items()}
            return self.call(Const(thing.func), [*map(Const, thing.args), *values], {**given, **named}, use)
        if type(thing) is MethodType:
            return self.call(Const(thing.__func__), [Const(thing.__self__), *values], named, use)
        if isinstance(function, Closure) and function.frame in self.run.state.frames:
            scope = self._scope(function.node, self.run.state.frames[function.frame].scope.function)
            return self._enter(scope, self._arguments(scope, values, named, None), function.frame, use)
        if type(thing) is FunctionType and self._is_the_authors(thing):
            if thing not in self._scopes:
                self._scopes[thing] = scope_of(thing)
            scope = self._scopes[thing]
            return self._enter(scope, self._arguments(scope, values, named, thing), None, use)
        if use in ("await", "async for") or not isinstance(function, Const | Method):
            raise Unseen
        if isinstance(function, Method):
            return members.call_method(self.run, function, values, named)
        return members.call_provided(self.run, thing, values, named)

    def _module_of(self, function: object) -> Mapping[str, object]:
        while type(function) is functools.partial:
            function = function.func
        if type(function) is not FunctionType or not self._is_the_authors(function):
            raise Unseen
        return function.__globals__

    def _scope(self, node: FunctionNode, function: FunctionType) -> Scope:
        return self._scopes.setdefault((node, function), Scope(node, function))

    def _is_the_authors(self, function: FunctionType) -> bool:
        """What pip installed counts only if the policy is part of it, so that a stop names the outermost call."""
        file, package = function.__code__.co_filename, str(function.__globals__.get("__name__")).partition(".")[0]
        self._package = self._package or package
        return not is_library(file) and ("-packages/" not in file or package == self._package)

    def _arguments(
        self, scope: Scope, values: Sequence[Value], named: Mapping[str, Value], loaded: FunctionType | None
    ) -> dict[str, Value]:
        assert isinstance(scope.node, FunctionNode)
        declared, names = scope.node.args, dict[str, Value]()
        positional = [one.arg for one in (*declared.posonlyargs, *declared.args)]
        by_keyword = [one.arg for one in (*declared.args, *declared.kwonlyargs)]
        names.update(zip(positional, values, strict=False))
        others = {name: value for name, value in named.items() if name not in by_keyword}
        is_wrong = (values[len(positional) :] and not declared.vararg) or (others and not declared.kwarg)
        if is_wrong or names.keys() & (named.keys() - others.keys()):
            raise Acts
        names.update({name: value for name, value in named.items() if name not in others})
        if declared.vararg:
            names[declared.vararg.arg] = Collection("tuple", tuple(values[len(positional) :]))
        if declared.kwarg:
            names[declared.kwarg.arg] = containers.made_dict(
                self.run, tuple(pair(Const(key), one) for key, one in others.items())
            )
        if loaded:
            defaults = dict(zip(reversed(positional), reversed(loaded.__defaults__ or ()), strict=False))
            defaults.update(loaded.__kwdefaults__ or {})
            for name in sorted(defaults.keys() - names.keys()):
                self.vouch(loaded.__globals__, name, defaults[name])
                names[name] = Const(defaults[name])
        if not names.keys() >= {*positional, *by_keyword}:
            raise Unseen("an argument is missing, or is a default of a function inside another")
        return names

    def _enter(self, scope: Scope, names: Mapping[str, Value], parent: int | None, use: str) -> Value:
        node, run = scope.node, self.run
        assert isinstance(node, FunctionNode)
        if any(isinstance(inner, ast.Global | ast.Nonlocal) for inner in walk_scope(node)):
            raise Unseen("that function sets a name outside itself")
        awaits = ("async for", "policy, awaited") if scope.is_generator else ("await", "policy, awaited")
        if isinstance(node, ast.AsyncFunctionDef) != (use in awaits) or (use == "await" and scope.is_generator):
            raise Unseen("an `async def` is not awaited at once, or a plain one is")
        body = [ast.copy_location(ast.Return(node.body), node.body)] if isinstance(node, ast.Lambda) else node.body

        def work(yields_to: Cell | None) -> Value:
            with self.inside(scope, names, parent, yields_to):
                try:
                    self.execute(body)
                except Exit as leaving:
                    if leaving.ending.how != "return":
                        raise
                    return leaving.ending.value
            return NONE

        def as_generator(cell: Cell) -> None:
            # What a generator returns counts as a violation, if it is the policy's result.
            if run.merged(partial(work, cell)) != NONE:
                raise Unseen("a generator returns a value")

        if not scope.is_generator or use.startswith("policy"):
            return run.merged(partial(work, None))
        if use == "yield from":
            run.merged(partial(work, None))
            return Const(())
        return lazily(run, "iterator", as_generator)
