"""Translating the `mutate` of a classic Kyverno rule, if `cel-patch` can give the same object."""

from collections.abc import Iterator
from typing import Any, Literal

from webhookd.cel.writing import literal
from webhookd.documents.parser import parse_documents
from webhookd.importing.exactness import LeftOut, Strict, shaped
from webhookd.importing.patterns import ADD, PLAIN, anchor_of, refuse_variables
from webhookd.importing.places import Place
from webhookd.kube.objects import CONTAINER_LISTS, Object

_BY_HAND = "cel-patch, a default-* built-in or inject-container"
_EVERY_CONTAINER = ({"(name)": "*"}, {"(name)": "?*"})


class _Mutate(Strict):
    patch_strategic_merge: dict[str, Any] | None = None
    patches_json6902: str = ""


class _Operation(Strict):
    op: Literal["add", "remove", "replace", "move", "copy", "test"]
    path: str
    value: Any = None


def patch_of(given: Object, obj: Place) -> Object:
    """Return the parameters of `use: cel-patch`."""
    if given.get("targets"):
        raise LeftOut("it changes other objects", "a leader task")
    if "foreach" in given or "{{" in str(given):
        raise LeftOut("it mutates in a loop, or with variables", _BY_HAND)
    refuse_variables(given)
    mutate = shaped({key: item for key, item in given.items() if item}, _Mutate, "mutate")
    if mutate.patch_strategic_merge and not mutate.patches_json6902:
        return {"set": list(_merged(mutate.patch_strategic_merge, obj, ""))}
    listed = [document.data for document in parse_documents(mutate.patches_json6902, "patchesJson6902")]
    operations = shaped(listed[0] if len(listed) == 1 else listed, list[_Operation], "patchesJson6902")
    steps: Object = {}
    for one in operations:
        keys = [key.replace("~1", "/").replace("~0", "~") for key in one.path.split("/")[1:]]
        place, path = obj, ""
        for key in keys:
            if place.shape.type != "map" or one.op not in ("add", "remove") or key.isdecimal() or key == "-":
                raise LeftOut(f"it has a JSON patch to {one.op} {one.path}, which depends on what is there", _BY_HAND)
            place, path = place[key], _longer(path, key)
        if one.op == "add":
            steps.setdefault("set", []).append({"path": path, "value": literal(one.value)})
        else:
            steps.setdefault("remove", []).append(path)
    return steps


def _longer(path: str, key: str) -> str:
    if {*key} & {*"[]'\"*"}:
        raise LeftOut(f"it changes the key {key!r}, which a path cannot name", "Python")
    return f"{path}.{key}".lstrip(".") if key.isalnum() and key.isascii() else f"{path}['{key}']"


def _merged(patch: Object, place: Place, path: str) -> Iterator[Object]:
    for written, value in patch.items():
        anchor, key = anchor_of(written)
        inner, longer = place[key], _longer(path, key)
        if anchor not in (PLAIN, ADD) or key.startswith("$") or value in (None, {}, []):
            raise LeftOut(f"its patch has the condition or directive {written}, or an empty value", _BY_HAND)
        if anchor == ADD and (("(" in str(value) and isinstance(value, dict | list)) or inner.shape.may_be_null):
            raise LeftOut(f"its patch has an anchor inside {written}", _BY_HAND)
        if anchor == ADD:
            yield {"path": longer, "value": inner.or_else(literal(value))}
        elif isinstance(value, dict):
            yield from _merged(value, inner, longer)
        elif not isinstance(value, list):
            yield {"path": longer, "value": literal(value)}
        elif key in CONTAINER_LISTS and len(value) == 1 and _is_for_every_container(value[0]):
            rest = {name: item for name, item in value[0].items() if name != "(name)"}
            yield from _merged(rest, Place(("item",), inner.shape.of(None)), f"{longer}[*]")
        else:
            raise LeftOut(f"its patch merges into the list {key}", _BY_HAND)


def _is_for_every_container(item: Any) -> bool:
    return isinstance(item, dict) and {"(name)": item.get("(name)")} in _EVERY_CONTAINER
