"""A place in the object that may be missing, CEL tests of it that cannot raise, and Kyverno's wildcards."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace

from webhookd.cel.errors import CelError, CompileError
from webhookd.cel.libraries.regex import matches
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.cel.writing import glob_source, literal
from webhookd.importing.kinds import Shape
from webhookd.importing.logic import (
    Logic,
    Loop,
    Test,
    any_of,
    compared,
    either,
    has_items,
    holds,
    negated,
    within,
    written,
)
from webhookd.kube.objects import CONTAINER_LISTS

_WORD = re.compile(r"[A-Za-z][A-Za-z0-9]*")
_RESERVED = {
    *("true", "false", "null", "in", "as", "break", "const", "continue", "else", "for", "function", "if", "import"),
    *("let", "loop", "package", "return", "var", "void", "while"),
}
_BUILT_IN_NAMES = {"namespace", "object", "request", "variable", "type", "list", "map", "string", "int", "ip", "format"}
# Validation has passed before a policy sees the object, so these are there. Each is a type and its field.
_ALWAYS_THERE = {
    *(("core.v1.Pod", "spec"), ("core.v1.PodSpec", "containers"), ("core.v1.Volume", "name")),
    *(("core.v1.Container", "name"), ("core.v1.EphemeralContainer", "name")),
}
_PLAIN_HOLDERS = (("object",), ("oldObject",), ("request",), ("metadata",))
_STAND_INS: dict[str, tuple[object, ...]] = {"boolean": (False, True), "integer": (0, 1), "quantity": ("0",)}
_loop_names: ContextVar[tuple[str, ...]] = ContextVar("loop_names", default=())


@dataclass(frozen=True)
class Place:
    path: tuple[str, ...]  # a variable, and then keys; empty if it is surely missing
    shape: Shape
    sure: int = 1  # how much of the path is known to be there
    is_plain: bool = False  # its text can hold no * or ?

    def __getitem__(self, key: str) -> "Place":
        is_top = self.path in (("object",), ("oldObject",)) and self.shape.type == "map"
        is_always_there = (is_top and key in ("metadata", "kind", "apiVersion")) or (
            isinstance(self.shape.declared, str) and (self.shape.declared, key) in _ALWAYS_THERE
        )
        sure = self.sure + (is_always_there and self.sure == len(self.path))
        is_plain = self.path[-2:] == ("metadata", "labels") or (
            key in ("kind", "apiVersion", "namespace") and self.path[-1:] in _PLAIN_HOLDERS
        )
        return Place(self.path and (*self.path, key), self.shape.of(key), sure, is_plain)

    @property
    def assumed(self) -> "Place":
        """For use behind a test that it is there."""
        return replace(self, sure=len(self.path), shape=self.shape._replace(may_be_null=False))

    @property
    def text(self) -> str:
        """It is an optional value unless the whole path is sure."""
        steps = (_step(key, "?" * (index >= self.sure)) for index, key in enumerate(self.path) if index)
        return self.path[0] + "".join(steps)

    def or_else(self, default: str) -> str:
        return self.text if self.sure == len(self.path) else f"{self.text}.orValue({default})"

    @property
    def has_key(self) -> Logic:
        if not self.path or self.sure == len(self.path):
            return bool(self.path)
        is_plain = self.sure == len(self.path) - 1 and _is_word(self.path[-1])
        return replace(holds(f"has({self.assumed.text})" if is_plain else f"{self.text}.hasValue()"), has=self.path)

    @property
    def has_value(self) -> Logic:
        return compared(self.or_else("null"), "!=", "null") if self.path and self.shape.may_be_null else self.has_key

    def passes(self, test: Callable[[str], Logic], *, if_missing: Logic) -> Logic:
        """`test` is given CEL for the scalar that is here."""
        if not self.path:
            return if_missing
        if not (isinstance(direct := test(self.assumed.text), bool) or self.shape.may_be_null):
            for stand_in in map(literal, _STAND_INS.get(self.shape.type, ("",))):
                with suppress(CelError, CompileError):
                    if Program(written(test(stand_in)), {}).evaluate({}, Meter()) is if_missing:
                        return test(self.or_else(stand_in))
        return either(self.has_value, direct, if_missing)

    def some(self, test: Callable[["Place"], Logic]) -> Logic:
        """Whether an item of the list, or a key of the map, passes. A missing one has none."""
        if not self.path:
            return False
        over_keys, taken = self.shape.type == "map", _loop_names.get()
        name = "key" if over_keys else _item_name(self.path[-1])
        name += str(len(taken) + 1) * (name in taken)
        token = _loop_names.set((*taken, name))
        try:
            body = test(Place((name,), Shape("string") if over_keys else self.shape.of(None), is_plain=over_keys))
        finally:
            _loop_names.reset(token)
        if body is False:
            return False
        if self.shape.may_be_null:
            return either(self.has_value, Loop(False, (self.assumed.text,), name, body, over_keys), False)
        items = self.or_else("{}" if over_keys else "[]")
        return has_items(items) if body is True else Loop(False, (items,), name, body, over_keys)

    def each(self, test: Callable[["Place"], Logic]) -> Logic:
        return negated(self.some(lambda item: negated(test(item))))

    def at(self, key: "Place") -> "Place":
        """Return the value for one of the map's own keys."""
        return Place((f"{self.assumed.text}[{key.text}]",), self.shape.of(None))


MISSING = Place((), Shape())


def _is_word(key: str) -> bool:
    return bool(_WORD.fullmatch(key)) and key not in _RESERVED


def _step(key: str, optional: str) -> str:
    return f".{optional}{key}" if _is_word(key) else f"[{optional}{literal(key)}]"


def _item_name(key: str) -> str:
    name = "container" if key in CONTAINER_LISTS else key[:-1] if re.fullmatch(r".{2,}(?<![is]e)s", key) else "item"
    return name if _is_word(name) and name not in _BUILT_IN_NAMES else "item"


def has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text


def fits(glob: str, text: str) -> bool:
    """As in Kyverno, `*` is any text, `?` is one character, and nothing else is special."""
    return matches(Meter(), text, _as_regex(glob))


def matches_any(text: str, globs: Iterable[str]) -> Logic:
    """`text` is CEL for a string."""
    globs = list(dict.fromkeys(globs))
    plain = [glob for glob in globs if not has_wildcard(glob)]
    listed: Logic = within(text, literal(plain)) if plain[1:] else bool(plain) and compared(text, "==", literal(*plain))
    return any_of(listed, *(_matches(text, glob) for glob in globs if has_wildcard(glob)))


def _matches(text: str, glob: str) -> Test | bool:
    inner = glob.strip("*")
    if inner in ("", "?") and inner != glob:
        return not inner or compared(text, "!=", '""')
    if has_wildcard(inner):
        return holds(f"{text}.matches({literal(_as_regex(glob))})")
    method = "startsWith" if glob.startswith(inner) else "endsWith" if glob.endswith(inner) else "contains"
    return holds(f"{text}.{method}({literal(inner)})")


def _as_regex(glob: str) -> str:
    return f"(?s)^{glob_source(glob)}$"
