"""The values that a JMESPath query can give, and tests of each in CEL."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from webhookd.importing.exactness import LeftOut
from webhookd.importing.kinds import Shape
from webhookd.importing.logic import Logic, any_of, compared, either, holds, negated
from webhookd.importing.places import Place

Question = Callable[["Value"], Logic]


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Flag:
    holds: Logic


@dataclass(frozen=True)
class Items:
    """A list that is never built, since gates can follow only loops over the object's own."""

    some: Callable[[Question], Logic]
    size: str = ""  # in CEL, if that can be said


@dataclass(frozen=True)
class Count:
    of: Items


@dataclass(frozen=True)
class Choice:
    condition: Logic
    if_true: "Value"
    if_false: "Value"


@dataclass(frozen=True)
class Record:
    """Kyverno's own variables. Each field is worked out when it is read."""

    fields: Mapping[str, Callable[[], "Result"]]


Value = Constant | Flag | Items | Count | Choice | Record | Place
NULL = Constant(None)


@dataclass(frozen=True)
class Result:
    value: Value
    not_found: Logic = False  # Kyverno's error for a missing key, which most operators take for null
    fails: Logic = False  # any other error


def computed(text: str, kind: str = "string") -> Place:
    return Place((text,), Shape(kind))


def choice(condition: Logic, if_true: Value, if_false: Value) -> Value:
    return (
        Choice(condition, if_true, if_false) if not isinstance(condition, bool) else if_true if condition else if_false
    )


def ask(value: Value, question: Question) -> Logic:
    """The question gets no Choice, and no Place that may be missing or is a list."""
    if isinstance(value, Choice):
        return either(value.condition, ask(value.if_true, question), ask(value.if_false, question))
    if not isinstance(value, Place):
        return question(value)
    if not value.path:
        return question(NULL)
    kind, is_sure = value.shape.type, value.has_value is True
    if kind == "list":
        if not (is_sure or value.shape.may_be_null) and question(Items(lambda _: False, "0")) == question(NULL):
            return question(items_of(value))
        return either(value.has_value, question(items_of(value.assumed)), is_sure or question(NULL))
    if is_sure or kind in ("map", "any"):
        return either(value.has_value, _of_present(value.assumed, question), is_sure or question(NULL))
    return value.passes(
        lambda text: _of_present(value.assumed if text == value.assumed.text else _like(value, text), question),
        if_missing=question(NULL),
    )


def _like(place: Place, text: str) -> Place:
    return Place((text,), place.shape, is_plain=place.is_plain)


def _of_present(place: Place, question: Question) -> Logic:
    return question(Flag(holds(place.text)) if place.shape.type == "boolean" else place)


def items_of(value: Value) -> Items:
    """For a value that is known to be a list."""
    if isinstance(value, Constant):
        listed = value.value
        return Items(lambda question: any_of(*(question(Constant(item)) for item in listed)), str(len(listed)))
    if isinstance(value, Place):
        return Items(value.some, f"size({value.or_else('[]')})")
    assert isinstance(value, Items)
    return value


def type_of(value: Value) -> str:
    """For a value that `ask` gives to a question."""
    if isinstance(value, Record | Choice):
        raise LeftOut("it uses one of Kyverno's variables as a whole")
    if isinstance(value, Place):
        return "string" if value.shape.type == "quantity" else value.shape.type
    if isinstance(value, Constant):
        names = {str: "string", bool: "boolean", int: "integer", float: "number", list: "list", dict: "map"}
        return names.get(type(value.value), "null")
    return {Flag: "boolean", Items: "list", Count: "integer"}[type(value)]


def known_type_of(value: Value) -> str:
    if (kind := type_of(value)) in ("any", "int-or-string", "number"):
        raise LeftOut("it queries a field whose type is not known, or not fixed", "a CEL rule")
    return kind


def is_a(value: Value, *kinds: str) -> Logic:
    return ask(value, lambda found: known_type_of(found) in kinds)


def is_null(value: Value) -> Logic:
    return ask(value, lambda found: found == NULL)


def some_of(value: Value, question: Question) -> Logic:
    """What is not a list has no items."""
    return ask(value, lambda found: known_type_of(found) == "list" and items_of(found).some(question))


def is_truthy(value: Value) -> Logic:
    def question(found: Value) -> Logic:
        if isinstance(found, Constant):
            return found.value is not False and found.value not in (None, "", [], {})
        if isinstance(found, Flag):
            return found.holds
        kind = known_type_of(found)
        if isinstance(found, Place) and kind != "integer":
            return compared(found.text, "!=", '""') if kind == "string" else found.some(lambda _: True)
        return kind == "integer" or items_of(found).some(lambda _: True)

    return ask(value, question)


def compare_number(value: Value, sign: str, number: int) -> Logic:
    """For an integer that is not a constant."""
    if isinstance(value, Place):
        return compared(value.text, sign, str(number))
    assert isinstance(value, Count)
    if (sign, number) in ((">", 0), (">=", 1), ("!=", 0), ("==", 0), ("<", 1), ("<=", 0)):
        has_any = value.of.some(lambda _: True)
        return has_any if sign in (">", ">=", "!=") else negated(has_any)
    if not value.of.size:
        raise LeftOut("it counts the results of a query", "a CEL rule")
    return compared(value.of.size, sign, str(number))
