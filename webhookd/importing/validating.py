"""Translating the `validate` of a classic Kyverno rule that has a pattern, a `deny` or a `foreach`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from webhookd.cel.writing import literal
from webhookd.importing.conditions import Decision, decide
from webhookd.importing.drafts import one_line
from webhookd.importing.exactness import LeftOut, Strict, differs, shaped
from webhookd.importing.logic import Logic, all_of, any_of, negated
from webhookd.importing.matching import REQUEST, USER, Write
from webhookd.importing.patterns import admitted_by
from webhookd.importing.places import MISSING, Place
from webhookd.importing.queries import VARIABLE, query, substituted
from webhookd.importing.query_values import (
    NULL,
    Constant,
    Record,
    Result,
    Value,
    ask,
    is_null,
    items_of,
    known_type_of,
)
from webhookd.kube.objects import Object


class Deny(Strict):
    conditions: Any = None


class Checks(Strict):
    pattern: Any = None
    any_pattern: list[Any] | None = None
    deny: Deny | None = None
    foreach: Sequence["ForEach"] = ()


class ForEach(Checks, kw_only=True):
    list: str
    element_scope: bool | None = None
    context: Sequence[dict[str, Any]] = ()
    preconditions: Any = None


class _Variable(Strict):
    value: Any = None
    jmes_path: str = ""


def variables_for(write: Write) -> Record:
    """On a deletion, Kyverno reads the old object where a variable says `request.object`."""
    kind = write.kind
    request: dict[str, Value] = {
        "object": write.object,
        "oldObject": Place(("oldObject",), kind.shape) if write.operation in ("UPDATE", "DELETE") else NULL,
        "operation": Constant(write.operation),
        "userInfo": USER,
    }
    fields: dict[str, Callable[[], Result]] = {key: partial(Result, value) for key, value in request.items()}
    namespace = REQUEST["namespace"].assumed if kind.namespaced else REQUEST["namespace"]
    fields["namespace"] = partial(Result, namespace, negated(namespace.has_key))
    if write.operation != "CREATE":  # a new object's name may be generated after the request was made
        fields["name"] = partial(Result, REQUEST["name"].assumed)
    return Record({"request": partial(Result, Record(fields))})


def with_context(entries: Sequence[dict[str, Any]], scope: Record) -> Record:
    for entry in entries:
        for source in sorted(entry.keys() - {"name", "variable"}):
            instead = "verify-images, or Python" if source == "imageRegistry" else "a Python policy with a cache"
            raise LeftOut(f"it looks something up ({source})", instead)
        variable = shaped(entry.get("variable"), _Variable, "a context's variable")
        scope = Record({**scope.fields, str(entry.get("name")): partial(_variable, variable, scope)})
    return scope


def _variable(variable: _Variable, scope: Record) -> Result:
    if variable.jmes_path and variable.value is not None:
        raise LeftOut("a context's variable has both `value` and `jmesPath`", "a CEL rule")
    found = query(variable.jmes_path, scope) if variable.jmes_path else substituted(variable.value, scope)
    return Result(found.value, fails=any_of(found.fails, is_null(found.value)))


def judged(checks: Checks, preconditions: Any, scope: Record, subject: Place, write: Write) -> Decision:
    """It holds where the write is admitted. `subject` is what a pattern is about."""
    wanted = decide(preconditions, scope, "preconditions")
    if wanted.holds is False:
        return Decision(True, wanted.fails)
    patterns = [checks.pattern] if checks.pattern is not None else checks.any_pattern
    if sum(map(bool, [checks.deny, patterns, checks.foreach])) != 1 or None not in (checks.pattern, checks.any_pattern):
        raise LeftOut("a rule does not have exactly one of pattern, anyPattern, deny, foreach, cel and podSecurity")
    if checks.deny:
        denied = decide(checks.deny.conditions, scope, "deny.conditions")
        inner = Decision(negated(denied.holds), denied.fails)
    elif patterns:
        inner = Decision(not subject.path or admitted_by(patterns, subject))
    else:
        each = [_for_each(loop, scope, subject, write) for loop in checks.foreach]
        inner = Decision(all_of(*(one.holds for one in each)), any_of(*(one.fails for one in each)))
    return Decision(any_of(negated(wanted.holds), inner.holds), any_of(wanted.fails, all_of(wanted.holds, inner.fails)))


def _for_each(loop: ForEach, scope: Record, subject: Place, write: Write) -> Decision:
    if write.operation == "DELETE" and "request.object" in loop.list:
        return Decision(True)  # in a list's query, it is null then
    listed = query(loop.list, scope)

    def of_element(element: Value) -> Decision:
        if element == NULL:
            return Decision(True)
        is_scoped = loop.element_scope is not False and known_type_of(element) == "map"
        has_pattern = loop.pattern is not None or loop.any_pattern
        if (loop.element_scope and not is_scoped) or (is_scoped and has_pattern and not isinstance(element, Place)):
            raise LeftOut("a foreach applies a pattern to something that is not a part of the object")
        inner = with_context(loop.context, Record({**scope.fields, "element": partial(Result, element)}))
        return judged(
            loop, loop.preconditions, inner, element if is_scoped and isinstance(element, Place) else subject, write
        )

    def some(test: Callable[[Decision], Logic]) -> Logic:
        def of_one(element: Value) -> Logic:
            return ask(element, lambda found: test(of_element(found)))

        def of_all(found: Value) -> Logic:
            return items_of(found).some(of_one) if known_type_of(found) == "list" else of_one(found)

        # Kyverno passes over a list whose query fails.
        return all_of(negated(listed.fails), ask(listed.value, of_all))

    if (fails := some(lambda one: one.fails)) is not False:
        differs("an element that lacks a field which the rule reads is refused; Kyverno 1.17 does so for the last only")
    return Decision(negated(some(lambda one: negated(one.holds))), fails)


def subject_of(write: Write) -> Place:
    """A pattern has nothing to judge in a deletion."""
    return MISSING if write.operation == "DELETE" else write.object


def message_of(text: str, scope: Record) -> Object:
    """A message with variables also gets a messageExpression, if they are all plain fields."""
    message: Object = {"message": (text := one_line(text))}
    if len(parts := VARIABLE.split(text)) == 1:
        return message
    with suppress(LeftOut):
        values = [query(part, scope).value if index % 2 else Constant(part) for index, part in enumerate(parts) if part]
        return message | {"messageExpression": " +\n".join(map(_as_text, values))}
    differs("a message shows its {{ variables }} as they are written")
    return message


def _as_text(value: Value) -> str:
    if isinstance(value, Constant) and isinstance(value.value, str):
        return literal(value.value)
    if isinstance(value, Place) and value.path and value.shape.type in ("string", "quantity"):
        return value.or_else('""')
    raise LeftOut("it is not text")
