"""Kyverno's JMESPath queries, as far as CEL can say them exactly. In Kyverno's dialect a missing key is an error."""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from webhookd.importing.exactness import LeftOut
from webhookd.importing.kinds import Shape
from webhookd.importing.logic import Logic, all_of, any_of, compared, either, negated
from webhookd.importing.places import Place
from webhookd.importing.query_functions import call, is_equal
from webhookd.importing.query_values import (
    NULL,
    Choice,
    Constant,
    Flag,
    Items,
    Question,
    Record,
    Result,
    Value,
    ask,
    choice,
    compare_number,
    computed,
    is_a,
    is_null,
    is_truthy,
    items_of,
    known_type_of,
    some_of,
)

Node = dict[str, Any]
VARIABLE = re.compile(r"(?<!\\)\{\{((?:(?!\{\{).)*?)\}\}(?!\})", re.DOTALL)
# Each one multiplies the work of translating.
_MOST_PROJECTIONS = 6


def query(text: str, scope: Value) -> Result:
    if "{{" in text:
        raise LeftOut("it has one variable inside another", "a CEL rule")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree: Any = jmespath.compile(text.strip()).parsed
    except JMESPathError:
        raise LeftOut(f"the query {' '.join(text.split())[:80]!r} is not understood") from None
    if str(tree).count("projection'") > _MOST_PROJECTIONS:
        raise LeftOut("a query has too many projections", "a CEL rule")
    return _evaluate(tree, scope)


def substituted(given: Any, scope: Value) -> Result:
    """A constant, or text that is one variable."""
    if isinstance(given, str) and (whole := VARIABLE.fullmatch(given)):
        found = query(whole[1], scope)
        return Result(found.value, fails=any_of(found.not_found, found.fails))
    if "{{" in str(given) or "$(" in str(given):
        raise LeftOut("it has a variable inside other text, a list or another variable", "a CEL rule")
    return Result(Constant(given))


def _evaluate(node: Node, current: Value) -> Result:
    if not (step := _STEPS.get(node["type"])):
        raise LeftOut(f"a query has a {node['type'].replace('_', ' ')}", "a CEL rule")
    return step(node, current)


def _field(node: Node, current: Value) -> Result:
    key = node["value"]
    if isinstance(current, Choice):
        one, other = _field(node, current.if_true), _field(node, current.if_false)
        not_found = either(current.condition, one.not_found, other.not_found)
        return Result(choice(current.condition, one.value, other.value), not_found)
    if isinstance(current, Record):
        if key not in current.fields:
            raise LeftOut(f"it reads Kyverno's variable {key!r}", "a CEL rule, or Python")
        return current.fields[key]()
    if isinstance(current, Constant) and isinstance(current.value, dict):
        return Result(Constant(current.value.get(key)), key not in current.value)
    if isinstance(current, Place) and current.shape.type in ("map", "any"):
        return Result(current[key], all_of(current.has_value, negated(current[key].has_key)))
    return Result(NULL)


def _chain(node: Node, current: Value) -> Result:
    """A missing key ends it."""
    result = Result(current)
    for child in node["children"]:
        after, missing = _evaluate(child, result.value), result.not_found
        is_null_anyway = isinstance(after.value, Place) and child["type"] == "field"
        value = after.value if is_null_anyway else choice(missing, NULL, after.value)
        fails = any_of(result.fails, all_of(negated(missing), after.fails))
        result = Result(value, any_of(missing, after.not_found), fails)
    return result


def _pipe(node: Node, current: Value) -> Result:
    first = _evaluate(node["children"][0], current)
    second = _evaluate(node["children"][1], first.value)
    return Result(second.value, fails=any_of(first.fails, second.fails))


def _index(node: Node, current: Value) -> Result:
    if not (isinstance(current, Place) and current.shape.type == "list" and node["value"] >= 0):
        raise LeftOut("a query takes an item of a computed list", "a CEL rule")
    is_there = all_of(current.has_value, compared(f"size({current.assumed.text})", ">", str(node["value"])))
    return Result(choice(is_there, Place((f"{current.assumed.text}[{node['value']}]",), current.shape.of(None)), NULL))


def _listed(node: Node, current: Value) -> Result:
    parts = [_evaluate(child, current) for child in node["children"]]
    items = Items(lambda question: any_of(*(question(part.value) for part in parts)), str(len(parts)))
    return Result(choice(is_null(current), NULL, items), fails=any_of(*(part.fails for part in parts)))


