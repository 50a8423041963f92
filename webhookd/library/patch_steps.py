"""The items of `cel-patch`: reading each from its YAML, and making its change in an object."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any, Literal, NamedTuple

from webhookd.cel.compiler import Declarations
from webhookd.cel.errors import CelError, TooMuchWork
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.engine.cel_inputs import Inputs
from webhookd.engine.cel_rules import compile_item, read_items
from webhookd.errors import OptionError
from webhookd.field_paths import steps_of
from webhookd.kube.builtin_resources import BY_PLURAL
from webhookd.kube.decoding import Undecodable, decode_object, known_kind
from webhookd.kube.fields import object_problems
from webhookd.kube.objects import CONTAINER_LISTS, Object
from webhookd.kube.resources import Resource
from webhookd.policy.native_form import EACH, Path

Action = Literal["set", "append", "remove"]
Place = tuple[str | int, ...]  # a path with a position for each EACH
_PATH = re.compile(r"""[\w-]+(\.[\w-]+|\[(\*|'[^'\]]+'|"[^"\]]+"|[^'"\]*]+)\])*""")
_NOT_CONSTANT: Any = object()
_IDENTITY = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"), ("status",))


class Step(NamedTuple):
    action: Action
    path: Path
    value: Program | None
    position: int  # in the list that it was written in
    stored: Any = _NOT_CONSTANT  # a constant value as the API server stores it; None if it drops that
    leaves_parents: bool = False  # the API server drops the value, but keeps the parents that were made for it

    @property
    def is_constant(self) -> bool:
        return self.stored is not _NOT_CONSTANT


def read_steps(given: Mapping[Action, Any], declarations: Declarations, resources: Sequence[Resource]) -> list[Step]:
    """Raises OptionError."""
    steps = []
    for action, items in given.items():
        if action == "remove" and isinstance(items, list | tuple):
            items = [{"path": item} if isinstance(item, str) else item for item in items]
        for index, item in enumerate(read_items(action, items, ["path"] if action == "remove" else ["path", "value"])):
            path = _read_path(action, index, item["path"].strip())
            known = {**declarations, **({"item": None} if EACH in path else {})}
            value = compile_item(action, index, "value", item["value"], known) if "value" in item else None
            steps.append(_checked(Step(action, path, value, index), resources))
    for step, other in permutations(steps, 2):
        if other.path[: len(step.path)] == step.path and not (
            step.action == other.action == "append" and step.path == other.path
        ):
            raise OptionError(
                other.action, "another item changes this field or its parent; join the two", (other.position, "path")
            )
    if not steps:
        raise OptionError("set", "give `set`, `append` or `remove`, with at least one item")
    return steps


def _read_path(action: Action, index: int, text: str) -> Path:
    path = steps_of(text) if _PATH.fullmatch(text) else ()
    if not path:
        problem = "write it like spec.containers[*].image or metadata.labels['example.com/team']"
    elif path[0] == "object":
        problem = "a path starts inside the object; remove `object.`"
    elif any(path[: len(fixed)] == fixed[: len(path)] for fixed in _IDENTITY):
        problem = "a mutator cannot change that; name a field inside metadata or spec"
    elif path[-1] == EACH or (_is_position(text, path[-1]) and action != "append"):
        problem = "it must end in a field, and not in an item of a list"
    elif any(key.isdecimal() and not _is_position(text, key) for key in path):
        problem = "a key of digits alone would be taken for a position; set it with default-labels or in Python"
    elif action == "append" and path[-1] in CONTAINER_LISTS:
        problem = "others change a container, so it would be added twice; use inject-container"
    else:
        return path
    raise OptionError(action, f"path: {problem}", (index, "path"))


def _is_position(text: str, key: str) -> bool:
    return key.isdecimal() and f"[{key}]" in text


