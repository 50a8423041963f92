"""The functions of Python and of webhookd that a gate can follow, by the name that `known_name` gives them."""

import inspect
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import UnionType
from typing import Any, get_args

from webhookd.field_paths import steps_of
from webhookd.kube.quantity import parse_quantity
from webhookd.python_gates import containers, images, lengths, numbers, texts
from webhookd.python_gates.comparing import is_ordered, is_truthy
from webhookd.python_gates.constants import constant_of, folded, is_plain
from webhookd.python_gates.iterating import (
    any_item,
    as_collection,
    first_of,
    half,
    iterate,
    lazily,
    map_items,
    segments_of,
)
from webhookd.python_gates.json_data import CEL_TYPES, FALSY, require_type
from webhookd.python_gates.loops import unordered
from webhookd.python_gates.patterns import translate
from webhookd.python_gates.sight import Run
from webhookd.python_gates.values import (
    NONE,
    Acts,
    Cell,
    Collection,
    Const,
    Data,
    Finding,
    Kind,
    Many,
    Opaque,
    Text,
    Unseen,
    Value,
    all_known,
    pair,
)

_EMPTY = Const(())
# For a violation in one of these, only the message tells an old one from a new one.
_TOO_WIDE = ((), ("spec",), ("metadata",), ("metadata", "labels"), ("metadata", "annotations"))
_MAX_RANGE = 50
LOG_LEVELS = ("debug", "info", "warning", "error", "exception", "critical")
_OF_A_LOG_RECORD = {"message", "asctime", *vars(logging.makeLogRecord({}))}


def make_violation(run: Run, message: Value, field: Value = NONE, *, control: Value = NONE) -> Value:
    texts.require_text(run, message)
    if control != NONE:
        texts.require_text(run, control)
    is_view = isinstance(field, Data) and field.view
    if field != NONE and not is_view:
        texts.require_text(run, field)
    if run.sight.forgives and field != NONE:
        run.sight.whole.update(_paths_of(field))
    return Finding()


def _paths_of(field: Value) -> list[tuple[str, ...]]:
    """The value in a violation's field is part of what an update must keep."""
    if isinstance(field, Text):
        steps = steps_of(field.start)
        return [steps if field.start.endswith(("[", ".")) else steps[:-1]]
    if isinstance(field, Data):
        steps = field.path[1:] if field.view and field.path and field.path[0] == "object" and field.is_rooted else ()
        return [] if steps and steps in _TOO_WIDE else [steps]
    assert isinstance(field, Const)
    return [] if (steps := steps_of(field.value)) in _TOO_WIDE else [steps]


def log(run: Run, *values: Value, **named: Value) -> Value:
    """A write that a gate skips logs nothing. The logging module swallows a format that does not fit."""
    extra = containers.as_dict(run, named["extra"]) if "extra" in named else Collection("dict", ())
    if not values or named.keys() - {"exc_info", "extra", "stack_info"} or not isinstance(extra, Collection):
        raise Unseen("a gate knows only a message, its values, exc_info, stack_info and extra")
    for item in all_known(extra.segments):
        if type(key := constant_of(run, half(0)(item))) is not str or key in _OF_A_LOG_RECORD:
            raise Unseen("logging may refuse that key of extra")
    return _print(run, *values)


def _print(run: Run, *values: Value) -> Value:
    for value in values:
        texts.show(run, value)
    return NONE


def _isinstance(run: Run, given: Value, classes: Value, /) -> Value:
    if (listed := as_collection(run, classes)) and listed.kind != "tuple":
        raise Unseen("isinstance takes a class or a tuple")
    wanted: Any = [one.value if isinstance(one, Const) else None for one in (listed.segments if listed else [classes])]
    wanted = [own for one in wanted for own in (get_args(one) if type(one) is UnionType else [one])]
    if not all(any(one is own for own in (*CEL_TYPES, float, set)) for one in wanted):
        raise Unseen("it asks for a class that JSON does not have")
    value = run.load(given)
    if isinstance(value, Data) and not (value.view or value.disguise):
        require_type(run, value, *FALSY)
        names = {CEL_TYPES[one] for one in wanted if one in CEL_TYPES and one is not tuple}
        names |= {"bool"} if "int" in names else set()
        tests = [f"type({run.read(value, only_its_length=True)}) == {name}" for name in sorted(names)]
        return Const(any(map(run.decide, tests)))
    if isinstance(value, Const) and is_plain(value.value):
        return Const(isinstance(value.value, tuple(wanted)))
    if isinstance(value, Text):
        return Const(str in wanted)
    raise Unseen("its class is not known")


