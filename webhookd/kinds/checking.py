"""Checking a piece of a manifest against the generated types."""

from collections.abc import Mapping
from typing import Any

from webhookd.errors import suggest
from webhookd.field_paths import child_path
from webhookd.kinds.view import Shape, fields_of

_SCALARS = {"str": (str, "text; put it in quotes"), "int": (int, "a number"), "bool": (bool, "true or false")}


def shape_problem(value: Any, type_name: str) -> str | None:
    """The first unknown field or wrongly typed value, in words."""
    import webhookd.kinds.generated  # noqa: F401

    return _problem(value, Shape(type_name), "")


def _problem(value: Any, shape: Shape, path: str) -> str | None:
    children: list[tuple[str | int, Any, Shape]] = []
    if value is None:
        return None
    if (view := shape.view) is None:
        expected, words = _SCALARS.get(shape.name.removesuffix(" | None"), (object, ""))
        return None if isinstance(value, expected) else f"{path} must be {words}"
    if shape.name == "Items" and shape.inner:
        if not isinstance(value, list | tuple):
            return f"{path} must be a list"
        children += ((index, item, shape.inner) for index, item in enumerate(value))
    elif not isinstance(value, Mapping):
        return f"{path} must be a mapping"
    elif shape.inner:
        children += ((key, item, shape.inner) for key, item in value.items())
    else:
        fields = fields_of(view)
        for key, item in value.items():
            if key not in fields:
                return f"unknown field {child_path(path, key)!r}{suggest(key, fields)}"
            children.append((key, item, fields[key]))
    return next(filter(None, (_problem(item, inner, child_path(path, key)) for key, item, inner in children)), None)
