"""What the API server does to a custom resource with its CRD's schema: dropping fields, and filling in defaults."""

import copy
from collections.abc import Callable
from typing import Any

from webhookd.kube.objects import Object

_OBJECT_FIELDS = ("apiVersion", "kind", "metadata")
_KEEPS_UNKNOWN, _EMBEDDED = "x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource"


def apply_schema(obj: Object, schema: Any, decode_embedded: Callable[[Object], Object]) -> Object:
    """Return a changed copy. A value of the wrong type is left as it is."""

    def apply(value: Any, schema: Any, *, keeps_unknown: bool = False, is_root: bool = False) -> Any:
        schema = schema if isinstance(schema, dict) else {}
        if value is None and not schema.get("nullable"):
            value = copy.deepcopy(schema.get("default"))
        keeps_unknown = keeps_unknown or bool(schema.get(_KEEPS_UNKNOWN))
        if isinstance(value, list):
            return [apply(item, schema.get("items"), keeps_unknown=keeps_unknown) for item in value]
        if not isinstance(value, dict):
            return value
        declared = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        defaulted = (key for key, inner in declared.items() if isinstance(inner, dict) and "default" in inner)
        kept = {}
        for key, item in (value | {key: value.get(key, declared[key]["default"]) for key in defaulted}).items():
            inner = declared.get(key, schema.get("additionalProperties"))
            if (key in _OBJECT_FIELDS and (is_root or schema.get(_EMBEDDED))) or (inner is None and keeps_unknown):
                kept[key] = item
            elif inner is True or (
                isinstance(inner, dict) and (item is not None or inner.get("nullable") or "default" in inner)
            ):
                kept[key] = apply(item, inner)
        return decode_embedded(kept) if schema.get(_EMBEDDED) and "metadata" in kept else kept

    applied: Object = apply(obj, schema, is_root=True) if isinstance(schema, dict) else obj
    return applied
