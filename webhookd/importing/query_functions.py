"""The JMESPath functions that can be translated. An argument of the wrong type, even null, is an error."""

from collections.abc import Callable, Sequence

from webhookd.cel.writing import literal
from webhookd.importing.exactness import LeftOut, differs
from webhookd.importing.logic import Logic, compared, holds, negated
from webhookd.importing.places import Place
from webhookd.importing.query_values import (
    NULL,
    Choice,
    Constant,
    Count,
    Flag,
    Items,
    Result,
    Value,
    ask,
    choice,
    compare_number,
    computed,
    is_a,
    items_of,
    known_type_of,
    some_of,
    type_of,
)


def text_of(value: Value) -> str:
    if not isinstance(value, Constant | Place):
        raise LeftOut("it compares two computed values", "a CEL rule")
    return literal(value.value) if isinstance(value, Constant) else value.text


def is_equal(left: Value, right: Value) -> Logic:
    def question(one: Value, other: Value) -> Logic:
        if NULL in (one, other) or known_type_of(one) != known_type_of(other):
            return one == other
        if isinstance(one, Constant):
            return one == other if isinstance(other, Constant) else question(other, one)
        if isinstance(other, Constant) and isinstance(one, Flag):
            return one.holds if other.value else negated(one.holds)
        if isinstance(other, Constant) and isinstance(one, Count):
            return compare_number(one, "==", other.value)
        return compared(text_of(one), "==", text_of(other))

    return ask(left, lambda one: ask(right, lambda other: question(one, other)))


def call(name: str, arguments: Sequence[Value]) -> Result:
    if name in _OF_ONE and len(arguments) == 1:
        kinds, function = _OF_ONE[name]
        return Result(_mapped(arguments[0], kinds, function), fails=negated(is_a(arguments[0], *kinds)))
    if name not in _TESTS or len(arguments) != 2:
        raise LeftOut(f"it calls {name}()", "a CEL rule, or Python")
    subject, given = reversed(arguments) if name == "regex_match" else arguments
    if not (isinstance(given, Constant) and isinstance(given.value, str)):
        raise LeftOut(f"it calls {name}() with something other than constant text", "a CEL rule")

    def question(found: Value) -> Logic:
        if type_of(found) == "list":
            return name == "contains" and some_of(found, lambda item: is_equal(item, given))
        if name == "regex_match" and type_of(found) == "integer":
            raise LeftOut("it matches a number against a pattern", "a CEL rule")
        return known_type_of(found) == "string" and holds(f"{text_of(found)}.{_TESTS[name]}({literal(given.value)})")

    fails = negated(is_a(subject, "string", *["list"] * (name == "contains")))
    return Result(Flag(ask(subject, question)), fails=fails)


def _mapped(value: Value, kinds: Sequence[str], function: Callable[[Value], Value]) -> Value:
    """Its value where it fails is null."""
    if isinstance(value, Choice):
        return choice(value.condition, *(_mapped(one, kinds, function) for one in (value.if_true, value.if_false)))
    if isinstance(value, Place) and value.has_value is not True:
        return choice(value.has_value, _mapped(value.assumed, kinds, function) if value.path else NULL, NULL)
    return function(value) if known_type_of(value) in kinds else NULL


def _keys(value: Value) -> Value:
    if isinstance(value, Constant):
        return Constant(list(value.value))
    assert isinstance(value, Place)
    return Items(value.some, f"size({value.text})")


def _values(value: Value) -> Value:
    if isinstance(value, Constant):
        return Constant(list(value.value.values()))
    assert isinstance(value, Place)
    return Items(lambda question: value.some(lambda key: question(value.at(key))), f"size({value.text})")


def _length(value: Value) -> Value:
    if isinstance(value, Constant):
        return Constant(len(value.value))
    if type_of(value) == "string":
        return computed(f"size({text_of(value)})", "integer")
    return Count(items_of(_keys(value) if type_of(value) == "map" else value))


def _recased(method: str) -> Callable[[Value], Value]:
    def recased(value: Value) -> Value:
        differs("only ASCII letters change their case")
        return computed(f"{text_of(value)}.{method}()")

    return recased


_OF_ONE: dict[str, tuple[tuple[str, ...], Callable[[Value], Value]]] = {
    "keys": (("map",), _keys),
    "values": (("map",), _values),
    "length": (("string", "list", "map"), _length),
    "to_upper": (("string",), _recased("upperAscii")),
    "to_lower": (("string",), _recased("lowerAscii")),
}
_TESTS = {"contains": "contains", "starts_with": "startsWith", "ends_with": "endsWith", "regex_match": "matches"}
