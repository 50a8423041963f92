"""Operations on `str`. Length, prefixes, containment and splitting on a separator are as in CEL; others need guards."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from webhookd.cel.writing import glob_source
from webhookd.python_gates.constants import NOT_CONSTANT, cel_of, constant_of, is_plain
from webhookd.python_gates.json_data import NULL, item_of, type_among
from webhookd.python_gates.patterns import translate
from webhookd.python_gates.sight import Run
from webhookd.python_gates.values import (
    NONE,
    Cell,
    Closure,
    Collection,
    Const,
    Data,
    Method,
    Opaque,
    Request,
    Text,
    Unknown,
    Unseen,
    Value,
    parts_of,
    typed,
)

_ASCII = r"^[\t\n\r -~]*$"
_ONE_LINE = "^[ -~]*$"
_PATTERNS = {
    "isdigit": "[0-9]+",
    "isdecimal": "[0-9]+",
    "isnumeric": "[0-9]+",
    "islower": "[^A-Z]*[a-z][^A-Z]*",
    "isupper": "[^a-z]*[A-Z][^a-z]*",
    "isalpha": "[A-Za-z]+",
    "isalnum": "[A-Za-z0-9]+",
}


def is_text(value: Value) -> bool:
    if isinstance(value, Data):
        return value.types is not None and value.types - {NULL} == {"string"}
    return isinstance(value, Text) or (isinstance(value, Const) and type(value.value) is str)


def require_text(run: Run, value: Value) -> None:
    """For a use on which only a message depends."""
    if isinstance(value, Data) and not value.view:
        type_among(run, value, "string")
        run.note(value)
    elif not is_text(value):
        raise Unseen("it is not text")


def string_of(run: Run, value: Value) -> str:
    """Return the CEL of a value that must be a string."""
    require_text(run, value)
    if isinstance(value, Text):
        if value.parts is None:
            raise Unseen("only a message can be made of that text")
        return f"({' + '.join(_spelt(run, part) for part in value.parts) or cel_of('')})"
    assert isinstance(value, Data | Const)
    return run.read(value) if isinstance(value, Data) else cel_of(value.value)


def as_key(run: Run, value: Value) -> Value:
    return typed(string_of(run, value), "string") if isinstance(value, Text) else value


def _spelt(run: Run, value: Value) -> str:
    """`str(value)`"""
    if not isinstance(value, Data):
        return string_of(run, value)
    name, cel = type_among(run, value, "string", "int", "bool", NULL), run.read(value)
    if name == "bool":
        return cel_of(str(run.decide(cel)))
    return {"string": cel, "int": f"string({cel})"}.get(name, "'None'")


def show(run: Run, value: Value) -> None:
    """Make sure that formatting it cannot raise, and runs none of the author's code."""
    for part in parts_of(value):
        if isinstance(part, Cell):
            run.count_step(10)  # it may hold itself
            show(run, run.load(part))
        elif isinstance(part, Data):
            run.note(part)
        elif isinstance(part, Unknown | Closure | Method | Request) or (
            isinstance(part, Const) and not is_plain(part.value)
        ):
            raise Unseen("it is not known how that is written as text")
        elif isinstance(part, Collection) and part.kind == "iterator":
            raise Unseen("an iterator is written with its address")


def joined(run: Run, parts: Sequence[Value]) -> Value:
    """An f-string, or `str` of each part, one after another."""
    flat: list[Value] = []
    for part in parts:
        show(run, part)
        constant = constant_of(run, part)
        is_known = constant is not NOT_CONSTANT and is_plain(constant, sets=False)
        flat.append(Const(str(constant)) if is_known else part)
    known = [part.value if isinstance(part, Const) and type(part.value) is str else None for part in flat]
    if None not in known:
        return Const("".join(map(str, known)))
    is_filled = any(known) or any(isinstance(part, Text) and part.is_filled for part in flat)
    is_exact = all(is_text(part) or (isinstance(part, Data) and not part.view) for part in flat)
    start = "".join(map(str, known[: known.index(None)])) or (flat[0].start if isinstance(flat[0], Text) else "")
    return Text(is_filled, tuple(flat) if is_exact else None, start)


