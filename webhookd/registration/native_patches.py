"""From a mutator's edits to CEL that gives them as a list of JSONPatch."""

import re
from collections.abc import Sequence

from webhookd.cel.writing import literal, lookup
from webhookd.policy.native_form import EACH, Edit, Path

_PATCH = re.compile(r'"(?:[^"\\]|\\.)*"|JSONPatch\{op: |, path: |, value: ')


def patches_of(edits: Sequence[Edit]) -> str:
    """A path may hold EACH once."""
    parents: dict[Path, tuple[str, list[str]]] = {}  # what each starts as, and when it is needed
    for edit in (edit for edit in edits if edit.action != "remove"):
        holder = edit.path if edit.action == "append" else edit.path[:-1]
        for end in range(len(_list_of(edit.path)) + 2 if EACH in edit.path else 1, len(holder) + 1):
            is_list = end == len(holder) and edit.action != "set"
            parents.setdefault(holder[:end], ("[]" if is_list else "{}", []))[1].append(edit.when)
    patches = [
        _patch("add", path, empty, f"!{_at(path)}.hasValue() && ({' || '.join(dict.fromkeys(needs))})")
        for path, (empty, needs) in parents.items()
        if path not in (("spec",), ("metadata",))
    ]
    for edit in edits:
        if edit.action == "remove":
            patches.append(_patch("remove", edit.path, "", f"{_at(edit.path)}.hasValue() && ({edit.when})"))
        else:
            patches.append(
                _patch("add", (*edit.path, "-") if edit.action == "append" else edit.path, edit.value, edit.when)
            )
    return " +\n".join(patches)


def with_plain_maps(step: str) -> str:
    """Return it for our own evaluator, which has no JSONPatch type."""
    plain = {"JSONPatch{op: ": "{'op': ", ", path: ": ", 'path': ", ", value: ": ", 'value': "}
    return _PATCH.sub(lambda found: plain.get(found[0], found[0]), step)


def _list_of(path: Path) -> Path:
    return path[: path.index(EACH)]


def _at(path: Path) -> str:
    return lookup("item", path[path.index(EACH) + 1 :]) if EACH in path else lookup("object", path)


def _pointer(path: Path) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)


def _patch(op: str, path: Path, value: str, when: str) -> str:
    ending = f", value: {value}}}" if value else "}"
    if EACH not in path:
        return f'({when} ? [JSONPatch{{op: "{op}", path: {literal(_pointer(path))}{ending}] : [])'
    items, rest = _list_of(path), path[path.index(EACH) + 1 :]
    pointer = f"{literal(_pointer(items) + '/')} + string(position) + {literal(_pointer(rest))}"
    patch = f'JSONPatch{{op: "{op}", path: {pointer}{ending}'
    return f"dyn({lookup('object', items)}.orValue([])).transformList(position, item, {when}, {patch})"
