"""Conditions in CEL, simplified as they are built and laid out on short lines."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

_WIDTH = 100
_AN_ITEM = "an item of"
_UP_TO_A_COMMA = re.compile(r'(?:"(?:\\.|[^"\\])*"|[^",])+,?')


@dataclass(frozen=True)
class Test:
    text: str
    opposite: str
    # The path that it shows to be there, or to be missing.
    has: tuple[str, ...] = field(default=(), compare=False)
    lacks: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Join:
    is_all: bool
    parts: tuple["Logic", ...]


@dataclass(frozen=True)
class Loop:
    is_all: bool
    lists: tuple[str, ...]
    name: str
    body: "Logic"
    over_keys: bool = False


Logic = bool | Test | Join | Loop


def holds(call: str) -> Test:
    return Test(call, f"!{call}")


def compared(left: str, sign: str, right: str) -> Test:
    opposite = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}[sign]
    return Test(f"{left} {sign} {right}", f"{left} {opposite} {right}")


def within(item: str, container: str) -> Test:
    return Test(f"{item} in {container}", f"!({item} in {container})")


def negated(logic: Logic) -> Logic:
    match logic:
        case bool():
            return not logic
        case Test():
            return Test(logic.opposite, logic.text, logic.lacks, logic.has)
        case Join():
            return Join(not logic.is_all, tuple(map(negated, logic.parts)))
    return replace(logic, is_all=not logic.is_all, body=negated(logic.body))


def all_of(*parts: Logic) -> Logic:
    flat = list(dict.fromkeys(_flattened(parts)))
    facts = [part for part in flat if isinstance(part, Test | Loop)]
    if False in flat or any(negated(fact) in facts for fact in facts):
        return False
    simpler = [_given(part, [fact for fact in facts if fact is not part]) for part in flat]
    if simpler != flat:
        return all_of(*simpler)
    joined: list[Logic] = []
    for part in flat:
        twins = (index for index, other in enumerate(joined) if _is_same_loop(part, other))
        if (index := next(twins, None)) is None:
            joined.append(part)
        elif isinstance(part, Loop) and isinstance(twin := joined[index], Loop):
            joined[index] = replace(twin, lists=(*twin.lists, *part.lists))
    return Join(True, tuple(joined)) if joined[1:] else next(iter(joined), True)


def any_of(*parts: Logic) -> Logic:
    return negated(all_of(*map(negated, parts)))


def either(condition: Logic, if_true: Logic, if_false: Logic) -> Logic:
    if if_true == if_false:
        return if_true
    if if_true is True or if_false is True:
        return all_of(any_of(negated(condition), if_true), any_of(condition, if_false))
    return any_of(all_of(condition, if_true), all_of(negated(condition), if_false))


def _flattened(parts: Iterable[Logic]) -> Iterable[Logic]:
    for part in parts:
        if isinstance(part, Join) and part.is_all:
            yield from part.parts
        elif part is not True:
            yield part


def _given(logic: Logic, facts: Collection[Test | Loop]) -> Logic:
    """Return what is left of it where the facts are known to hold."""
    if isinstance(logic, Join):
        parts = tuple(_given(part, facts) for part in logic.parts)
        return logic if parts == logic.parts else (all_of if logic.is_all else any_of)(*parts)
    if isinstance(logic, bool):
        return logic
    if logic in facts or negated(logic) in facts:
        return logic in facts
    if isinstance(logic, Loop):
        body = _given(logic.body, [fact for fact in facts if isinstance(fact, Test)])
        return logic.is_all if body is logic.is_all else replace(logic, body=body)
    path = logic.has or logic.lacks
    return bool(logic.has) if path and any(_shown_by(fact)[: len(path)] == path for fact in facts) else logic


def _shown_by(fact: Test | Loop) -> tuple[str, ...]:
    return fact.has if isinstance(fact, Test) else () if fact.is_all or fact.lists[1:] else (_AN_ITEM, *fact.lists)


def has_items(items: str) -> Test:
    return Test(f"size({items}) > 0", f"size({items}) == 0", has=(_AN_ITEM, items))


def _is_same_loop(one: Logic, other: Logic) -> bool:
    if not (isinstance(one, Loop) and isinstance(other, Loop)):
        return False
    return one.is_all and not one.over_keys and replace(one, lists=other.lists) == other


def written(logic: Logic, indent: str = "") -> str:
    """The caller has written the indent of the first line."""
    if len(indent + (line := _on_one_line(logic))) <= _WIDTH or isinstance(logic, bool):
        return line
    inner = indent + "  "
    if isinstance(logic, Test):
        lines = [""]
        for piece in _UP_TO_A_COMMA.findall(line):
            lines += [""] * (len(inner + lines[-1] + piece) > _WIDTH and bool(lines[-1]))
            lines[-1] += piece
        return f"\n{inner}".join(one.strip() for one in lines)
    if isinstance(logic, Loop):
        lists = " + ".join(logic.lists)
        lists = lists if len(indent + lists) <= _WIDTH - 20 else f" +\n{indent} ".join(logic.lists)
        return f"{_opening(logic, lists)}\n{inner}{written(logic.body, inner)})"
    parts = (
        f"({written(one, indent + ' ')})" if isinstance(one, Join) else written(one, indent) for one in logic.parts
    )
    return f" {'&&' if logic.is_all else '||'}\n{indent}".join(parts)


def _on_one_line(logic: Logic) -> str:
    match logic:
        case bool():
            return str(logic).lower()
        case Test():
            return logic.text
        case Loop(False, (items,), name, Test(text)) if found := re.fullmatch(rf'{name} == ("[^"]*")', text):
            return f"{found[1]} in {items}"
        case Loop(True, (items,), name, Test(text)) if found := re.fullmatch(rf'{name} != ("[^"]*")', text):
            return f"!({found[1]} in {items})"
        case Loop():
            return f"{_opening(logic, ' + '.join(logic.lists))} {_on_one_line(logic.body)})"
    parts = (f"({_on_one_line(part)})" if isinstance(part, Join) else _on_one_line(part) for part in logic.parts)
    return (" && " if logic.is_all else " || ").join(parts)


def _opening(loop: Loop, lists: str) -> str:
    return f"{f'({lists})' if loop.lists[1:] else lists}.{'all' if loop.is_all else 'exists'}({loop.name},"
