"""`len`, and counting the items of a collection that a loop has filled."""

from dataclasses import replace

from webhookd.kinds.view import View
from webhookd.python_gates import json_data, views
from webhookd.python_gates.constants import folded
from webhookd.python_gates.facts import FALSE, TRUE, Fact, all_of, any_of, text_of
from webhookd.python_gates.iterating import as_collection, segments_of
from webhookd.python_gates.sight import Run
from webhookd.python_gates.texts import as_key
from webhookd.python_gates.values import Const, Data, Many, Segment, Unseen, Value, typed


def length_of(run: Run, value: Value) -> Value:
    if found := folded(run, len, [value], sets=True):
        return found
    holder = as_key(run, run.load(value))
    if isinstance(holder, Data) and views.class_of(holder) is not View:
        return json_data.length_of(run, holder)
    own = as_collection(run, holder)
    if not own or own.kind == "iterator":
        raise Unseen("it has no length")
    return count_of(segments_of(run, own))


def count_of(segments: tuple[Segment, ...]) -> Value:
    terms = list(map(_count, segments))
    return Const(len(terms)) if {*terms} <= {"1"} else typed(f"({' + '.join(terms)})", "int")


def _count(segment: Segment) -> str:
    if not isinstance(segment, Many):
        return "1"
    if segment.order == "set":
        raise Unseen("a gate cannot tell how many different items a set has")
    if segment.over is None and segment.cases[0][0] == TRUE:
        return f"({' + '.join(map(_count, segment.cases[0][1])) or 0})"
    if segment.over and all(len(inner) == 1 and not isinstance(inner[0], Many) for _, inner in segment.cases):
        return f"size({segment.over})"
    if (is_there := at_most_one((replace(segment, over=None),))) is None:
        raise Unseen("a gate cannot count the items of nested loops")
    test = text_of(is_there)
    return f"size({segment.over}.filter({segment.item}, {test}))" if segment.over else f"({test} ? 1 : 0)"


def at_most_one(segments: tuple[Segment, ...]) -> Fact | None:
    """Return when they hold an item, or None if they may hold several."""
    if len(segments) != 1:
        return None if segments else FALSE
    if not isinstance(many := segments[0], Many):
        return TRUE
    inner = [at_most_one(segments) for _, segments in many.cases]
    if many.over or None in inner:
        return None
    return any_of(all_of([fact, one]) for (fact, _), one in zip(many.cases, inner, strict=True) if one)