def _made(kind: Kind, run: Run, items: Value = _EMPTY, /) -> Value:
    return run.new_cell(Collection(kind, segments_of(run, items)))


def _dict(run: Run, other: Value | None = None, /, **named: Value) -> Value:
    return containers.made_dict(run, containers.pairs_given(run, other, named))


def _sorted(run: Run, items: Value, /) -> Value:
    if found := folded(run, _sorted_scalars, [items], sets=True):
        return found
    return run.new_cell(Collection("list", unordered(_listed_texts(run, items).segments, "any")))


def _listed_texts(run: Run, items: Value) -> Collection:
    """An iterator can be gone over only once, so its items are listed first."""
    own = Collection("list", segments_of(run, items))
    iterate(run, own, partial(texts.require_text, run))
    return own


def _sorted_scalars(items: Any) -> list[Any]:
    """Sets inside would be sorted differently in each process."""
    return sorted(items if all(is_plain(item, sets=False) for item in items) else [None, None])


def _next(run: Run, items: Value, default: Value | None = None, /) -> Value:
    if not (own := as_collection(run, items)) or own.kind != "iterator":
        raise Unseen("it is not an iterator")
    return first_of(run, items) or default or run.fail(StopIteration)


def _lazy(fill: Callable[..., None]) -> Callable[..., Value]:
    def make(run: Run, *values: Value, **named: Value) -> Value:
        refuse_wrong_arguments(fill, [run, None, *values], named)
        return lazily(run, "iterator", lambda cell: fill(run, cell, *values, **named))

    return make


def refuse_wrong_arguments(model: Callable[..., object], values: Sequence[object], named: Mapping[str, Value]) -> None:
    try:
        inspect.signature(model).bind(*values, **named)
    except TypeError:
        raise Unseen("a gate cannot follow it with those arguments") from None


def _enumerate(run: Run, cell: Cell, items: Value, start: Value = Const(0)) -> None:
    segments = segments_of(run, items)
    numbers.int_of(run, start)
    if isinstance(start, Const) and not any(isinstance(one, Many) for one in segments):
        run.append(
            cell, (pair(Const(position), item) for position, item in enumerate(all_known(segments), start.value))
        )
    else:
        run.append(cell, map_items(segments, partial(pair, Opaque("position"))))


def _chain(run: Run, cell: Cell, *several: Value) -> None:
    for items in several:
        run.append(cell, segments_of(run, items))


def _zip(run: Run, cell: Cell, *several: Value) -> None:
    columns = [segments_of(run, items) for items in several]
    if any(isinstance(one, Many) for column in columns for one in column):
        raise Unseen("it pairs lists whose lengths are not known")
    run.append(cell, (Collection("tuple", row) for row in zip(*columns, strict=False)))


def _map(run: Run, cell: Cell, function: Value, items: Value, /) -> None:
    iterate(run, items, lambda item: run.append(cell, [run.call(function, [item], {})]))


def _filter(run: Run, cell: Cell, test: Value, items: Value, /) -> None:
    def keep(item: Value) -> None:
        if is_truthy(run, item if test == NONE else run.call(test, [item], {})):
            run.append(cell, [item])

    iterate(run, items, keep)


def _reduced(run: Run, items: Value, start: Value, step: Callable[[Value, Value], Value]) -> Value:
    total = run.new_cell(start)
    iterate(run, items, lambda item: run.store(total, step(run.load(total), item)))
    return run.load(total)


def _sum(run: Run, items: Value, /, start: Value = Const(0)) -> Value:
    segments = segments_of(run, items)
    if start == Const(0) and map_items(segments, lambda _: Const(1)) == segments:
        return lengths.count_of(segments)

    def add(total: Value, item: Value) -> Value:
        return folded(run, lambda *two: sum(two), [total, item]) or numbers.calculate(run, "+", total, run.load(item))

    return _reduced(run, Collection("list", segments), start, add)


