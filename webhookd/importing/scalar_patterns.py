"""A leaf of a Kyverno pattern, such as `"?*"`, `">0"` or `"a | b*"`, for a field of a known type."""

import operator
import re
from decimal import Decimal
from typing import Any, NamedTuple

from webhookd.cel.writing import literal
from webhookd.importing.exactness import LeftOut
from webhookd.importing.logic import Logic, all_of, any_of, compared, either, holds, negated
from webhookd.importing.places import Place, fits, matches_any
from webhookd.kube.quantity import parse_quantity

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_BOUND = r"([-+]?\d+(?:\.\d+)?[A-Za-z]*)"
RANGE = re.compile(f"{_BOUND}(!?)-{_BOUND}")
DURATION = re.compile(r"[-+]?(0|((\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h))+)")


class _Term(NamedTuple):
    sign: str
    operand: str


def amount_of(text: str) -> Decimal | None:
    try:
        return parse_quantity(text) if text == text.strip() else None
    except ValueError:
        return None


def matches_scalar(pattern: Any, place: Place, *, if_missing: Logic | None = None) -> Logic:
    """Without `if_missing`, a missing field is judged as Kyverno judges null."""
    kind = place.shape.type
    if if_missing is None:
        if_missing = _passes(pattern, "", "null")
    elif place.shape.may_be_null:
        if_missing = either(place.has_key, _passes(pattern, "", "null"), if_missing)
    if kind == "list":
        return either(place.has_value, place.each(lambda item: _of_item(pattern, item)), if_missing)
    if kind == "boolean":
        if_true, if_false = (_passes(pattern, value, "flag") for value in ("true", "false"))
        return place.passes(lambda value: either(holds(value), if_true, if_false), if_missing=if_missing)
    return place.passes(lambda value: _passes(pattern, value, kind), if_missing=if_missing)


def _of_item(pattern: Any, item: Place) -> Logic:
    return item.shape.type != "list" and matches_scalar(pattern, item)


def _passes(pattern: Any, value: str, kind: str) -> Logic:
    """For the kind `flag`, the value is the constant true or false."""
    if kind == "map":
        return False
    if kind == "number" or isinstance(pattern, float):
        raise LeftOut("it compares a fraction in a pattern")
    text = value if kind in ("string", "quantity") else f"string({value})"
    if pattern is None:
        zeros = {"integer": "0", "string": '""', "quantity": '""'}
        unknown = any_of(*(compared(value, "==", zero) for zero in ("0", '""', "false")))
        known: Logic = compared(value, "==", zeros[kind]) if kind in zeros else unknown
        return kind == "null" or (value == "false" if kind == "flag" else known)
    if isinstance(pattern, bool):
        return (
            value == literal(pattern) if kind == "flag" else kind == "any" and compared(value, "==", literal(pattern))
        )
    if isinstance(pattern, int):
        if kind in ("flag", "null", "integer"):
            return kind == "integer" and compared(value, "==", str(pattern))
        sign = "-" if pattern < 0 else "[+]?" if pattern else "[-+]?"
        return holds(f'{text}.matches("^{sign}0*{abs(pattern)}$")')
    choices = [[part.strip(" ") for part in choice.split("&")] for choice in pattern.split("|")]
    # Plain words are gathered, so that they read as one list.
    words = [one[0] for one in choices if kind not in ("flag", "null") and not one[1:] and _is_word(one[0])]
    others = (
        all_of(*(_part(part, value, text, kind) for part in one)) for one in choices if one[1:] or one[0] not in words
    )
    # Kyverno first tries the whole pattern as plain text, which matters for one like R&D.
    words += [pattern] * (kind == "string" and bool(re.fullmatch(r"[^*?!<>|]+&[^*?!<>|]+", pattern)))
    return any_of(matches_any(text, words), *others)


def _is_word(part: str) -> bool:
    is_amount = amount_of(part) is not None or DURATION.fullmatch(part) or RANGE.fullmatch(part)
    return _term_of(part) == _Term("==", part) and not is_amount


def _term_of(part: str) -> _Term:
    sign = next((sign for sign in (">=", "<=", ">", "<", "!") if part.startswith(sign) and part[1:]), "")
    return _Term({"": "==", "!": "!="}.get(sign, sign), part[len(sign) :].strip())


def _part(part: str, value: str, text: str, kind: str) -> Logic:
    if not (found := RANGE.fullmatch(part)):
        return _term(_term_of(part), value, text, kind)
    low, is_outside, high = found.groups()
    terms = (_Term("<", low), _Term(">", high)) if is_outside else (_Term(">=", low), _Term("<=", high))
    return (any_of if is_outside else all_of)(*(_term(term, value, text, kind) for term in terms))


def _term(term: _Term, value: str, text: str, kind: str) -> Logic:
    """Kyverno compares as durations if it can, then as quantities, and then as text."""
    sign, operand = term
    amount, is_duration = amount_of(operand), DURATION.fullmatch(operand)
    if is_duration and (amount is None or kind in ("string", "any")):
        raise LeftOut(f"it compares text with {operand!r}, which Kyverno may read as a duration")
    if kind == "null":
        return amount is not None and bool(COMPARISONS[sign](0, amount))
    same = fits(operand, value) if kind == "flag" else matches_any(text, [operand])
    as_text = same if sign == "==" else sign == "!=" and negated(same)
    if amount is None or kind == "flag":
        return as_text
    if kind == "integer" and amount == int(amount) and abs(amount) < 2**63:
        return compared(value, sign, str(int(amount)))
    by_amount = compared(f"quantity({text}).compareTo(quantity({literal(operand)}))", sign, "0")
    return by_amount if kind in ("quantity", "integer") else either(holds(f"isQuantity({text})"), by_amount, as_text)