def _checked(step: Step, resources: Sequence[Resource]) -> Step:
    """A wrong field or type would fail every write, so it is refused here."""
    constant, forms, leaves_parents = None, [], False
    if is_constant := bool(step.value and not step.value.inputs_used):
        try:
            constant = as_json(step.value.evaluate({}, Meter())) if step.value else None
        except (CelError, TooMuchWork) as error:
            raise OptionError(step.action, f"value: {error}", (step.position, "value")) from None
    for resource in resources:
        kind = BY_PLURAL.get((resource.group, resource.rule_name))
        sample = _holding(step.path, [constant] if step.action == "append" else constant)
        identity = {"apiVersion": resource.api_version, "kind": kind.kind if kind else ""}
        sample |= identity
        for problem in (one for one in object_problems(sample) if one.fault != "missing"):
            raise OptionError(step.action, f"for {resource}: {problem.message}", (step.position, "path"))
        with suppress(Undecodable):
            stored = value_at(
                decode_object(sample), tuple(0 if key == EACH or key.isdecimal() else key for key in step.path)
            )
            holds_nothing = decode_object(sample | _holding(step.path[:-1] or step.path, {} if step.path[1:] else None))
            if step.value and stored is None and known_kind(sample):
                if decode_object(sample) != holds_nothing:
                    continue  # it is stored somewhere else, as `stringData` is
                leaves_parents |= holds_nothing != decode_object(identity | _holding(_to_last_item(step.path), {}))
            forms.append(constant if not known_kind(sample) else stored[0] if step.action == "append" else stored)
    is_known = is_constant and len(forms) == len(resources) and all(form == forms[0] for form in forms)
    return step._replace(stored=forms[0], leaves_parents=leaves_parents) if is_known else step


def _to_last_item(path: Path) -> Path:
    """Return the part of the path that a step never makes: up to its last item of a list."""
    return path[: max((end for end, key in enumerate(path, 1) if key == EACH or key.isdecimal()), default=0)]


def _holding(path: Path, value: Any) -> Object:
    for key in reversed(path):
        value = [value] if key == EACH or key.isdecimal() else {key: value}
    return dict(value)


def as_json(value: Any) -> Any:
    """Return a copy. Raises CelError."""
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: as_json(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(as_json, value))
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise CelError("it gives what JSON cannot hold; use string() or orValue()")


def value_at(obj: Any, place: Place) -> Any:
    for key in place:
        is_there = (
            key in obj if isinstance(obj, dict) else isinstance(obj, list) and isinstance(key, int) and key < len(obj)
        )
        obj = obj[key] if is_there else None
    return obj


def _places(holder: Any, path: Path, passed: Place = (), item: Any = None) -> Iterator[tuple[Place, Any]]:
    """Yield each place that a path names, with the item of its last EACH. A list that is missing has no items."""
    if not path:
        yield passed, item
    elif path[0] == EACH or (isinstance(holder, list) and path[0].isdecimal()):
        for position, inner in enumerate(holder if isinstance(holder, list) else ()):
            if path[0] in (EACH, str(position)):
                yield from _places(inner, path[1:], (*passed, position), inner if path[0] == EACH else item)
    elif not (holder is None and path[0].isdecimal()):
        if not isinstance(holder, dict | None):
            raise CelError(f"{'.'.join(map(str, passed))} is not a mapping")
        yield from _places((holder or {}).get(path[0]), path[1:], (*passed, path[0]), item)


def patched(obj: Object, steps: Sequence[Step], inputs: Inputs) -> Object:
    """Return a changed copy, or `obj` if the API server would store the same. Raises CelError."""
    result, appended = copy.deepcopy(obj), list[tuple[Place, int]]()
    for step in steps:
        for place, item in _places(obj, step.path):
            inputs["item"] = item
            inputs.meter.spend(len(place))
            if not step.value:
                if isinstance(holder := value_at(result, place[:-1]), dict):
                    holder.pop(place[-1], None)
                continue
            value, holder = as_json(step.value.evaluate(inputs, inputs.meter)), _made(result, place[:-1])
            if step.action == "set":
                holder[place[-1]] = value
            elif isinstance(items := holder.get(place[-1]) or [], list):
                holder[place[-1]] = [*items, value]
                appended.append((place, len(items)))
            else:
                raise CelError(f"{'.'.join(step.path)} is not a list")
    stored = _as_stored(result)
    for place, position in reversed(appended):
        items = value_at(stored, place)
        if items[position] in items[:position]:
            del items[position]
            if stored is not result:
                del value_at(result, place)[position]
    return obj if stored == _as_stored(obj) else result


def _made(obj: Any, place: Place) -> Any:
    for key in place:
        if isinstance(key, str) and obj.get(key) is None:
            obj[key] = {}
        obj = obj[key]
    return obj


def _as_stored(obj: Object) -> Object:
    try:
        return decode_object(obj) if known_kind(obj) else obj
    except Undecodable as error:
        raise CelError(str(error)) from None