def filled_in(run: Run, template: str, values: Sequence[Value], fill: Callable[..., str]) -> Text:
    """`%` or `format`, if each place takes any value. `fill` is tried on stand-ins."""
    if re.search(r"%[^sr%]|\{[^{}]*[:.\[]", template):
        raise Unseen("the format takes only some values")
    for value in values:
        show(run, value)
    try:
        return Text(bool(fill(*[""] * len(values))) and bool(re.sub(r"%[sr]|\{[^{}]*\}", "", template)))
    except (TypeError, ValueError, LookupError):
        raise Unseen("the format does not fit its values") from None


def ascii_text(run: Run, value: Value, *, one_line: bool = False) -> str:
    """Python's case and classes know Unicode, and its white space has more in it even in ASCII."""
    run.require(f"{(text := string_of(run, value))}.matches({cel_of(_ONE_LINE if one_line else _ASCII)})")
    return text


def matches(run: Run, how: str, pattern: Value, subject: Value, flags: Value = Const(0)) -> Value:
    """`how` is match, fullmatch or search."""
    if not (isinstance(pattern, Const) and isinstance(flags, Const) and type(flags.value) in (int, re.RegexFlag)):
        raise Unseen("the pattern is not a constant")
    source, options = pattern.value, int(flags.value)
    if type(source) is re.Pattern and not options:
        source, options = source.pattern, source.flags
    if type(source) is not str:
        raise Unseen("the pattern is not text")
    translated = translate(source, options)
    whole = {"match": "^(?:{})", "fullmatch": "^(?:{})$", "search": "{}"}[how].replace("{}", translated.text)
    text = ascii_text(run, subject, one_line=translated.minds_lines)
    return Opaque("truthy") if run.decide(f"{text}.matches({cel_of(whole)})") else NONE


def matches_glob(run: Run, name: Value, pattern: Value) -> Value:
    """fnmatch's own translation uses atomic groups."""
    if not isinstance(glob := constant_of(run, pattern), str) or "[" in glob:
        raise Unseen("the pattern is not a constant with only * and ?")
    return Const(matches(run, "fullmatch", Const(glob_source(glob)), name, Const(re.DOTALL)) != NONE)


def _has_end(name: str, run: Run, text: Value, end: Value) -> Value:
    end, own = run.load(end), string_of(run, text)
    ends: Sequence[object] = [end]
    if isinstance(end, Const) and type(end.value) is tuple:
        ends = list(map(Const, end.value))
    elif isinstance(end, Collection) and end.kind == "tuple":
        ends = end.segments
    tests = [f"{own}.{name}({string_of(run, one if isinstance(one, Const | Data | Text) else NONE)})" for one in ends]
    return Const(bool(tests) and run.decide(f"({' || '.join(tests)})"))


def _in_ascii(name: str, run: Run, text: Value) -> Value:
    return typed(f"{ascii_text(run, text)}.{name}()", "string")


def _constant_text(run: Run, value: Value) -> str:
    if not isinstance(text := constant_of(run, value), str) or not text:
        raise Unseen("its argument is not constant text")
    return text


def _split(run: Run, text: Value, sep: Value = NONE, maxsplit: Value = Const(-1)) -> Data:
    if sep == NONE:
        run.require(f"{string_of(run, text)}.matches('^[!-~]+( [!-~]+)*$')")  # words with one space between them
        sep = Const(" ")
    separator, most = cel_of(_constant_text(run, sep)), constant_of(run, maxsplit)
    if type(most) is not int:
        raise Unseen("the number of splits is not a constant")
    return typed(f"{string_of(run, text)}.split({separator}{f', {cel_of(most + 1)}' if most >= 0 else ''})", "list")


def _around(run: Run, text: Value, sep: Value, *, at_last: bool) -> tuple[Value, Value] | None:
    """Return what is before and after the first or the last separator, if there is one."""
    own, separator = string_of(run, text), _constant_text(run, sep)
    if at_last and len(separator) > 1:
        raise Unseen("a separator of several characters may overlap itself")
    if not run.decide(f"{own}.contains({cel_of(separator)})"):
        return None
    if not at_last:
        halves = _split(run, text, sep, Const(1)).cel
        return typed(f"{halves}[0]", "string"), typed(f"{halves}[1]", "string")
    last = item_of(run, _split(run, text, sep), Const(-1))
    return typed(f"{own}.substring(0, size({own}) - size({last.cel}) - 1)", "string"), last


