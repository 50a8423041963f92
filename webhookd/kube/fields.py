"""Comparing a value with the fields that Kubernetes declares for it. scripts/generate_api.py writes fields.json."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from webhookd.errors import closest
from webhookd.field_paths import child_path
from webhookd.kube.objects import Object
from webhookd.kube.quantity import parse_quantity

CONTAINER, VOLUME, POD_TEMPLATE = "core.v1.Container", "core.v1.Volume", "core.v1.PodTemplateSpec"
# An object of any kind, of which only the metadata is known.
ANY_OBJECT, METADATA = "object", "meta.v1.ObjectMeta"
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]*=?[\r\n]*=?[\r\n]*")
_SCALARS: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "text; put it in quotes"),
    "bytes": ((str,), "text in base64"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
    "int-or-string": ((int, str), "a whole number or text"),
    "quantity": ((int, float, str), "a quantity, such as 500m or 128Mi"),
}


class _Declared(msgspec.Struct):
    kinds: dict[str, str]  # the type of each `apiVersion/kind`
    types: dict[str, dict[str, str]]  # `[]T` is a list of T, and `{}T` a map of T
    required: dict[str, list[str]]


class FieldProblem(NamedTuple):
    fault: Literal["shape", "missing", "unknown"]
    field: str
    message: str


@cache
def _declared() -> _Declared:
    return msgspec.json.decode(Path(__file__).with_name("fields.json").read_bytes(), type=_Declared)


def type_of_kind(api_version: str, kind: str) -> str | None:
    """Return None unless Kubernetes itself serves it."""
    return _declared().kinds.get(f"{api_version}/{kind}")


def type_of_part(type_name: str, key: str | None) -> str | None:
    """Return the type of a field, of a map's value or, with no key, of any item. None means that it is not known."""
    if type_name.startswith(("[]", "{}")):
        return type_name[2:]
    if type_name == ANY_OBJECT:
        return METADATA if key == "metadata" else None
    return _declared().types.get(type_name, {}).get(key or "")


def fields_of(type_name: str) -> Collection[str]:
    return _declared().types.get(type_name, {}).keys()


def is_required(type_name: str, key: str | None) -> bool:
    return key in _declared().required.get(type_name, ())


def object_problems(obj: Object) -> list[FieldProblem]:
    type_name = type_of_kind(obj["apiVersion"], obj["kind"])
    return list(field_problems(obj, type_name)) if type_name else []


def field_problems(value: Any, type_name: str, path: str = "") -> Iterator[FieldProblem]:
    if value is None or type_name == "any":
        return
    if type_name in _SCALARS:
        if not _is_scalar(value, type_name):
            yield FieldProblem("shape", path, f"{path} must be {_SCALARS[type_name][1]}")
    elif type_name.startswith("[]"):
        if not isinstance(value, list | tuple):
            yield FieldProblem("shape", path, f"{path} must be a list; start each item with `- `")
            return
        for index, item in enumerate(value):
            # Go reads a null item as an empty one.
            item = {} if item is None and type_name[2:] in _declared().types else item
            yield from field_problems(item, type_name[2:], f"{path}[{index}]")
    elif not isinstance(value, dict):
        yield FieldProblem("shape", path, f"{path or 'it'} must be a mapping")
    elif type_name.startswith("{}"):
        for key, item in value.items():
            yield from field_problems(item, type_name[2:], child_path(path, key))
    else:
        yield from _struct_problems(value, type_name, path)


def _struct_problems(value: dict[str, Any], type_name: str, path: str) -> Iterator[FieldProblem]:
    fields = _declared().types[type_name]
    for key, item in value.items():
        if (inner := fields.get(key)) is None:
            hint = f"; did you mean {meant!r}?" if (meant := closest(key, fields)) else ""
            yield FieldProblem("unknown", child_path(path, key), f"unknown field {child_path(path, key)!r}{hint}")
        elif inner != "string" or type(item) is not str:
            yield from field_problems(item, inner, f"{path}.{key}" if path else key)
    for key in _declared().required.get(type_name, ()):
        if value.get(key) is None or (key == "containers" and not value[key]):
            yield FieldProblem("missing", child_path(path, key), f"{child_path(path, key)} is required; add it")


def _is_scalar(value: Any, type_name: str) -> bool:
    # kubectl turns YAML into JSON, which writes 2.0 as 2.
    is_whole = type(value) is float and value.is_integer()
    if (int if is_whole else type(value)) not in _SCALARS[type_name][0]:
        return isinstance(value, str) and str in _SCALARS[type_name][0]
    if type_name == "bytes":
        return bool(_BASE64.fullmatch(value))
    try:
        return type_name != "quantity" or parse_quantity(value) is not None
    except ValueError:
        return False
