"""Reading Python's statements."""

import ast
import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

from webhookd.python_gates import containers, edits, texts
from webhookd.python_gates.comparing import contains, equals, is_same, is_set
from webhookd.python_gates.expressions import Expressions
from webhookd.python_gates.functions import FUNCTIONS
from webhookd.python_gates.iterating import as_collection, iterate, unpack, unpack_around
from webhookd.python_gates.lengths import length_of
from webhookd.python_gates.outcomes import Ending
from webhookd.python_gates.paths import Exit
from webhookd.python_gates.source import known_name
from webhookd.python_gates.values import (
    NONE,
    Acts,
    Cell,
    Closure,
    Const,
    Data,
    Opaque,
    Segment,
    Unknown,
    Unseen,
    Value,
)

# webhookd imports these itself, so importing one again runs no code.
_ALWAYS_LOADED = ("re", "logging", "fnmatch", "itertools", "copy", "os")


class Statements(Expressions, ABC):
    @abstractmethod
    def give(self, node: ast.Yield | ast.YieldFrom) -> None: ...

    @abstractmethod
    def surely_acts(self, statement: ast.stmt) -> bool: ...

    def execute(self, block: Sequence[ast.stmt]) -> None:
        for statement in block:
            # What comes before it would only be about the message, and need not be understood.
            if self.surely_acts(statement):
                raise Acts
            if self.run.is_catching or any(
                isinstance(node, ast.Return | ast.Break | ast.Continue) for node in ast.walk(statement)
            ):
                break
        for statement in block:
            self.run.merged(partial(self._step, statement))

    def _step(self, statement: ast.stmt) -> None:
        self.move_to(statement)
        self._execute(statement)
        # A name that is not read again would only keep paths apart.
        last_uses, line = self.frame.scope.last_uses, statement.end_lineno or 0
        is_alone = self.frame.scope.ends_its_line(statement)
        kept = {
            name: value for name, value in self.frame.names.items() if last_uses.get(name, 0) > line - (not is_alone)
        }
        self.run.set_names(self.frame_number, kept)

    def _execute(self, node: ast.stmt) -> None:
        run = self.run
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value=ast.Yield() | ast.YieldFrom() as given):
                self.give(given)
            case ast.Expr():
                self.evaluate(node.value)
            case ast.Assign() | ast.AnnAssign() if node.value:
                value = self.evaluate(node.value)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.assign(target, value)
            case ast.AugAssign():
                self._augment(node)
            case ast.Return():
                raise Exit(Ending("return", self.evaluate(node.value) if node.value else NONE))
            case ast.Break() | ast.Continue():
                raise Exit(Ending("break" if isinstance(node, ast.Break) else "continue"))
            case ast.If():
                self.execute(node.body if self.test(node.test) else node.orelse)
            case ast.For():
                self._loop(node, self.evaluate(node.iter))
            case ast.AsyncFor(iter=ast.Call() as called):
                self._loop(node, self.evaluate_call(called, "async for"))
            case ast.Assert():
                if not self.test(node.test):
                    raise Acts
            case ast.Raise():
                self._raise(node)
            case ast.Try(finalbody=[]):
                self._attempt(
                    node.body,
                    [([one.type] if one.type else None, one.name, one.body) for one in node.handlers],
                    node.orelse,
                )
            case ast.With(items=[ast.withitem(context_expr=ast.Call(keywords=[]) as called, optional_vars=None)]):
                if self.evaluate(called.func) != Const(contextlib.suppress):
                    raise Unseen
                self._attempt(node.body, [(called.args, None, [])], [])
            case ast.Match():
                subject = self.evaluate(node.subject)
                for case in node.cases:
                    if self._matches(case.pattern, subject) and (not case.guard or self.test(case.guard)):
                        return self.execute(case.body)
            case ast.Delete(targets=[ast.Subscript(value=holder)]) if isinstance(self.evaluate(holder), Data):
                raise Unseen if run.is_catching else Acts
            case ast.Import(names=[ast.alias(name=name, asname=other)]) if name in sys.stdlib_module_names:
                if name not in _ALWAYS_LOADED:
                    raise Unseen("import it at the top of the file")
                self.bind(other or name, Const(sys.modules[name]))
            case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]):
                self.bind(node.name, Closure(node, self.frame_number))
            case _:
                raise Unseen
        return None

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name():
                self.bind(target.id, value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                star = next((at for at, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
                items = (
                    unpack(self.run, value, len(parts))
                    if star is None
                    else unpack_around(self.run, value, star, len(parts) - star - 1)
                )
                for part, item in zip(parts, items, strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)
            case ast.Subscript(slice=ast.Slice(lower=None, upper=None, step=None)):
                edits.set_whole(self.run, self.evaluate(target.value), value)
            case ast.Subscript():
                edits.set_item(self.run, self.evaluate(target.value), self.evaluate(target.slice), value)
            case ast.Attribute():
                edits.set_attribute(self.run, self.evaluate(target.value), target.attr, value)
            case _:
                raise Unseen

    def _augment(self, node: ast.AugAssign) -> None:
        """A list, a set or a dict is changed in place, so that its other names see it too."""
        run, target = self.run, node.target
        if not isinstance(target, ast.Name):
            raise Unseen
        own, other = self.look_up(target.id), self.evaluate(node.value)
        is_scalar = isinstance(own, Data) and own.types is not None and not own.types & {"list", "map"}
        is_mutable = isinstance(own, Cell) or (isinstance(own, Data) and not is_scalar)
        if not is_mutable:
            if (shared := as_collection(run, own)) and shared.kind != "tuple":
                raise Unseen("it changes a constant, or what is part of another value")
            self.bind(target.id, self.calculate(node.op, own, other))
        elif isinstance(node.op, ast.Add):
            edits.extend(run, own, other)
        elif isinstance(node.op, ast.BitOr) and (is_set if is_set(run, own) else containers.as_dict)(run, other):
            edits.update(run, own, other)
        else:
            raise Unseen

    def _loop(self, node: ast.For | ast.AsyncFor, items: Value) -> None:
        def turn(item: Value) -> None:
            try:
                self.assign(node.target, item)
                self.execute(node.body)
            except Exit as leaving:
                if leaving.ending.how != "continue":
                    raise
            self._forget_names_of(node)

        try:
            iterate(self.run, items, turn)
        except Exit as leaving:
            if leaving.ending.how != "break":
                raise
        else:
            self.execute(node.orelse)

    def _forget_names_of(self, loop: ast.For | ast.AsyncFor) -> None:
        """Those that only this loop knows. Reading one in a later turn, before it is set again, goes to a replica."""
        own = self.frame.scope.names_only_in(loop)
        self.run.set_names(self.frame_number, {name: one for name, one in self.frame.names.items() if name not in own})

    def _raise(self, node: ast.Raise) -> None:
        if not self.run.is_catching:
            raise Acts
        made = node.exc.func if isinstance(node.exc, ast.Call) and not node.exc.keywords else node.exc
        error = self._exception_class(self.evaluate(made) if made and not node.cause else NONE)
        own = (base for base in error.__mro__ if not known_name(base))
        if issubclass(error, UnicodeError | OSError | BaseExceptionGroup) or any(
            {"__init__", "__new__"} & {*vars(base)} for base in own
        ):
            raise Unseen("making that exception may raise another")
        for argument in node.exc.args if isinstance(node.exc, ast.Call) else ():
            texts.show(self.run, self.evaluate(argument))
        self.run.fail(error)

    def _exception_class(self, value: Segment) -> type[BaseException]:
        if not (isinstance(value, Const) and type(value.value) is type and issubclass(value.value, BaseException)):
            raise Unseen("it is not the class of an exception")
        return value.value

    def _attempt(
        self,
        body: Sequence[ast.stmt],
        handlers: Sequence[tuple[Sequence[ast.expr] | None, str | None, Sequence[ast.stmt]]],
        otherwise: Sequence[ast.stmt],
    ) -> None:
        """Only exceptions that are modelled reach a handler. Any other sends the write to a replica."""
        run, was_catching = self.run, self.run.is_catching
        try:
            run.is_catching = True
            self.execute(body)
        except Exit as leaving:
            run.is_catching = was_catching
            if leaving.ending.how != "raise":
                raise
            error = self._exception_class(leaving.ending.value)
            for classes, name, block in handlers:
                if classes is None or any(self._catches(one, error) for one in classes):
                    if name:
                        self.bind(name, Opaque())
                    self.execute(block)
                    if name:
                        self.bind(name, Unknown("it ends with its handler"))
                    return
            run.fail(error)
        finally:
            run.is_catching = was_catching
        self.execute(otherwise)

    def _catches(self, node: ast.expr, error: type[BaseException]) -> bool:
        several = as_collection(self.run, value := self.evaluate(node))
        listed = several.segments if several and several.kind == "tuple" else [value]
        return issubclass(error, tuple(map(self._exception_class, listed)))

    def _matches(self, pattern: ast.pattern, subject: Value) -> bool:
        run, is_instance = self.run, partial(FUNCTIONS["builtins.isinstance"], self.run, subject)
        match pattern:
            case ast.MatchValue():
                return equals(run, subject, self.evaluate(pattern.value))
            case ast.MatchSingleton():
                return is_same(run, subject, Const(pattern.value))
            case ast.MatchOr():
                return any(self._matches(one, subject) for one in pattern.patterns)
            case ast.MatchAs():
                if (is_match := not pattern.pattern or self._matches(pattern.pattern, subject)) and pattern.name:
                    self.bind(pattern.name, subject)
                return is_match
            case ast.MatchMapping(rest=None):
                keys = list(map(self.evaluate, pattern.keys))
                is_mapping = getattr(subject, "disguise", "") == "mappingproxy" or is_instance(Const(dict)) == Const(
                    True
                )
                return (
                    is_mapping
                    and all(contains(run, subject, key) for key in keys)
                    and all(
                        map(self._matches, pattern.patterns, (containers.item_of(run, subject, key) for key in keys))
                    )
                )
            case ast.MatchSequence(patterns=parts) if not any(isinstance(part, ast.MatchStar) for part in parts):
                own = as_collection(run, subject)
                if own and own.kind not in ("list", "tuple"):
                    raise Unseen("a gate cannot follow that pattern")
                return (
                    (bool(own) or is_instance(Const(list)) == Const(True))
                    and equals(run, length_of(run, subject), Const(len(parts)))
                    and all(map(self._matches, parts, unpack(run, subject, len(parts))))
                )
            case ast.MatchClass(patterns=[] | [_] as inner, kwd_attrs=[]):
                return is_instance(self.evaluate(pattern.cls)) == Const(True) and all(
                    self._matches(one, subject) for one in inner
                )
        raise Unseen("a gate cannot follow that pattern")
