"""What the API server does to a custom resource with its CRD's schema: dropping fields, and filling in defaults."""

import copy
from typing import Any

_OBJECT_FIELDS = ("apiVersion", "kind", "metadata")


def apply_schema(value: Any, schema: Any, *, is_resource: bool = False) -> Any:
    """Return a changed copy. A value of the wrong type is left as it is."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [apply_schema(item, schema.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    declared = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    kept = {}
    for key, item in value.items():
        inner = declared.get(key, schema.get("additionalProperties"))
        if key in _OBJECT_FIELDS and (is_resource or schema.get("x-kubernetes-embedded-resource")):
            kept[key] = item
        elif isinstance(inner, dict):
            if item is not None or inner.get("nullable"):
                kept[key] = apply_schema(item, inner)
        elif inner or schema.get("x-kubernetes-preserve-unknown-fields"):
            kept[key] = item
    for key, inner in declared.items():
        if key not in kept and isinstance(inner, dict) and "default" in inner:
            kept[key] = apply_schema(copy.deepcopy(inner["default"]), inner)
    return kept