def _flatten(node: Node, current: Value) -> Result:
    outer = _evaluate(node["children"][0], current)

    def some(question: Question) -> Logic:
        def of_one(found: Value) -> Logic:
            return items_of(found).some(question) if known_type_of(found) == "list" else question(found)

        return some_of(outer.value, lambda item: ask(item, of_one))

    is_flat = isinstance(outer.value, Place) and outer.value.shape.of(None).type not in ("list", "any")
    if is_flat and isinstance(outer.value, Place) and outer.value.shape.type == "list" and outer.fails is False:
        return Result(outer.value)
    return Result(choice(all_of(negated(outer.fails), is_a(outer.value, "list")), Items(some), NULL))


def _project(node: Node, current: Value) -> Result:
    source, right, *condition = node["children"]
    outer = _evaluate(source, current)
    if right["type"] == "identity" and not condition and isinstance(outer.value, Place):
        return Result(outer.value if known_type_of(outer.value) == "list" else NULL, fails=outer.fails)

    def chosen(item: Value) -> Result:
        found = _evaluate(condition[0], item) if condition else Result(Constant(True))
        return replace(found, value=Flag(is_truthy(found.value)))

    def some(question: Question) -> Logic:
        def of_one(item: Value) -> Logic:
            answer = ask(_evaluate(right, item).value, lambda found: found != NULL and question(found))
            return all_of(is_truthy(chosen(item).value), answer)

        return some_of(outer.value, of_one)

    def fails_on(item: Value) -> Logic:
        return any_of(chosen(item).fails, all_of(is_truthy(chosen(item).value), _evaluate(right, item).fails))

    # A filter takes an error on its left for null.
    is_list = all_of(negated(outer.fails), is_a(outer.value, "list"))
    fails = any_of(not condition and outer.fails, all_of(is_list, some_of(outer.value, fails_on)))
    return Result(choice(is_list, Items(some), NULL), fails=fails)


def _logical(node: Node, current: Value) -> Result:
    left, right = (_evaluate(child, current) for child in node["children"])
    is_or, value = node["type"] == "or_expression", left.value
    if is_or and right.value == Constant("") and isinstance(value, Place) and value.shape == Shape("string"):
        return Result(replace(computed(value.or_else('""')), is_plain=value.is_plain), fails=left.fails)
    if is_or and right.value == Constant([]) and is_a(value, "list", "null") is True:
        size = items_of(value).size if isinstance(value, Place) and not value.shape.may_be_null else ""
        return Result(Items(lambda question: some_of(value, question), size), fails=left.fails)
    stops = is_truthy(value) if is_or else negated(is_truthy(value))
    not_found = not is_or and all_of(negated(stops), right.not_found)
    return Result(choice(stops, value, right.value), not_found, any_of(left.fails, all_of(negated(stops), right.fails)))


def _not(node: Node, current: Value) -> Result:
    found = _evaluate(node["children"][0], current)
    return Result(Flag(negated(is_truthy(found.value))), fails=found.fails)


def _compare(node: Node, current: Value) -> Result:
    left, right = (_evaluate(child, current) for child in node["children"])
    fails, sign = any_of(left.fails, right.fails), {"lt": "<", "lte": "<=", "gt": ">", "gte": ">="}.get(node["value"])
    if not sign:
        same = is_equal(left.value, right.value)
        return Result(Flag(same if node["value"] == "eq" else negated(same)), fails=fails)
    if not (isinstance(right.value, Constant) and type(number := right.value.value) is int):
        raise LeftOut("a query compares with something other than a whole number", "a CEL rule")

    def question(found: Value) -> Logic:
        if isinstance(found, Constant) and found != NULL:
            raise LeftOut("a query compares a default with a number", "a CEL rule")
        return known_type_of(found) == "integer" and compare_number(found, sign, number)

    return Result(choice(is_a(left.value, "integer"), Flag(ask(left.value, question)), NULL), fails=fails)


def _call(node: Node, current: Value) -> Result:
    arguments = [_evaluate(child, current) for child in node["children"]]
    result = call(node["value"], [argument.value for argument in arguments])
    return replace(result, fails=any_of(*(argument.fails for argument in arguments), result.fails))


_STEPS: dict[str, Callable[[Node, Value], Result]] = {
    "identity": lambda _, current: Result(current),
    "current": lambda _, current: Result(current),
    "literal": lambda node, _: Result(Constant(node["value"])),
    "field": _field,
    "subexpression": _chain,
    "index_expression": _chain,
    "pipe": _pipe,
    "index": _index,
    "multi_select_list": _listed,
    "flatten": _flatten,
    "projection": _project,
    "filter_projection": _project,
    "or_expression": _logical,
    "and_expression": _logical,
    "not_expression": _not,
    "comparator": _compare,
    "function_expression": _call,
}
