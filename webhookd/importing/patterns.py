"""Kyverno's `pattern` and `anyPattern`, as CEL. A pattern passes, fails or is skipped, and only a failure refuses."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from webhookd.importing.exactness import LeftOut, differs
from webhookd.importing.logic import Logic, all_of, any_of, compared, either, negated
from webhookd.importing.places import MISSING, Place, has_wildcard, matches_any
from webhookd.importing.scalar_patterns import matches_scalar

_ANCHOR = re.compile(r"([+<=X^]?)\((.+)\)", re.DOTALL)
CONDITION, GLOBAL, ADD, IF_PRESENT, ABSENT, SOME, PLAIN = "", "<", "+", "=", "X", "^", "plain"


class _Outcome(NamedTuple):
    admits: Logic
    skips: Logic = False  # means something only where it admits

    @property
    def passes(self) -> Logic:
        return all_of(self.admits, negated(self.skips))


def anchor_of(key: str) -> tuple[str, str]:
    """Return the kind of anchor, and the key without it."""
    found = _ANCHOR.fullmatch(key.strip())
    return (found[1], found[2]) if found else (PLAIN, key)


def refuse_variables(given: Any) -> None:
    if "{{" in str(given) or "$(" in str(given):
        raise LeftOut("it has a variable inside a pattern", "a CEL rule")


def admitted_by(patterns: Sequence[Any], place: Place) -> Logic:
    """One must pass, or all must be skipped."""
    refuse_variables(patterns)
    if not (patterns and all(isinstance(pattern, dict) for pattern in patterns)):
        raise LeftOut("a pattern is not a mapping")
    outcomes = [_judge(pattern, place, False) for pattern in patterns]
    if not outcomes[1:] or all(outcome.skips is False for outcome in outcomes):
        return any_of(*(outcome.admits for outcome in outcomes))
    return any_of(*(outcome.passes for outcome in outcomes), all_of(*(outcome.admits for outcome in outcomes)))


def _judge(pattern: Any, place: Place, if_missing: bool | None) -> _Outcome:
    if isinstance(pattern, list) and (not pattern or isinstance(pattern[0], list)):
        raise LeftOut("a pattern has an empty list, or a list of lists")
    if not isinstance(pattern, dict | list):
        return _Outcome(matches_scalar(pattern, place, if_missing=if_missing))
    # Only a missing key is let off. A null is of the wrong shape.
    missing = all_of(bool(if_missing), negated(place.has_key) if place.shape.may_be_null else True)
    wanted = "map" if isinstance(pattern, dict) else "list"
    if not place.path or place.shape.type not in (wanted, "any"):
        return _Outcome(either(place.has_value, False, missing))
    judge = _judge_map if isinstance(pattern, dict) else _judge_list
    is_shaped: Logic = True
    if place.shape.type == "any":
        is_shaped = compared(f"type({place.assumed.text})", "==", wanted)
    elif not place.shape.may_be_null and judge(pattern, MISSING) == _Outcome(missing):
        return judge(pattern, place)  # a missing one fares as an empty one, so it needs no test
    inner = judge(pattern, place.assumed)
    return _Outcome(
        either(place.has_value, all_of(is_shaped, inner.admits), missing), all_of(place.has_value, inner.skips)
    )


def _judge_list(pattern: Any, place: Place) -> _Outcome:
    """Only the pattern's first item counts."""
    if not isinstance(first := pattern[0], dict):
        return _Outcome(place.each(lambda item: item.shape.type != "list" and matches_scalar(first, item)))
    all_skip = place.each(lambda item: _judge(first, item, False).skips)
    return _Outcome(
        place.each(lambda item: _judge(first, item, False).admits), all_of(place.some(lambda _: True), all_skip)
    )


