"""What can be told about a user's function before it runs."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from webhookd.errors import LoadError

T = TypeVar("T")
DEFINITIONS = "__webhookd_definitions__"
LOADED_TEXT = "__webhookd_text__"


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def yields(function: Callable[..., Any]) -> bool:
    function = inspect.unwrap(function)
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def keyword_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return those that `with:` in a policy file may fill."""
    every = inspect.signature(function, follow_wrapped=False).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in every.values()):
        every = inspect.signature(function).parameters  # a decorator passes them on
    return {name: parameter for name, parameter in every.items() if parameter.kind is parameter.KEYWORD_ONLY}


def check_signature(function: object, *arguments: str, may_take_keywords: bool = False) -> None:
    if not callable(function):
        raise LoadError(f"the decorator goes directly on a function, not on a {type(function).__name__}")
    try:
        keywords = keyword_parameters(function) if may_take_keywords else {}
        inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    except TypeError:
        name = getattr(function, "__name__", "function")
        raise LoadError(f"{name} has the wrong parameters; write it as {name}({', '.join(arguments)})") from None


def note_definition(definition: T) -> T:
    """Tell the module being run what it has made, only so that the loader can name one that was lost."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame:
        frame.f_globals.setdefault(DEFINITIONS, []).append((definition, frame.f_lineno))
    return definition


def origin_of(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)
