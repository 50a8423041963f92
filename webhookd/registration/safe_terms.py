"""The pieces that `proving.py` puts together: conditions and values as CEL text, each with its cost and guards."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from webhookd.cel.writing import literal


class Unprovable(Exception):
    """The message says what in the expression is outside the subset, and how to write it instead."""


class Limits(NamedTuple):
    items: int  # of a list or a map
    inner_items: int  # of one that is looked at inside a loop
    text: int = 320  # the longest key of an annotation fits


class Clause(NamedTuple):
    """A condition that can stand beside `&&` as it is."""

    text: str
    cost: int
    follows_from: tuple[str, ...] = ()  # it need not be written where one of these is known


class Term(NamedTuple):
    """A value, whose text cannot raise once its guards are true. It can stand before a `.` as it is."""

    text: str
    cost: int
    guards: tuple[Clause, ...] = ()
    type: str = "dyn"  # `root` is a map or null
    is_optional: bool = False
    size: int | None = None  # the most that it can have, if that is known
    value: Any = None  # if it is a constant
    is_small: bool = False  # it holds no number that a double would round
    # Set for an input that may be read only by these fields, each under its guards.
    fields: Mapping[str, tuple[Clause, ...]] | None = None


FALSE = Clause("false", 0)
# From here on, a double cannot hold every whole number.
_FIRST_ROUNDED = 2**53


def constant(value: Any) -> Term:
    name = {str: "string", int: "int", float: "double", bool: "bool", type(None): "null_type"}.get(type(value))
    if not name or (name == "double" and not math.isfinite(value)):
        raise Unprovable("it has bytes or an unsigned number; use text or an int")
    text = f"({value})" if name in ("int", "double") and value < 0 else literal(value)
    is_small = name not in ("int", "double") or abs(value) < _FIRST_ROUNDED
    return Term(text, 0, type=name, size=len(value) if name == "string" else 0, value=value, is_small=is_small)


def same_spelling(left: str, right: str) -> Clause:
    """Tell 9007199254740992.0 from 9007199254740993 at any depth, which `==` does not.

    A review writes that double with no fraction, so a replica takes both for ints and finds them unequal.
    """
    return Clause(f'["%s".format([[dyn({left})]])] == ["%s".format([[dyn({right})]])]', 70)


def join(text: str, operands: Sequence[Term], cost: int, type_name: str = "dyn") -> Term:
    guards = tuple(dict.fromkeys(guard for operand in operands for guard in operand.guards))
    return Term(text, cost + sum(operand.cost for operand in operands), guards, type_name)


def of_one_type(terms: Sequence[Term]) -> list[Term]:
    """The API server refuses a list, a choice or a comparison whose parts it knows to be of different types."""
    if len(terms) < 2 or (len({term.type for term in terms}) == 1 and terms[0].type in ("string", "int", "bool")):
        return list(terms)
    return [term._replace(text=f"dyn({term.text})", cost=term.cost + 1) for term in terms]


def guarded(term: Term, condition: str, cost: int = 3) -> Term:
    """`cost` is that of the condition, beside one evaluation of the term."""
    return term._replace(guards=(*term.guards, Clause(condition, term.cost + cost)))


def all_of(clauses: Sequence[Clause]) -> Clause:
    distinct = [clause for clause in dict.fromkeys(clauses) if clause.text != "true"]
    return Clause(" && ".join(clause.text for clause in distinct) or "true", sum(clause.cost for clause in distinct))


def any_of(alternatives: Sequence[Sequence[Clause]]) -> Clause:
    joined = list(dict.fromkeys(map(all_of, alternatives)))
    return Clause(f"({' || '.join(clause.text for clause in joined)})", sum(clause.cost for clause in joined))


def one_of(alternatives: Sequence[Sequence[Clause]]) -> list[Clause]:
    """Like `any_of`, with the guards that all alternatives share written once, before them."""
    shared = [clause for clause in alternatives[0] if all(clause in other for other in alternatives[1:])]
    rests = [[clause for clause in alternative if clause not in shared] for alternative in alternatives]
    return [*shared, any_of(rests)] if all(rests) else shared
