"""Whether a default could make native mutation give another object than a replica would.

The API server fills in defaults after each native step, but only once after all the mutators of an entry.
"""

import copy
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from webhookd.admission.patch import diff
from webhookd.cel.errors import CelError, CompileError, TooMuchWork
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.kube.decoding import Undecodable, decode_object
from webhookd.kube.objects import Object
from webhookd.policy.native_form import EACH, Edit, NativeForm, Path

_SPEC = {"containers": [{"name": "a"}], "initContainers": [{"name": "b"}], "volumes": [{"name": "a"}]}
_BARE = {
    "pods": {"apiVersion": "v1", "kind": "Pod", "spec": _SPEC},
    "jobs": {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": _SPEC}}},
}
_ALWAYS_THERE = {"spec", "metadata", "template", "containers", "initContainers", "volumes"}
_PREFILLED = {"resources", "imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy"}
# The fields from which each default is worked out.
_SOURCES = {
    "imagePullPolicy": {"image"},
    "requests": {"resources"},
    "hostPort": {"ports", "hostNetwork"},
    "protocol": {"hostNetwork"},
    "serviceAccount": {"serviceAccountName"},
    "labels": {"labels"},
}


def default_between(first: NativeForm, later: NativeForm, plural: str) -> bool:
    """Whether a default that follows from the first may alter what the later one does. It errs towards yes."""
    reads = later.reads
    if reads is None:
        reads = frozenset(re.findall(r"\w+", " ".join(f"{edit.when} {edit.value}" for edit in later.edits)))
    writes = {key for edit in later.edits for key in edit.path} if later.reads is not None else set()
    if (filled := _filled_after(first, plural)) is None:
        own = {key for edit in first.edits for key in edit.path[:4]} - _ALWAYS_THERE
        return not own.isdisjoint({*reads, *writes}) or not own
    if later.prefill and first.reads is None:
        filled = [path for path in filled if _PREFILLED.isdisjoint(path)]
    names = {key for path in filled for key in path if not key.isdecimal()} - _ALWAYS_THERE
    return any(name in reads or not writes.isdisjoint(_SOURCES.get(name, ())) for name in names)


def _filled_after(form: NativeForm, plural: str) -> list[Path] | None:
    """Return the fields that the API server adds, drops or respells, or None if that depends on the object."""
    edited = decode_object(_BARE[plural])
    try:
        for edit in form.edits:
            edited = _with(edit, edited)
        changes = diff(edited, decode_object(edited))
    except Undecodable:
        return None
    filled = [path for one in changes for path in _paths(one.get("value"), tuple(one["path"].split("/")[1:]))]
    # What is removed may come back as a default.
    removed = (edit.path for edit in form.edits if edit.action == "remove")
    return [*filled, *(path if "resources" in path else path[-1:] for path in removed)]


def _paths(value: Any, path: Path) -> Iterator[Path]:
    yield path
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from _paths(inner, (*path, key))


def _with(edit: Edit, obj: Object) -> Object:
    """Raises Undecodable if the value is no constant, and no plain one can stand in for it."""
    if edit.action == "remove":
        return obj
    values: list[Any] = [edit.container] if edit.container else ["1", 1, True]
    with suppress(CompileError, CelError, TooMuchWork):
        values = [Program(edit.value, {}).evaluate({}, Meter())]
    *parents, last = edit.path[:-1] if edit.action == "insert" else edit.path
    for value in values:
        edited = copy.deepcopy(obj)
        holder: Any = edited
        for key, next_key in zip(parents, edit.path[1:], strict=False):
            holder = holder[0] if key == EACH else holder.setdefault(key, [{}] if next_key == EACH else {})
        holder[last] = value if edit.action == "set" else [*holder.get(last, ()), value]
        with suppress(Undecodable):
            decode_object(edited)
            return edited
    raise Undecodable("no plain value fits")
