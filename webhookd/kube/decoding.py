"""A built-in kind as the API server decodes it. scripts/generate_decoding.py writes decoding.json."""

import base64
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from webhookd.kube.custom_resources import apply_schema
from webhookd.kube.dependent_defaults import FILLERS
from webhookd.kube.fields import METADATA
from webhookd.kube.objects import Object
from webhookd.kube.quantity import canonical_quantity

_Decoder = Callable[[Any], Any]


class Undecodable(Exception):
    """The API server would refuse the object. Its arguments are the keys that lead to the value."""

    def __str__(self) -> str:
        return f"the API server cannot read {'.'.join(map(str, self.args)) or 'it'}; correct its type or its format"


class _Struct(msgspec.Struct):
    fields: dict[str, str]  # the type of each: `[]T` is a list of T, and `{}T` a map of T
    absent: dict[str, Any] = {}  # what a field becomes if it is left out or null
    kept: frozenset[str] = frozenset()  # any other field is taken as left out if it is blank, zero, false or empty


class Kind(msgspec.Struct):
    type: str
    stamps: tuple[str, ...]  # the keys of the metadata that a new object is given


class _Table(msgspec.Struct):
    kubernetes: str
    kinds: dict[str, Kind]  # by `apiVersion/kind`
    types: dict[str, _Struct]  # `T#2` is a T with other defaults, as a Pod's spec has beside a template's


@cache
def table() -> _Table:
    return msgspec.json.decode(Path(__file__).with_name("decoding.json").read_bytes(), type=_Table)


def known_kind(obj: Object) -> Kind | None:
    """Return None for a custom kind, and for a version that the table's Kubernetes does not serve."""
    return table().kinds.get(f"{obj.get('apiVersion')}/{obj.get('kind')}")


def decode_object(obj: Object, schema: Any = None) -> Object:
    """Of any other kind, only the metadata is decoded, and what the `schema` of its CRD says. Raises Undecodable."""
    if kind := known_kind(obj):
        decoded: Object = decode(obj, kind.type)
        return decoded
    return _with_metadata(apply_schema(obj, schema, _with_metadata))


def _with_metadata(obj: Object) -> Object:
    return obj | {"metadata": decode(obj.get("metadata") or {}, METADATA)}


def decode(value: Any, type_name: str) -> Any:
    """Return a changed copy. A field that the table lacks is kept, since it may be newer. Raises Undecodable."""
    try:
        return _decoder(type_name)(value)
    except (ValueError, RecursionError):
        raise Undecodable from None


@cache
def _decoder(type_name: str) -> _Decoder:
    if type_name.startswith(("[]", "{}")):
        return partial(_list if type_name[0] == "[" else _map, type_name[2:])
    return _SCALARS.get(type_name) or _struct_decoder(type_name)


def _struct_decoder(type_name: str) -> _Decoder:
    struct, filler = table().types[type_name], FILLERS.get(type_name.partition("#")[0])
    fields, absent, kept = struct.fields, struct.absent.items(), struct.kept

    def decode_struct(value: Any) -> Object:
        decoded = {}
        for key, item in _expect(dict, value).items():
            inner = fields.get(key)
            if item is None or not (item or key in kept or (inner is None and item != [])):
                continue
            try:
                decoded[key] = item if inner == "string" and type(item) is str else _decoder(inner or "any")(item)
            except (ValueError, OverflowError):
                raise Undecodable(key) from None
            except Undecodable as error:
                raise Undecodable(key, *error.args) from None
        for key, item in absent:
            if key not in decoded:
                decoded[key] = _decoder(fields[key])(item) if type(item) in (dict, list) else item
        if filler:
            filler.fill(decoded)
        return decoded

    return decode_struct


def _list(item_type: str, value: Any) -> list[Any]:
    return [_item(item_type, item) for item in _expect(list, list(value) if type(value) is tuple else value)]


def _map(item_type: str, value: Any) -> Object:
    return {key: _item(item_type, item) for key, item in _expect(dict, value).items()}


def _item(item_type: str, item: Any) -> Any:
    """Go cannot leave out an item of a list or a map, so it reads a null one as zero."""
    if item is None and (item := _zero_of(item_type)) is None:
        return None
    return _decoder(item_type)(item)


def _zero_of(type_name: str) -> Any:
    if type_name in _SCALARS or type_name.startswith(("[]", "{}")):
        return _ZEROS.get(type_name)
    return {}


def _expect(wanted: Any, value: Any) -> Any:
    if not isinstance(value, wanted) or (type(value) is bool and wanted is not bool):
        raise ValueError
    return value


def _number(wanted: Any, value: Any) -> Any:
    return _expect(wanted, int(value) if type(value) is float and value.is_integer() else value)


def _quantity(value: Any, *, in_thousandths: bool = False) -> str:
    return canonical_quantity(_number(str | int | float, value), in_thousandths=in_thousandths)


def _time(precision: str, value: Any) -> str:
    moment = datetime.fromisoformat(_expect(str, value)).astimezone(UTC)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return list(map(_copy, value)) if isinstance(value, list) else value


def _schema_or_else(value: Any) -> Any:
    """In a CRD, `items` and a few more hold a schema, or else a boolean or a list."""
    return _decoder("apiextensions.v1.JSONSchemaProps")(value) if isinstance(value, dict) else _copy(value)


_SCALARS: dict[str, _Decoder] = {
    "string": partial(_expect, str),
    "boolean": partial(_expect, bool),
    "integer": partial(_number, int),
    "number": partial(_number, int | float),
    "int-or-string": partial(_number, int | str),
    "quantity": _quantity,
    "rounded-quantity": partial(_quantity, in_thousandths=True),
    "bytes": lambda value: base64.b64encode(base64.b64decode(_expect(str, value))).decode(),
    "time": partial(_time, "seconds"),
    "micro-time": partial(_time, "microseconds"),
    "schema-or-else": _schema_or_else,
    "any": _copy,
}
_ZEROS = {"string": "", "boolean": False} | dict.fromkeys(
    ("integer", "number", "int-or-string", "quantity", "rounded-quantity"), 0
)