def _extreme(sign: str, run: Run, *values: Value, default: Value | None = None) -> Value:
    if not values or (default and values[1:]):
        raise Acts
    nothing = Opaque()

    def better(best: Value, item: Value) -> Value:
        return item if best is nothing or is_ordered(run, sign, item, best) else best

    found = _reduced(run, Collection("tuple", values) if values[1:] else values[0], nothing, better)
    return found if found != nothing else default or run.fail(ValueError)


def _range(run: Run, *bounds: Value) -> Value:
    known = [constant_of(run, bound) for bound in bounds]
    if not all(type(bound) is int for bound in known) or not 0 < len(known) < 3 or max(map(abs, known)) > _MAX_RANGE:
        raise Unseen("it is not a short range of constants")
    return Collection("view", tuple(map(Const, range(*known))))


def _or_folded(function: Callable[..., Any], model: Callable[[Run, Value], Value]) -> Callable[[Run, Value], Value]:
    return lambda run, value, /: folded(run, function, [value]) or model(run, run.load(value))


def _repr(run: Run, value: Value, /) -> Value:
    texts.show(run, value)
    return Text(True)


def _matcher(how: str) -> Callable[..., Value]:
    return lambda run, pattern, string, flags=Const(0): texts.matches(run, how, pattern, string, flags)


def _compile(run: Run, pattern: Value, flags: Value = Const(0)) -> Value:
    if not (isinstance(pattern, Const) and isinstance(flags, Const) and type(pattern.value) is str):
        raise Unseen("the pattern is not a constant")
    if type(flags.value) not in (int, re.RegexFlag):
        raise Unseen("the flags are not constants")
    translate(pattern.value, int(flags.value))
    return Const(re.compile(pattern.value, flags.value))


def join(run: Run, separator: Value, items: Value, /) -> Value:
    texts.require_text(run, separator)
    return Text(False) if is_truthy(run, _listed_texts(run, items)) else Const("")


FUNCTIONS: Mapping[str, Callable[..., Value]] = {
    "builtins.len": lambda run, value, /: lengths.length_of(run, value),
    "builtins.bool": lambda run, value, /: Const(is_truthy(run, value)),
    "builtins.str": lambda run, value, /: texts.joined(run, [value]),
    "builtins.repr": _repr,
    "builtins.int": _or_folded(int, numbers.parse_int),
    "builtins.isinstance": _isinstance,
    "builtins.any": lambda run, items, /: Const(any_item(run, items, partial(is_truthy, run))),
    "builtins.all": lambda run, items, /: Const(not any_item(run, items, lambda item: not is_truthy(run, item))),
    "builtins.list": partial(_made, "list"),
    "builtins.tuple": partial(_made, "tuple"),
    "builtins.set": lambda run, items=_EMPTY, /: containers.made_set(run, items),
    "builtins.frozenset": lambda run, items=_EMPTY, /: run.load(containers.made_set(run, items)),
    "builtins.dict": _dict,
    "builtins.sorted": _sorted,
    "builtins.range": _range,
    "builtins.iter": _lazy(lambda run, cell, items, /: _chain(run, cell, items)),
    "builtins.next": _next,
    "builtins.enumerate": _lazy(_enumerate),
    "builtins.zip": _lazy(_zip),
    "builtins.map": _lazy(_map),
    "builtins.filter": _lazy(_filter),
    "builtins.sum": _sum,
    "builtins.max": partial(_extreme, ">"),
    "builtins.min": partial(_extreme, "<"),
    "builtins.print": _print,
    "itertools.chain": _lazy(_chain),
    "fnmatch.fnmatch": lambda run, name, pattern, /: texts.matches_glob(run, name, pattern),
    "fnmatch.fnmatchcase": lambda run, name, pattern, /: texts.matches_glob(run, name, pattern),
    "copy.deepcopy": containers.deep_copy,
    "posixpath.normpath": texts.normalised_path,
    "posix._path_normpath": texts.normalised_path,
    "re.compile": _compile,
    **{f"re.{how}": _matcher(how) for how in ("match", "fullmatch", "search")},
    **{f"logging.{level}": log for level in LOG_LEVELS},
    "webhookd.kube.images.parse_image": lambda run, reference: images.parse_image(run, run.load(reference)),
    "webhookd.kube.quantity.parse_quantity": _or_folded(parse_quantity, numbers.parse_quantity),
}
