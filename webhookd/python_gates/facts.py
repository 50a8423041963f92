"""Facts: the conditions under which a policy takes one path. Combining them, and writing them as CEL."""

import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec

# It stands around the name of a loop's item. No literal holds it, since JSON escapes it.
MARK = "\0"


class _Fact(msgspec.Struct, frozen=True, cache_hash=True):
    """Facts are compared and hashed very often, which a struct does without running Python."""


class Atom(_Fact, frozen=True):
    text: str
    is_true: bool = True

    @property
    def opposite(self) -> "Atom":
        return Atom(self.text, not self.is_true)


class AllOf(_Fact, frozen=True):
    parts: tuple["Fact", ...]


class AnyOf(_Fact, frozen=True):
    parts: tuple["Fact", ...]


class Loop(_Fact, frozen=True):
    quantifier: str
    over: str
    item: str
    body: "Fact"


Fact = Atom | AllOf | AnyOf | Loop
TRUE, FALSE = AllOf(()), AnyOf(())


def conjuncts(fact: Fact) -> tuple[Fact, ...]:
    return fact.parts if isinstance(fact, AllOf) else (fact,)


def all_of(facts: Iterable[Fact]) -> Fact:
    parts = list(dict.fromkeys(part for fact in facts for part in conjuncts(fact)))
    if FALSE in parts or any(isinstance(part, Atom) and part.opposite in parts for part in parts):
        return FALSE
    for part in [part for part in parts if not isinstance(part, Atom)]:
        if _implies(AllOf(tuple(other for other in parts if other is not part)), part):
            parts.remove(part)
    return parts[0] if len(parts) == 1 else AllOf(tuple(parts))


def any_of(facts: Iterable[Fact]) -> Fact:
    """An atom and its opposite cancel out: a path has made sure beforehand that Python can tell which holds."""
    flat = (part for fact in facts for part in (fact.parts if isinstance(fact, AnyOf) else (fact,)))
    paths = list(map(conjuncts, dict.fromkeys(flat)))
    if len(paths) < 2 or () in paths:
        return TRUE if () in paths else all_of(paths[0]) if paths else FALSE
    if shared := [part for part in paths[0] if all(part in path for path in paths)]:
        return all_of([*shared, any_of(all_of(part for part in path if part not in shared) for path in paths)])
    needless = {path[0].opposite for path in paths if len(path) == 1 and isinstance(path[0], Atom)}
    if found := next((part for path in paths for part in path if part in needless), None):
        return any_of(all_of(part for part in path if part != found) for path in paths)
    by_first: dict[Fact, list[Fact]] = {}
    for path in paths:
        by_first.setdefault(path[0], []).append(AllOf(path))
    if len(by_first) < len(paths):
        return any_of(map(any_of, by_first.values()))
    return AnyOf(tuple(map(all_of, paths)))


def for_all(over: str | None, item: str, body: Fact) -> Fact:
    """With nothing to go over, there is just one turn."""
    if over is None or body == TRUE:
        return body
    return Atom(f"size({over}) > 0", False) if body == FALSE else Loop("all", over, item, body)


def for_some(over: str | None, item: str, body: Fact) -> Fact:
    if over is None or body == FALSE:
        return body
    return Atom(f"size({over}) > 0") if body == TRUE else Loop("exists", over, item, body)


@lru_cache(4096)
def _implies(given: Fact, wanted: Fact) -> bool:
    """False where it is not plain to see."""
    if given == wanted:
        return True
    if isinstance(wanted, AllOf):
        return all(_implies(given, part) for part in wanted.parts)
    if isinstance(given, AnyOf):
        return all(_implies(part, wanted) for part in given.parts)
    if isinstance(given, AllOf) and any(_implies(part, wanted) for part in given.parts):
        return True
    if isinstance(wanted, AnyOf):
        return any(_implies(given, part) for part in wanted.parts)
    return (
        isinstance(given, Loop)
        and isinstance(wanted, Loop)
        and (given.quantifier, given.over, given.item) == (wanted.quantifier, wanted.over, wanted.item)
        and _implies(given.body, wanted.body)
    )


def text_of(fact: Fact) -> str:
    if isinstance(fact, Atom):
        return fact.text if fact.is_true else f"!({fact.text})"
    if isinstance(fact, Loop):
        return f"{fact.over}.{fact.quantifier}({fact.item}, {text_of(fact.body)})"
    if isinstance(fact, AllOf):
        return " && ".join(map(text_of, fact.parts)) or "true"
    return f"({' || '.join(map(text_of, fact.parts))})" if fact.parts else "false"


def as_cel(fact: Fact) -> str:
    names: dict[str, str] = {}
    return re.sub(f"{MARK}\\w+{MARK}", lambda item: names.setdefault(item[0], f"v{len(names)}"), text_of(fact))
