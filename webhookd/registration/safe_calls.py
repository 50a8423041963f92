"""For each CEL operation that a gate may use: the guards under which it cannot raise, and its cost."""

import re
from dataclasses import dataclass
from itertools import pairwise

from webhookd.cel.writing import literal
from webhookd.registration.safe_terms import (
    Clause,
    Limits,
    Term,
    Unprovable,
    any_of,
    constant,
    guarded,
    join,
    of_one_type,
    same_spelling,
)

_PLAIN_FIELD = re.compile(r"(?!(in|null|true|false)$)[A-Za-z_]\w*", re.ASCII)
# Other quantities are valid too, but comparing one with a huge exponent can take any time.
_QUANTITY = r"^[0-9]{1,20}([.][0-9]{1,9})?([numkMGTPE]|[KMGTPE]i)?$"
_WHOLE_NUMBER = r"^-?[0-9]{1,18}$"
# The product of two such numbers fits in an int.
_LARGEST_OPERAND = 2**31
_ORDERINGS = ("<", "<=", ">", ">=")
_TEXT_METHODS = {
    **dict.fromkeys([("startsWith", 2), ("endsWith", 2), ("contains", 2)], "bool"),
    **dict.fromkeys([("lowerAscii", 1), ("upperAscii", 1), ("trim", 1)], "string"),
}
_QUANTITY_METHODS = {"isLessThan": "bool", "isGreaterThan": "bool", "compareTo": "int", "add": "quantity"}
_UNSIZED = ("int", "double", "bool", "null_type", "quantity")