def _partition(run: Run, text: Value, sep: Value, *, at_last: bool = False) -> Value:
    if halves := _around(run, text, sep, at_last=at_last):
        return Collection("tuple", (halves[0], sep, halves[1]))
    return Collection("tuple", (Const(""), Const(""), text) if at_last else (text, Const(""), Const("")))


def _rsplit(run: Run, text: Value, sep: Value, maxsplit: Value = Const(-1)) -> Value:
    if maxsplit != Const(1):
        raise Unseen("it splits more than once from the right")
    return run.new_cell(Collection("list", _around(run, text, sep, at_last=True) or (text,)))


def _without_end(name: str, run: Run, text: Value, end: Value) -> Value:
    own, length = string_of(run, text), len(_constant_text(run, end))
    if _has_end(name, run, text, end) == Const(False):
        return replace(text, types=frozenset(["string"])) if isinstance(text, Data) else text
    return typed(f"{own}.substring({length if name == 'startsWith' else f'0, size({own}) - {length}'})", "string")


def sliced(run: Run, text: Value, start: int | None, end: int | None) -> Value:
    """Where the text is too short for the bounds, Python cuts them to fit."""
    own = string_of(run, text)

    def place(bound: int) -> str:
        if not run.decide(f"size({own}) >= {cel_of(abs(bound))}"):
            return f"size({own})" if bound > 0 else "0"
        return str(bound) if bound >= 0 else f"size({own}) - {-bound}"

    first, last = place(start) if start else "0", f"size({own})" if end is None else place(end)
    is_empty = start and end is not None and not run.decide(f"{first} <= {last}")
    return Const("") if is_empty else typed(f"{own}.substring({first}, {last})", "string")


def _strip(ends: str, run: Run, text: Value, chars: Value = NONE) -> Value:
    """Unless it is white space from both ends, at most one character is taken from each."""
    if chars == NONE and ends == "both":
        return _in_ascii("trim", run, text)
    if len(_constant_text(run, chars)) > 1:
        raise Unseen("it strips several characters")
    for name in ("startsWith", "endsWith") if ends == "both" else (ends,):
        text = _without_end(name, run, text, chars)
        if _has_end(name, run, text, chars) == Const(True):
            raise Unseen("it strips a character more than once")
    return text


def _replace(run: Run, text: Value, old: Value, new: Value) -> Value:
    replacement = "" if new == Const("") else _constant_text(run, new)
    return typed(f"{string_of(run, text)}.replace({cel_of(_constant_text(run, old))}, {cel_of(replacement)})", "string")


def normalised_path(run: Run, path: Value, /) -> Value:
    """Only a path that is normal already is taken."""
    run.require(f"{(text := string_of(run, path))}.matches('^(/|(/[^/.][^/]*)+)$')")
    return typed(text, "string")


def _count(run: Run, text: Value, part: Value) -> Value:
    return typed(f"(size({_split(run, text, part).cel}) - 1)", "int")


def _is_made_of(pattern: str, run: Run, text: Value) -> Value:
    return Const(matches(run, "fullmatch", Const(pattern), text) != NONE)


METHODS: Mapping[str, Callable[..., Value]] = {
    "startswith": partial(_has_end, "startsWith"),
    "endswith": partial(_has_end, "endsWith"),
    "removeprefix": partial(_without_end, "startsWith"),
    "removesuffix": partial(_without_end, "endsWith"),
    "lower": partial(_in_ascii, "lowerAscii"),
    "casefold": partial(_in_ascii, "lowerAscii"),
    "upper": partial(_in_ascii, "upperAscii"),
    "strip": partial(_strip, "both"),
    "lstrip": partial(_strip, "startsWith"),
    "rstrip": partial(_strip, "endsWith"),
    "split": _split,
    "rsplit": _rsplit,
    "partition": lambda run, text, sep, /: _partition(run, text, sep),
    "rpartition": lambda run, text, sep, /: _partition(run, text, sep, at_last=True),
    "replace": _replace,
    "count": _count,
    **{name: partial(_is_made_of, pattern) for name, pattern in _PATTERNS.items()},
}
