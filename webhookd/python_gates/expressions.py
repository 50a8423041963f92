"""Reading Python's expressions."""

import ast
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from types import UnionType
from typing import Any

from webhookd.python_gates import containers, json_data, members, numbers, texts
from webhookd.python_gates.comparing import contains, equals, is_ordered, is_same, is_truthy
from webhookd.python_gates.constants import constant_of, folded
from webhookd.python_gates.iterating import as_collection, collected, iterate, lazily, require_hashable, segments_of
from webhookd.python_gates.names import Names
from webhookd.python_gates.source import ComprehensionNode, Scope
from webhookd.python_gates.values import (
    NONE,
    Closure,
    Collection,
    Const,
    Segment,
    Text,
    Unseen,
    Value,
    all_known,
    pair,
)

_OPERATORS: Mapping[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.BitOr: ("|", operator.or_),
    ast.BitAnd: ("&", operator.and_),
}
_ORDERINGS: Mapping[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


class Expressions(Names, ABC):
    @abstractmethod
    def call(self, function: Value, values: Sequence[Value], named: Mapping[str, Value], use: str = "") -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    def evaluate(self, node: ast.expr) -> Value:
        run, outer = self.run, self.run.place
        run.count_step()
        self.move_to(node)
        value = self._evaluate(node)
        run.place = outer  # not if it raised, so that the place is that of the cause
        return value

    def test(self, node: ast.expr) -> bool:
        """Like the truth of `evaluate`, but with the paths merged that come to the same answer."""

        def answer() -> Value:
            if isinstance(node, ast.BoolOp):
                return Const((all if isinstance(node.op, ast.And) else any)(map(self.test, node.values)))
            value = self.evaluate(node)
            self.move_to(node)
            return Const(is_truthy(self.run, value))

        return self.run.merged(answer) == Const(True)

    def _evaluate(self, node: ast.expr) -> Value:
        run = self.run
        match node:
            case ast.Constant():
                return Const(node.value)
            case ast.Name():
                return self.look_up(node.id)
            case ast.Attribute():
                owner = self.evaluate(node.value)
                return members.attribute_of(run, owner, node.attr, partial(self.vouch_for_attribute, owner))
            case ast.Subscript(slice=ast.Slice(lower=lower, upper=upper, step=step)):
                container = self.evaluate(node.value)
                return containers.slice_of(
                    run, container, [self.evaluate(one) if one else NONE for one in (lower, upper, step)]
                )
            case ast.Subscript():
                return containers.item_of(run, self.evaluate(node.value), self.evaluate(node.slice))
            case ast.Call():
                return self.evaluate_call(node)
            case ast.Await(value=ast.Call() as called):
                return self.evaluate_call(called, "await")
            case ast.BoolOp():
                return self._either(node)
            case ast.UnaryOp(op=ast.Not()):
                return Const(not self.test(node.operand))
            case ast.UnaryOp(op=ast.USub()):
                return self.calculate(ast.Sub(), Const(0), self.evaluate(node.operand))
            case ast.BinOp():
                return self.calculate(node.op, self.evaluate(node.left), self.evaluate(node.right))
            case ast.Compare():
                return run.merged(partial(self._compare, node))
            case ast.IfExp():
                return self.evaluate(node.body if self.test(node.test) else node.orelse)
            case ast.NamedExpr():
                self.bind(node.target.id, value := self.evaluate(node.value))
                return value
            case ast.JoinedStr():
                return texts.joined(run, [self.evaluate(part) for part in node.values])
            case ast.FormattedValue(format_spec=None):
                texts.show(run, value := self.evaluate(node.value))
                return value if node.conversion in (-1, ord("s")) else Text(True)
            case ast.Tuple():
                return Collection("tuple", self._segments(node.elts))
            case ast.List():
                return run.new_cell(Collection("list", self._segments(node.elts)))
            case ast.Set():
                return containers.made_set(run, Collection("list", self._segments(node.elts)))
            case ast.Dict():
                return containers.made_dict(
                    run, tuple(one for item in zip(node.keys, node.values, strict=True) for one in self._pairs(*item))
                )
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.Lambda():
                return Closure(node, self.frame_number)
        raise Unseen

    def evaluate_call(self, node: ast.Call, use: str = "") -> Value:
        """`use` is `await`, `async for`, or `yield from` if what it yields goes straight to webhookd."""
        function, values, named = self.evaluate(node.func), self._segments(node.args), {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            items: Any = [pair(Const(keyword.arg), value)] if keyword.arg else containers.pairs_of(self.run, value)
            for item in items:
                name = constant_of(self.run, item.segments[0]) if isinstance(item, Collection) else None
                if not isinstance(name, str) or name in named:
                    raise Unseen("its keywords are not known")
                named[name] = item.segments[1]
        given = all_known(values, "the number of its arguments is not known")
        self.move_to(node)
        return self.call(function, given, named, use)

    def _segments(self, nodes: Sequence[ast.expr]) -> tuple[Segment, ...]:
        segments: list[Segment] = []
        for node in nodes:
            segments += (
                segments_of(self.run, self.evaluate(node.value))
                if isinstance(node, ast.Starred)
                else [self.evaluate(node)]
            )
        return tuple(segments)

    def _pairs(self, key: ast.expr | None, value: ast.expr) -> tuple[Segment, ...]:
        if key is None:
            return containers.pairs_of(self.run, self.evaluate(value))
        require_hashable(self.run, own := self.evaluate(key))
        return (pair(own, self.evaluate(value)),)

    def _either(self, node: ast.BoolOp) -> Value:
        is_or, value = isinstance(node.op, ast.Or), self.evaluate(node.values[0])
        for following in node.values[1:]:
            is_literal = isinstance(following, ast.Constant) or ast.unparse(following) in ("{}", "[]", "()")
            is_default = is_or and is_literal and following is node.values[-1]
            if is_default and (either := json_data.or_empty(self.run, value, self.evaluate(following))):
                return either
            if is_truthy(self.run, value) == is_or:
                return value
            value = self.evaluate(following)
        return value

    def _compare(self, node: ast.Compare) -> Value:
        run, left = self.run, self.evaluate(node.left)
        for sign, operand in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(operand)
            if isinstance(sign, ast.In | ast.NotIn):
                holds = contains(run, right, left)
            elif isinstance(sign, ast.Is | ast.IsNot):
                holds = is_same(run, left, right)
            elif isinstance(sign, ast.Eq | ast.NotEq):
                holds = equals(run, left, right)
            else:
                holds = is_ordered(run, _ORDERINGS[type(sign)], left, right)
            if holds == isinstance(sign, ast.NotIn | ast.IsNot | ast.NotEq):
                return Const(False)
            left = right
        return Const(True)

    def calculate(self, operation: ast.operator, left: Value, right: Value) -> Value:
        run = self.run
        known = [constant_of(run, side) for side in (left, right)]
        if type(operation) not in _OPERATORS:
            raise Unseen
        sign, function = _OPERATORS[type(operation)]
        constants = [side.value for side in (left, right) if isinstance(side, Const)]
        if sign == "|" and sum(type(one) in (type, UnionType, re.RegexFlag) for one in constants) == 2:
            return Const(function(*constants))
        if sign == "%" and isinstance(known[0], str):
            own = as_collection(run, right)
            values: Any = own.segments if own and own.kind == "tuple" else [right]
            if any(not isinstance(one, Value) or getattr(one, "disguise", "") for one in values):
                raise Unseen("the number of its values is not known")
            return texts.filled_in(run, known[0], values, lambda *texts: known[0] % texts)
        if _is_bounded(sign, *known) and (found := folded(run, function, [left, right], sets=True)):
            return found
        if combined := containers.combined(run, sign, left, right):
            return combined
        left, right = run.load(left), run.load(right)
        if sign == "+" and (texts.is_text(left) or texts.is_text(right)):
            texts.require_text(run, left)
            texts.require_text(run, right)
            return texts.joined(run, [left, right])
        return numbers.calculate(run, sign, left, right)

    def _comprehension(self, node: ComprehensionNode) -> Value:
        # As in Python, the first iterable is evaluated outside, and at once.
        run, first = self.run, self.evaluate(node.generators[0].iter)

        def clause(position: int, add: Callable[[Value], None]) -> None:
            if position == len(node.generators):
                add(
                    pair(self.evaluate(node.key), self.evaluate(node.value))
                    if isinstance(node, ast.DictComp)
                    else self.evaluate(node.elt)
                )
                return
            loop = node.generators[position]

            def turn(item: Value) -> None:
                names = self.frame.names
                self.assign(loop.target, item)
                if all(map(self.test, loop.ifs)):
                    clause(position + 1, add)
                run.set_names(self.frame_number, names)

            if loop.is_async:
                raise Unseen
            iterate(run, self.evaluate(loop.iter) if position else first, turn)

        def fill(add: Callable[[Value], None]) -> None:
            with self.inside(Scope(node, self.frame.scope.function), {}, self.frame_number):
                clause(0, add)

        if isinstance(node, ast.GeneratorExp):
            return lazily(run, "iterator", lambda cell: fill(lambda item: run.append(cell, [item])))
        made = collected(
            run, "list" if isinstance(node, ast.ListComp) else "set" if isinstance(node, ast.SetComp) else "dict", fill
        )
        return containers.made_dict(run, containers.pairs_of(run, made)) if isinstance(node, ast.DictComp) else made


def _is_bounded(sign: str, left: Any, right: Any) -> bool:
    """Whether Python can work it out in no time."""
    if sign in ("*", "**", "%"):
        are_numbers = all(type(side) in (int, float, Decimal) and -(2**64) < side < 2**64 for side in (left, right))
        return are_numbers and (sign != "**" or -64 <= right <= 64)
    return True
