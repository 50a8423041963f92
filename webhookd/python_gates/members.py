"""Reading `value.name`, and calling a function or a method that Python or webhookd provides."""

import importlib
import inspect
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, EnumType
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from webhookd.admission.violation import Violation
from webhookd.kinds.view import View
from webhookd.kube.images import Image
from webhookd.policy.cache import Cache
from webhookd.python_gates import containers, edits, functions, images, request, texts, views
from webhookd.python_gates.constants import CONTAINERS, folded
from webhookd.python_gates.sight import Run
from webhookd.python_gates.source import is_patched, known_name
from webhookd.python_gates.values import (
    SCALARS,
    Acts,
    Cell,
    Collection,
    Const,
    Data,
    Method,
    ParsedImage,
    Request,
    Text,
    Unseen,
    Value,
)

# Methods of a constant string whose results are small.
_FOLDED = {*texts.METHODS, "join", "title", "capitalize", "splitlines", "find", "index"}
_DESCRIPTORS = ("_tuplegetter", "member_descriptor")
_MISSING: Any = object()

# It is told a name and its value, and raises Unseen if that may change.
Vouch = Callable[[str, object], None]


def attribute_of(run: Run, owner: Value, name: str, vouch: Vouch) -> Value:
    if name.startswith("__"):
        raise Unseen("a gate cannot read that attribute")
    if isinstance(owner, Cell | Collection | Text):
        return Method(owner, name)
    match value := run.load(owner):
        case Request():
            return request.attribute_of(run, value, name)
        case ParsedImage() if not is_patched(Image):
            return images.attribute_of(run, value, name)
        case Data():
            return views.attribute_of(run, value, name) if value.view else Method(value, name)
        case Const():
            return _of_an_object(run, value, name, vouch)
    raise Unseen("a gate cannot read that attribute")


def _of_an_object(run: Run, owner: Const, name: str, vouch: Vouch) -> Value:
    """Look it up as Python would, but run no descriptor and no `__getattr__` of the author's."""
    thing, own_class = owner.value, type(owner.value)
    if own_class is Cache:
        raise Unseen("it reads a cache")
    if own_class in (*SCALARS, *CONTAINERS, re.Pattern, logging.Logger, logging.RootLogger):
        return Method(owner, name)
    if own_class is EnumType and name in thing.__members__:
        return Const(thing[name])
    is_of_enum = name in ("name", "value") and inspect.getattr_static(thing, name, None) is vars(Enum)[name]
    if is_of_enum and type(own_class) is EnumType and type(held := vars(thing)[f"_{name}_"]) in SCALARS:
        return Const(held)
    if own_class is ModuleType:
        if thing.__name__ == "webhookd.kinds" and name not in vars(thing):
            thing = importlib.import_module("webhookd.kinds.generated")
        found = vars(thing).get(name, _MISSING)
    else:
        found = inspect.getattr_static(thing, name, _MISSING)
    is_class = issubclass(own_class, type)
    if found is _MISSING or any(
        "__getattribute__" in vars(base) and not known_name(base) for base in own_class.__mro__
    ):
        raise Unseen("a gate cannot read that attribute")
    is_of_class = own_class is not ModuleType and any(
        vars(base).get(name) is found for base in (thing if is_class else own_class).__mro__
    )
    if is_of_class and hasattr(type(found), "__get__"):
        vouch(name, found)
        if type(found) is staticmethod or (is_class and type(found) is FunctionType):
            return Const(getattr(found, "__func__", found))
        if type(found) is FunctionType and not is_class:
            return Method(owner, name, Const(found))
        if type(found) is property and not is_class:
            return run.call(Const(found.fget), [owner], {})
        if is_class or type(found).__name__ not in _DESCRIPTORS:
            raise Unseen("a gate cannot read that attribute")
        try:
            found = found.__get__(thing)
        except AttributeError:
            raise Unseen("the attribute is not set") from None
    vouch(name, found)
    return Const(found)


def _apply(model: Callable[..., Value], run: Run, values: Sequence[Value], named: Mapping[str, Value]) -> Value:
    functions.refuse_wrong_arguments(model, [run, *values], named)
    return model(run, *values, **named)


def call_provided(run: Run, function: object, values: Sequence[Value], named: Mapping[str, Value]) -> Value:
    if function is Violation and not is_patched(Violation):
        return _apply(functions.make_violation, run, values, named)
    if type(function) is type and issubclass(function, View) and function.__module__ == "webhookd.kinds.generated":
        return _apply(lambda run, data, /: views.make_view(run, function, run.load(data)), run, values, named)
    if model := functions.FUNCTIONS.get(known_name(function)):
        return _apply(model, run, values, named)
    raise Unseen


def call_method(run: Run, method: Method, values: Sequence[Value], named: Mapping[str, Value]) -> Value:
    owner, name = method.owner, method.name
    constant = owner.value if isinstance(owner, Const) else None
    if isinstance(owner, Request):
        raise Acts  # `warn`
    if (
        type(constant) in (logging.Logger, logging.RootLogger)
        and name in functions.LOG_LEVELS
        and name not in vars(constant)
    ):
        return _apply(functions.log, run, values, named)
    if type(constant) is re.Pattern and name in ("match", "fullmatch", "search"):
        return _apply(lambda run, string, /: texts.matches(run, name, owner, run.load(string)), run, values, named)
    if isinstance(owner, ParsedImage):
        return _apply(images.is_from, run, [owner, *values], named)
    if (
        type(constant) is str
        and not named
        and name in _FOLDED
        and (found := folded(run, getattr(constant, name), values))
    ):
        return found
    if type(constant) is str and name == "format":
        fill = partial(_format, constant, len(values), list(named))
        return texts.filled_in(run, constant, [*values, *named.values()], fill)
    # Python's own methods take keywords only here.
    if named and name not in ("split", "rsplit", "update"):
        raise Unseen("a gate cannot follow it with those arguments")
    if name == "join":
        return _apply(functions.join, run, [owner, *values], {})
    if model := texts.METHODS.get(name):
        return _apply(model, run, [run.load(owner), *map(run.load, values)], named)
    if model := containers.METHODS.get(name) or edits.METHODS.get(name):
        return _apply(model, run, [owner, *values], named)
    raise Unseen


def _format(template: str, count: int, names: Sequence[str], *values: str) -> str:
    return template.format(*values[:count], **dict(zip(names, values[count:], strict=True)))
