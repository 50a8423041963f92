"""Reading YAML values by their type hints, and turning the same hints into JSON Schema."""

from collections.abc import Collection, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from webhookd.documents.parser import Document
from webhookd.errors import suggest

_CONTAINERS: dict[type, str] = {dict: "a mapping", list: "a list"}


def read_value(document: Document, container: Any, key: Any, hint: Any, label: str) -> Any:
    """`container[key]` as the type that `hint` asks for. Raises LoadError with the line."""
    value, hint = container[key], _without_none(hint)
    origin, arguments = get_origin(hint), get_args(hint)
    written = document.as_written(container, key)

    def wrong(expected: str) -> Exception:
        found = "nothing" if value is None else _CONTAINERS.get(type(value), repr(value))
        return document.error(container, key, f"{label}: expected {expected}, found {found}")

    if hint is Any:
        return value
    if origin is Mapping:
        if not isinstance(value, dict):
            raise wrong("a mapping")
        return {name: read_value(document, value, name, arguments[1], f"{label}.{name}") for name in value}
    if origin is Sequence:
        if isinstance(value, list):
            return [read_value(document, value, index, arguments[0], label) for index in range(len(value))]
        if value is None or isinstance(value, dict):
            raise wrong("a list")
        return [read_value(document, container, key, arguments[0], label)]
    if hint is bool:
        flag = {"true": True, "false": False}.get(str(value).lower())
        if flag is None:
            raise wrong("true or false")
        return flag
    if hint is int:
        if not (str(value).isascii() and str(value).isdecimal() and len(str(value)) < 20):
            raise wrong("a whole number")
        return int(value)
    if value is None or isinstance(value, dict | list):
        raise wrong("text")
    text = written if written is not None else str(value)
    if origin is Literal:
        if text.lower() not in arguments:
            raise document.error(container, key, f"{label}: unknown value {text!r}{suggest(text, arguments)}")
        return text.lower()
    return text


def refuse_unknown(document: Document, mapping: dict[str, Any], known: Collection[str]) -> None:
    for key in mapping:
        if key not in known:
            raise document.error(mapping, key, f"unknown key {key!r}{suggest(key, known)}")


def read_required(document: Document, mapping: dict[str, Any], key: str, meaning: str) -> str:
    if key not in mapping or not (text := read_value(document, mapping, key, str, key).strip()):
        raise document.error(mapping, key, f"add `{key}:`, {meaning}")
    return str(text)


def quote_labels(document: Document, selector: Any) -> None:
    """Everything in a selector is text, so `enabled: true` and `version: 1.10` mean what they say."""
    if isinstance(selector, dict | list):
        for key in list(selector) if isinstance(selector, dict) else range(len(selector)):
            quote_labels(document, selector[key])
            if isinstance(selector[key], bool | int | float):
                selector[key] = document.as_written(selector, key) or str(selector[key])


def json_schema(hint: Any) -> dict[str, Any]:
    hint = _without_none(hint)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Mapping:
        return {"type": "object", "additionalProperties": json_schema(arguments[1])}
    if origin is Sequence:
        items = json_schema(arguments[0])
        listed = {"type": "array", "items": items}
        return listed if items.get("type") == "object" else {"anyOf": [listed, items]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if hint is Any:
        return {}
    return {"type": {bool: "boolean", int: ["integer", "string"]}.get(hint, ["string", "number", "boolean"])}


def _without_none(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return next(argument for argument in get_args(hint) if argument is not NoneType)
    return hint
