"""Kyverno's `preconditions` and `deny` conditions, as CEL.

Where CEL cannot say one exactly, the translation holds more often than the original, and the difference is reported.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from webhookd.cel.writing import literal
from webhookd.importing.exactness import LeftOut, Strict, differs, shaped, without_unset
from webhookd.importing.logic import Logic, all_of, any_of, compared, either, holds, negated
from webhookd.importing.places import Place, fits, has_wildcard, matches_any
from webhookd.importing.queries import substituted
from webhookd.importing.query_functions import text_of
from webhookd.importing.query_values import (
    NULL,
    Constant,
    Flag,
    Value,
    ask,
    compare_number,
    items_of,
    known_type_of,
    type_of,
)
from webhookd.importing.scalar_patterns import COMPARISONS, DURATION, RANGE, amount_of

_ORDERS = {"greaterthan": ">", "greaterthanorequals": ">=", "lessthan": "<", "lessthanorequals": "<="}
_OBJECT_WILDCARDS = "a * or ? in the object's own value never helps it to pass, where Kyverno takes it for a wildcard"
_NUMERIC_TEXT = "text that looks like a number is compared as text, where Kyverno would let it pass"


class _Condition(Strict):
    operator: str
    key: Any = None
    value: Any = None
    message: str = ""


class _Block(Strict):
    any: list[_Condition] | None = None
    all: list[_Condition] = []


class Decision(NamedTuple):
    holds: Logic  # means something only where it does not fail
    fails: Logic = False


def decide(given: Any, scope: Value, where: str) -> Decision:
    """Kyverno stops at the first condition that settles it, and so misses the errors of the later ones."""
    block = shaped({"all": given} if isinstance(given, list) else without_unset(given or {}), _Block, where)
    every = _all_hold(_decided(one, scope) for one in block.all)
    if block.any is None:
        return every
    none = _all_hold(Decision(negated(one.holds), one.fails) for one in (_decided(one, scope) for one in block.any))
    return Decision(all_of(negated(none.holds), every.holds), any_of(none.fails, every.fails))


def _all_hold(decisions: Iterable[Decision]) -> Decision:
    so_far = Decision(True)
    for one in decisions:
        so_far = Decision(all_of(so_far.holds, one.holds), any_of(so_far.fails, all_of(so_far.holds, one.fails)))
    return so_far


def _decided(condition: _Condition, scope: Value) -> Decision:
    name = condition.operator.lower()
    key, value = substituted(condition.key, scope), substituted(condition.value, scope)

    def question(one: Value, other: Value) -> Logic:
        if name in ("equal", "equals", "notequal", "notequals"):
            return one != NULL and _equals(one, other, wanted=not name.startswith("not"))
        if name in ("anyin", "allin", "anynotin", "allnotin"):
            return _is_in(one, other, needs_all=name.startswith("all"), wanted="not" not in name)
        if name in ("in", "notin") and (type_of(one), type_of(other)) == ("string", "list"):
            return _is_in(one, other, needs_all=False, wanted=name == "in")
        if name in _ORDERS:
            return NULL not in (one, other) and _ordered(one, _ORDERS[name], other)
        raise LeftOut(f"it has the operator {condition.operator!r}, here on a {type_of(one)}", "a CEL rule")

    answer = ask(key.value, lambda one: ask(value.value, lambda other: question(one, other)))
    return Decision(answer, any_of(key.fails, value.fails))


def _number_in(value: Value) -> int | None:
    given = value.value if isinstance(value, Constant) else None
    return int(given) if type(given) is int or (type(given) is str and re.fullmatch(r"-?\d{1,15}", given)) else None


def _ordered(key: Value, sign: str, value: Value) -> Logic:
    if known_type_of(key) != "integer" or (number := _number_in(value)) is None:
        raise LeftOut("it compares text, or two fields, by size", "a CEL rule")
    return (
        bool(COMPARISONS[sign](key.value, number)) if isinstance(key, Constant) else compare_number(key, sign, number)
    )


def _equals(key: Value, value: Value, *, wanted: bool) -> Logic:
    kinds = known_type_of(key), known_type_of(value)
    if kinds[0] == "integer" and kinds[1] in ("integer", "string"):
        return _ordered(key, "==" if wanted else "!=", value)
    if kinds == ("string", "integer"):
        raise LeftOut("it compares text with a number, which Kyverno may read as durations", "a CEL rule")
    if kinds[0] != kinds[1]:
        return not wanted
    if kinds[0] == "boolean":
        same = either(_as_flag(key), _as_flag(value), negated(_as_flag(value)))
    elif kinds[0] == "string":
        same = _same_text(key, value, wanted=wanted)
    else:
        same = compared(text_of(key), "==", text_of(value))
    return same if wanted else negated(same)


def _as_flag(value: Value) -> Logic:
    return value.holds if isinstance(value, Flag) else value == Constant(True)


def _same_text(key: Value, value: Value, *, wanted: bool) -> Logic:
    """The value is a pattern for the key."""
    if not isinstance(value, Constant):
        if wanted and not isinstance(key, Constant):
            raise LeftOut("it uses one field as a pattern for another", "a CEL rule")
        differs(_NUMERIC_TEXT)
        return any_of(compared(text_of(value), "==", text_of(key)), _is_wild(value, counts=wanted))
    if amount_of(value.value) is not None or DURATION.fullmatch(value.value):
        raise LeftOut(f"it compares text with {value.value!r}, which Kyverno reads as an amount", "a CEL rule")
    if isinstance(key, Constant):
        return fits(value.value, key.value)
    if has_wildcard(value.value) if wanted else value.value:
        differs(_NUMERIC_TEXT)
    return matches_any(text_of(key), [value.value])


def _is_wild(value: Value, *, counts: bool, others: Sequence[str] = ()) -> Logic:
    """Whether it has a wildcard, and by its first and last character could be a pattern for one of the others."""
    if not isinstance(value, Place) or value.is_plain or type_of(value) != "string":
        return False
    differs(_OBJECT_WILDCARDS)
    first, last = (re.escape("".join(sorted({one[end] for one in others if one}))) for end in (0, -1))
    pattern = f"(?s)^([*?{first}].*)?[*?](.*[*?{last}])?$" if others else "[*?]"
    return counts and holds(f"{value.text}.matches({literal(pattern)})")


def _is_in(key: Value, value: Value, *, needs_all: bool, wanted: bool) -> Logic:
    if known_type_of(key) in ("null", "map") or known_type_of(value) in ("null", "map"):
        return False
    if type_of(value) not in ("list", "string") or (type_of(value) == "string" and _is_json(value)):
        raise LeftOut("it looks for a value in something that is not a list", "a CEL rule")

    def answer(one: Value) -> Logic:
        found = ask(one, lambda item: _is_member(item, value, counts_wild=wanted))
        return found if wanted else negated(found)

    if type_of(key) != "list":
        return answer(key)
    return negated(items_of(key).some(lambda one: negated(answer(one)))) if needs_all else items_of(key).some(answer)


def _is_json(value: Value) -> bool:
    if isinstance(value, Constant):
        with suppress(ValueError):
            json.loads(value.value)
            return True
    return False


def _printed(value: Any) -> str:
    if isinstance(value, dict | list | float):
        raise LeftOut("it has a list of lists, mappings or fractions in a condition", "a CEL rule")
    return value if isinstance(value, str) else "<nil>" if value is None else json.dumps(value)


def _is_member(item: Value, container: Value, *, counts_wild: bool) -> Logic:
    """Kyverno compares both as text, and takes either for a pattern."""
    if not isinstance(container, Constant):
        if type_of(container) == "string":
            raise LeftOut("it looks for a value in a field's text, which Kyverno may read as a list", "a CEL rule")
        return items_of(container).some(
            lambda one: ask(one, lambda found: _is_like(found, item, counts_wild=counts_wild))
        )
    if isinstance(container.value, str) and (bounds := RANGE.fullmatch(container.value)) and not bounds[2]:
        return all_of(_ordered(item, ">=", Constant(bounds[1])), _ordered(item, "<=", Constant(bounds[3])))
    globs = list(map(_printed, container.value if isinstance(container.value, list) else [container.value]))
    if isinstance(item, Constant):
        return any(fits(glob, _printed(item.value)) or fits(_printed(item.value), glob) for glob in globs)
    if isinstance(item, Flag):
        return either(item.holds, *(any(fits(glob, word) for glob in globs) for word in ("true", "false")))
    if known_type_of(item) not in ("string", "integer"):
        raise LeftOut("it looks for a list or a mapping in a list", "a CEL rule")
    text = text_of(item) if type_of(item) == "string" else f"string({text_of(item)})"
    return any_of(matches_any(text, globs), bool(globs) and _is_wild(item, counts=counts_wild, others=globs))


def _is_like(one: Value, other: Value, *, counts_wild: bool) -> Logic:
    for item, given in ((one, other), (other, one)):
        if isinstance(given, Constant):
            return _is_member(item, Constant([given.value]), counts_wild=counts_wild)
    if (known_type_of(one), known_type_of(other)) != ("string", "string"):
        raise LeftOut("it compares two lists that do not hold text", "a CEL rule")
    same = compared(text_of(one), "==", text_of(other))
    return any_of(same, _is_wild(one, counts=counts_wild), _is_wild(other, counts=counts_wild))