@dataclass(frozen=True)
class Calls:
    limits: Limits
    trusts_types: bool  # the author vouches that each field has the type that it is used as
    may_hold_doubles: bool

    def plain(self, term: Term) -> Term:
        if term.is_optional:
            raise Unprovable("it uses an optional value as a plain one; end the chain with orValue()")
        return term

    def of_type(self, term: Term, *names: str) -> Term:
        if self.plain(term).type in names:
            return term
        if term.type not in ("dyn", "root") or "quantity" in names:
            raise Unprovable(f"it uses a value of the type {term.type} where only {' or '.join(names)} is supported")
        if not self.trusts_types or term.type == "root":
            tests = tuple(f"type({term.text}) == {name}" for name in names)
            either = Clause(f"({' || '.join(tests)})", (len(names) + 1) * (term.cost + 3), tests)
            term = term._replace(guards=(*term.guards, either if tests[1:] else Clause(tests[0], term.cost + 3)))
        return term._replace(type=names[0] if len(names) == 1 else "dyn")

    def collection(self, term: Term, depth: int) -> Term:
        return _at_most(self.of_type(term, "list", "map"), self.limits.inner_items if depth else self.limits.items)

    def select(self, holder: Term, field: str, *, optional: bool) -> Term:
        if not _PLAIN_FIELD.fullmatch(field):
            return self.index(holder, constant(field), optional=optional)
        holder = self._holder(holder, "map")
        if optional or holder.is_optional:
            return Term(f"{holder.text}.?{field}", holder.cost + 2, holder.guards, is_optional=True)
        return Term(text := f"{holder.text}.{field}", holder.cost + 1, guarded(holder, f"has({text})").guards)

    def has(self, holder: Term, field: str) -> Term:
        if holder.is_optional or not _PLAIN_FIELD.fullmatch(field):
            return self.call("hasValue", [self.select(holder, field, optional=True)], 0)
        return join(f"has({holder.text}.{field})", [self._holder(holder, "map")], 3, "bool")

    def index(self, holder: Term, key: Term, *, optional: bool) -> Term:
        is_position = key.type == "int"
        holder = self._holder(holder, "list" if is_position else "map")
        key = key if is_position else self.of_type(key, "string")
        if optional or holder.is_optional:
            return join(f"{holder.text}[?{key.text}]", [holder, key], 2)._replace(is_optional=True)
        holder = self.of_type(holder, "list" if is_position else "map")
        present = (
            f"{key.text} >= 0 && {key.text} < size({holder.text})" if is_position else f"{key.text} in {holder.text}"
        )
        return guarded(join(f"{holder.text}[{key.text}]", [holder, key], 2), present, key.cost + 3)

    def call(self, function: str, operands: list[Term], depth: int) -> Term:
        """A method's target is the first operand."""
        first, last, shape = operands[0] if operands else constant(None), operands[-1:], (function, len(operands))
        if first.is_optional and shape in (("hasValue", 1), ("value", 1), ("orValue", 2), ("or", 2)):
            return self._on_optional(function, operands)
        if shape == ("orValue", 2) and first.type == "dyn":
            return first  # a value that is not optional is its own value
        if shape in _TEXT_METHODS:
            texts = list(map(self._text, operands))
            other = _tenths(texts[1]) if function == "contains" else 1
            return _method(function, texts, max(map(_tenths, texts)) * other, _TEXT_METHODS[shape])._replace(
                size=texts[0].size
            )
        if shape == ("matches", 2) and isinstance(last[0].value, str):
            text = self._text(first)
            return _method(function, [text, *last], _tenths(text) * (len(last[0].value) // 4 + 1), "bool")
        if function == "split" and len(operands) > 1 and all(operand.value for operand in operands[1:]):
            text = self._text(first)
            return _method(function, [text, *operands[1:]], 2 * _tenths(text), "list")
        if shape == ("replace", 3) and all(isinstance(operand.value, str) for operand in operands[1:]):
            text = self._text(first)
            longest = ((text.size or 0) + 1) * max(1, len(last[0].value) + (not operands[1].value))
            return _method(function, [text, *operands[1:]], 2 * _tenths(text), "string")._replace(size=longest)
        if function == "substring" and len(operands) in (2, 3):
            return self._substring(self._text(first), [self.of_type(operand, "int") for operand in operands[1:]])
        if function == "join" and len(operands) < 3 and all(isinstance(one.value, str) for one in operands[1:]):
            return self._join(self.collection(self.of_type(first, "list"), depth), operands[1:])
        if shape == ("string", 1):
            return join(f"string({first.text})", [self.of_type(first, "string", "int", "bool")], 1, "string")
        if shape == ("dyn", 1) and not first.is_optional and first.type != "quantity":
            return join(f"dyn({first.text})", [first], 1)
        if shape == ("size", 1):
            sized = self.of_type(first, "string", "list", "map")
            return join(f"size({first.text})", [sized], 1, "int")._replace(is_small=True)
        if shape == ("int", 1) and first.type == "dyn":
            whole = join(f"int({first.text})", [self.of_type(first, "int")], 1, "int")
            return _whichever([self._parsed("int", first, _WHOLE_NUMBER), whole])._replace(type="int")
        if shape == ("quantity", 1) or (shape == ("int", 1) and first.type != "int"):
            return self._parsed(function, first, _QUANTITY if function == "quantity" else _WHOLE_NUMBER)
        if function in _QUANTITY_METHODS and len(operands) == 2:
            return _method(
                function, [self.of_type(operand, "quantity") for operand in operands], 1, _QUANTITY_METHODS[function]
            )
        if len(operands) == 2 and (function == "in" or not function[0].isalpha()):
            return self._operator(function, first, last[0], depth)
        raise Unprovable(f"it uses {function} in a way that might raise; keep to the subset, or give it a `gate`")

    def _substring(self, text: Term, ends: list[Term]) -> Term:
        in_order = ["0", *(end.text for end in ends), f"size({text.text})"]
        is_within = " && ".join(f"{low} <= {high}" for low, high in pairwise(in_order))
        return guarded(_method("substring", [text, *ends], _tenths(text), "string"), is_within, 10)._replace(
            size=text.size
        )

    def _join(self, texts: Term, separator: list[Term]) -> Term:
        count, each = texts.size or 0, f"type(joined_0) == string && size(dyn(joined_0)) <= {self.limits.text}"
        listed = f"dyn({texts.text})"
        texts = guarded(texts._replace(text=listed), f"{listed}.all(joined_0, {each})", 10 + 15 * count)
        longest = count * (self.limits.text + sum(one.size or 0 for one in separator))
        return _method("join", [texts, *separator], longest // 5 + 1, "string")._replace(size=longest)

    def _on_optional(self, function: str, operands: list[Term]) -> Term:
        if operands[-1].is_optional != (function != "orValue"):
            raise Unprovable(f"it gives {function}() the wrong kind of value; use or() for an optional one")
        if function == "value":
            operands = [guarded(operands[0], f"{operands[0].text}.hasValue()")]
        result = _method(function, operands, 2, "bool" if function == "hasValue" else "dyn")
        # After `[?key]`, the API server's type checker takes the first type that fits, and may then refuse the rest.
        needs_dyn = function in ("value", "orValue") and "[?" in result.text
        return result._replace(text=f"dyn({result.text})" if needs_dyn else result.text, is_optional=function == "or")

    def _operator(self, operator: str, left: Term, right: Term, depth: int) -> Term:
        cost, result = 1, "bool"
        if operator in ("==", "!="):
            if "quantity" in (left.type, right.type):
                raise Unprovable("it compares quantities with ==; use compareTo()")
            left = self._compared_exactly(left, right)
            # The cost goes by the smaller side, and a list of one is small whatever it holds.
            sizes = [0 if side.type in _UNSIZED else side.size for side in (left, right)]
            if sizes == [None, None]:
                return join(f"([dyn({left.text})] {operator} [dyn({right.text})])", [left, right], 25, "bool")
            cost = min(size for size in sizes if size is not None) // 10 + 1
            left, right = (
                (left, right)
                if "dyn" in (left.type, right.type) or left.is_optional or right.is_optional
                else of_one_type([left, right])
            )
        elif operator == "in":
            right = self.collection(right, depth)
            left = left if right.type == "list" else self.of_type(left, "string")
            cost = (right.size or 0) + 1
            if self._may_round(left, right):
                each = _exactly(left, Term("listed_0", 1))
                is_exact = f"(type({left.text}) == string || {right.text}.all(listed_0, {each.text}))"
                left = guarded(left, is_exact, right.cost + cost * (each.cost + 5))
        elif operator == "+" and left.type == right.type == "dyn" and not self.trusts_types:
            return _whichever(
                [self._operator("+", self.of_type(left, name), right, depth) for name in ("list", "string", "int")]
            )
        elif operator == "+" and "int" not in (left.type, right.type):
            is_text = "string" in (left.type, right.type)
            left, right = (
                self._text(side) if is_text else self.collection(self.of_type(side, "list"), depth)
                for side in (left, right)
            )
            size = (left.size or 0) + (right.size or 0)
            return join(f"({left.text} + {right.text})", [left, right], size // 10 + 1, left.type)._replace(size=size)
        elif operator in _ORDERINGS and "string" in (left.type, right.type):
            left, right = self._text(left), self._text(right)
            cost = min(_tenths(left), _tenths(right))
        elif operator in _ORDERINGS:
            left, right = (self.of_type(side, "int", "double") for side in (left, right))
            left = self._compared_exactly(left, right)
        else:
            if operator in "/%" and not right.value:
                raise Unprovable("it divides by something that might be zero; divide by a constant")
            left, right, result = self._small(left), self._small(right), "int"
        return join(f"({left.text} {operator} {right.text})", [left, right], cost, result)

    def _may_round(self, left: Term, right: Term) -> bool:
        """Whether one side may be a large int, and the other a double that is only nearly equal to it."""
        is_small = any(side.is_small or side.type in ("string", "bool") for side in (left, right))
        return self.may_hold_doubles and not is_small and not left.type == right.type == "int"

    def _compared_exactly(self, left: Term, right: Term) -> Term:
        return left._replace(guards=(*left.guards, _exactly(left, right))) if self._may_round(left, right) else left

    def _holder(self, term: Term, name: str) -> Term:
        """Looking for a field in null finds none, but in a list it raises."""
        if not term.is_optional:
            return term if term.type == "root" and name == "map" else self.of_type(term, name)
        empty = "{}" if name == "map" else "[]"
        return term if self.trusts_types else guarded(term, f"type({term.text}.orValue({empty})) == {name}", 35)

    def _text(self, term: Term) -> Term:
        return _at_most(self.of_type(term, "string"), self.limits.text)

    def _small(self, term: Term) -> Term:
        condition = f"{term.text} > -{_LARGEST_OPERAND} && {term.text} < {_LARGEST_OPERAND}"
        return guarded(self.of_type(term, "int"), condition, term.cost + 3)

    def _parsed(self, function: str, text: Term, pattern: str) -> Term:
        if isinstance(text.value, str):
            if not re.fullmatch(pattern, text.value):
                raise Unprovable(f"it has {function}({text.text[:40]}); write that number with digits and a suffix")
        else:
            text = _at_most(self.of_type(text, "string"), 32)
            text = guarded(text, f"{text.text}.matches({literal(pattern)})", _tenths(text) * (len(pattern) // 4 + 1))
        return join(f"{function}({text.text})", [text], 5, function)


def _exactly(left: Term, right: Term) -> Clause:
    """True unless the two are equal only after rounding."""
    one, other = (f"dyn({side.text}).orValue(null)" if side.is_optional else side.text for side in (left, right))
    differ = Clause(f"[dyn({one})] != [dyn({other})]", 30)
    either = any_of([[differ], [same_spelling(one, other)]])
    return either._replace(cost=either.cost + 2 * (left.cost + right.cost))


def _whichever(readings: list[Term]) -> Term:
    """For one text that cannot raise under any of several sets of guards."""
    guard = any_of([reading.guards for reading in readings])
    return Term(readings[0].text, max(reading.cost for reading in readings), (guard,))


def _at_most(term: Term, limit: int) -> Term:
    if term.size is not None:
        return term
    return term._replace(guards=(*term.guards, Clause(f"size({term.text}) <= {limit}", term.cost + 2)), size=limit)


def _method(name: str, operands: list[Term], cost: int, result: str) -> Term:
    return join(
        f"{operands[0].text}.{name}({', '.join(operand.text for operand in operands[1:])})", operands, cost, result
    )


def _tenths(text: Term) -> int:
    return (text.size or 0) // 10 + 1
