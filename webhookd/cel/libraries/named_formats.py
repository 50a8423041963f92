"""`format.dns1123Label().validate(text)` and its like. The problems that it returns are in the API server's words."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from webhookd.cel.libraries.urls import request_problem
from webhookd.cel.overloads import function, method
from webhookd.cel.values import NOTHING, Opaque, Optional

Problems = Iterator[str]
_WORD = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"
_ENDS = "start and end with an alphanumeric character"
_LOWER = "consist of lower case alphanumeric characters"
_MIXED = f"consist of alphanumeric characters, '-', '_' or '.', and must {_ENDS}"
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE | re.ASCII)
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{4})")
_TIME = re.compile(r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?(z|[+-]\d\d:\d\d)", re.ASCII)


class _Rule(NamedTuple):
    longest: int
    pattern: str
    requirement: str
    examples: tuple[str, ...]

    def problems(self, text: str) -> Problems:
        if len(text.encode()) > self.longest:
            yield f"must be no more than {self.longest} characters"
        if not re.fullmatch(self.pattern, text):
            examples = " or ".join(f"'{example}', " for example in self.examples)
            yield f"{self.requirement} (e.g. {examples}regex used for validation is '{self.pattern}')"


_LABEL = _Rule(63, _WORD, f"a lowercase RFC 1123 label must {_LOWER} or '-', and must {_ENDS}", ("my-name", "123-abc"))
_SUBDOMAIN = _Rule(
    253,
    rf"{_WORD}(\.{_WORD})*",
    f"a lowercase RFC 1123 subdomain must {_LOWER}, '-' or '.', and must {_ENDS}",
    ("example.com",),
)
_LETTER_FIRST = _Rule(
    63,
    "[a-z]([-a-z0-9]*[a-z0-9])?",
    f"a DNS-1035 label must {_LOWER} or '-', start with an alphabetic character, "
    "and end with an alphanumeric character",
    ("my-name", "abc-123"),
)
_NAME_PART = _Rule(63, _NAME, f"must {_MIXED}", ("MyName", "my.name", "123-abc"))
_LABEL_VALUE = _Rule(
    63, f"({_NAME})?", f"a valid label must be an empty string or {_MIXED}", ("MyValue", "my_value", "12345")
)


def _label(text: str) -> Problems:
    is_dotted = "." in text and re.fullmatch(_SUBDOMAIN.pattern, text)
    *others, last = [*_LABEL.problems(text)] or [""]
    yield from filter(None, [*others, "must not contain dots" if is_dotted else last])


def _as_prefix(problems: Callable[[str], Problems]) -> Callable[[str], Problems]:
    """A prefix may end in a dash, since more will follow it."""
    return lambda text: problems(f"{text[:-2]}a" if len(text) > 1 and text.endswith("-") else text)


def _qualified_name(text: str) -> Problems:
    *prefixes, name = text.split("/", 2)
    if len(prefixes) > 1:
        (rule,) = _NAME_PART.problems("-")
        yield f"a qualified name {rule} with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')"
        return
    for prefix in prefixes:
        yield from (
            f"prefix part {problem}" for problem in (_SUBDOMAIN.problems(prefix) if prefix else ["must be non-empty"])
        )
    if not name:
        yield "name part must be non-empty"
    yield from (f"name part {problem}" for problem in _NAME_PART.problems(name))


def _is_date(text: str) -> bool:
    with suppress(ValueError):
        # The year 0 is a leap year like 2000, and Python does not have it.
        return bool(
            re.fullmatch(r"\d{4}-\d\d-\d\d", text, re.ASCII) and date.fromisoformat(re.sub("^0000", "2000", text))
        )
    return False


def _is_datetime(text: str) -> bool:
    day, _, rest = text.lower().partition("t")
    return _is_date(day) and bool(_TIME.fullmatch(rest.partition("t")[0]))


def _unless(holds: Callable[[str], object], problem: str) -> Callable[[str], Problems]:
    return lambda text: iter([] if holds(text) else [problem])


_FORMATS: dict[str, Callable[[str], Problems]] = {
    "dns1123Label": _label,
    "dns1123Subdomain": _SUBDOMAIN.problems,
    "dns1035Label": _LETTER_FIRST.problems,
    "dns1123LabelPrefix": _as_prefix(_label),
    "dns1123SubdomainPrefix": _as_prefix(_SUBDOMAIN.problems),
    "dns1035LabelPrefix": _as_prefix(_LETTER_FIRST.problems),
    "qualifiedName": _qualified_name,
    "labelValue": _LABEL_VALUE.problems,
    "uri": lambda text: filter(None, [request_problem(text)]),
    "uuid": _unless(_UUID.fullmatch, "does not match the UUID format"),
    "byte": _unless(_BASE64.fullmatch, "invalid base64"),
    "date": _unless(_is_date, "invalid date"),
    "datetime": _unless(_is_datetime, "invalid datetime"),
}


@dataclass(frozen=True, slots=True)
class Format(Opaque):
    type_name = "kubernetes.NamedFormat"
    name: str


@function("format.named")
def named(name: str) -> Optional:
    return Optional(Format(name)) if name in _FORMATS else NOTHING


@method("validate")
def validate(chosen: Format, text: str) -> Optional:
    problems = list(_FORMATS[chosen.name](text))
    return Optional(problems) if problems else NOTHING


def _register_constructor(name: str) -> None:
    @function(f"format.{name}")
    def construct() -> Format:
        return Format(name)


for _name in _FORMATS:
    _register_constructor(_name)