def _judge_map(pattern: Any, place: Place) -> _Outcome:
    conditions: list[Logic] = []
    anchored: list[_Outcome] = []
    in_order: list[_Outcome] = []
    for written, inner in sorted(pattern.items()):
        anchor, key = anchor_of(written)
        if anchor == ADD or (anchor == IF_PRESENT and _has_global_at_hand(inner)):
            raise LeftOut(f"it has the anchor {written} where its meaning is in doubt")
        outcome = (
            _judge_keys(anchor, key, inner, place) if _is_glob(key, place) else _judge_key(anchor, inner, place[key])
        )
        if anchor == CONDITION:
            conditions.append(outcome.passes)
        elif anchor in (PLAIN, GLOBAL):
            # Kyverno goes first, and backwards, through the keys that have anchors inside.
            in_order.insert(0 if anchor == GLOBAL or _has_anchors(inner) else len(in_order), outcome)
        else:
            anchored.append(outcome)
    if anchored and not conditions:
        in_order.insert(0, _Outcome(True, all_of(*(outcome.skips for outcome in anchored))))
    rest: Logic = True
    for outcome in reversed(in_order):
        rest = all_of(outcome.admits, any_of(outcome.skips, rest))
    unmet = negated(all_of(*conditions))
    admits = any_of(unmet, all_of(*(outcome.admits for outcome in anchored), rest))
    return _Outcome(admits, any_of(unmet, *(outcome.skips for outcome in in_order)))


def _judge_key(anchor: str, pattern: Any, place: Place) -> _Outcome:
    if anchor == ABSENT:
        return _Outcome(negated(place.has_key))
    if anchor == PLAIN:
        return _Outcome(place.has_value) if pattern == "*" else _judge(pattern, place, None)
    if anchor == GLOBAL:
        return _Outcome(True, negated(_judge(pattern, place, True).passes))
    if anchor != SOME:
        return _judge(pattern, place, anchor == IF_PRESENT)
    if not (isinstance(pattern, list) and all(isinstance(item, dict) for item in pattern)):
        raise LeftOut("an anchor ^() does not hold a list of mappings")

    def passes(wanted: Any, item: Place) -> Logic:
        return _judge(wanted, item, False).passes

    found = (place.shape.type != "map" and place.some(partial(passes, wanted)) for wanted in pattern)
    return _Outcome(any_of(negated(place.has_key), all_of(*found)))


def _is_glob(key: str, place: Place) -> bool:
    is_of_metadata = place.path[-2:] in (("metadata", "labels"), ("metadata", "annotations"))
    return has_wildcard(key) and (is_of_metadata or not place.path)


def _judge_keys(anchor: str, glob: str, pattern: Any, place: Place) -> _Outcome:
    if anchor not in (PLAIN, IF_PRESENT, ABSENT) or not isinstance(pattern, str):
        raise LeftOut(f"it has the wildcard key {glob!r} in a condition, or with a value that is not text")
    any_key = place.some(lambda key: matches_any(key.text, [glob]))
    if anchor == ABSENT:
        return _Outcome(negated(any_key))
    if pattern != "*" and place.path:
        differs(f"every key that fits {glob!r} is judged, where Kyverno picks one at random")
    each = place.each(
        lambda key: any_of(negated(matches_any(key.text, [glob])), matches_scalar(pattern, place.at(key)))
    )
    without = anchor == IF_PRESENT or _judge_key(PLAIN, pattern, MISSING).admits
    return _Outcome(all_of(each, any_of(without, any_key)))


def _has_anchors(pattern: Any) -> bool:
    if isinstance(pattern, dict):
        return any(anchor_of(key)[0] not in (PLAIN, ADD) or _has_anchors(inner) for key, inner in pattern.items())
    return isinstance(pattern, list) and any(map(_has_anchors, pattern))


def _has_global_at_hand(pattern: Any) -> bool:
    """With no list between, its skip would cancel the failures of the anchors that sort after the one above it."""
    keys = pattern.items() if isinstance(pattern, dict) else ()
    return any(anchor_of(key)[0] == GLOBAL or _has_global_at_hand(inner) for key, inner in keys)
