"""The stand-ins for Python values while a function is read instead of run."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from decimal import Decimal
from typing import Any, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from webhookd.kinds.view import Shape
from webhookd.python_gates.facts import Fact

T = TypeVar("T")
SCALARS = (str, int, bool, type(None), Decimal, float, bytes)
Kind = Literal["list", "tuple", "set", "dict", "iterator", "keys", "view"]
# A name in a frame, or a cell.
Slot = tuple[int, str] | int
# A value that doubles in each turn of a loop would take all memory.
MAX_PARTS = 5000
TOO_LARGE = "the value grows too large"


class Unseen(Exception):
    """A gate cannot follow this path any further. The message, if any, says why."""


class Acts(Exception):
    """On this path the policy refuses, warns, edits or raises. Or else no write takes it."""


@dataclass(frozen=True, eq=False)
class Const:
    """A real object. Comparing two of them runs none of its code."""

    value: Any

    def _key(self) -> object:
        return (type(self.value), self.value) if type(self.value) in SCALARS else id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


NONE = Const(None)


@dataclass(frozen=True)
class Data:
    """A JSON value of the request, or one that is computed from it."""

    cel: str  # read it through `Run.read`, unless only one of its keys is wanted
    types: frozenset[str] | None = None  # those of CEL that it can have, if that is known
    declared: frozenset[str] = frozenset()  # as in fields.json, one for each kind that the policy is on
    path: tuple[str, ...] | None = None  # from `object` or `oldObject`, with `*` for an unknown step
    chain: str = ""  # set if it may be absent: then `cel` is this, with `.orValue(default)`
    default: str = ""
    disguise: Literal["", "tuple", "mappingproxy"] = ""  # its type in Python, if not the plain one
    view: Shape | None = None
    is_rooted: bool = True  # false in a view that was made of a part, whose field paths start there

    def __post_init__(self) -> None:
        if len(self.cel) > 10 * MAX_PARTS:
            raise Unseen(TOO_LARGE)

    def is_surely(self, name: str) -> bool:
        return self.types == frozenset([name])


@dataclass(frozen=True)
class Text:
    """A string that is put together, most often as a message."""

    is_filled: bool  # it is surely not empty
    parts: tuple["Value", ...] | None = None
    start: str = ""


@dataclass(frozen=True)
class Opaque:
    """It can be shown in a message, and little else."""

    kind: Literal["position", "truthy", "other"] = "other"


@dataclass(frozen=True)
class Quantity:
    cel: str


@dataclass(frozen=True)
class ParsedImage:
    reference: str


@dataclass(frozen=True)
class Request:
    part: Literal["request", "user"] = "request"


@dataclass(frozen=True)
class Finding:
    """A Violation."""


@dataclass(frozen=True)
class Unknown:
    why: str


@dataclass(frozen=True)
class Many:
    """Part of a collection: for each item of a list or each key of a map, the segments of the case that holds."""

    over: str | None  # None if there is just one turn
    item: str
    cases: tuple[tuple[Fact, tuple["Segment", ...]], ...]
    # `unsure` may be a list or a map. In a `set`, the order is unknown and an item may be here more than once.
    order: Literal["list", "unsure", "any", "set"] = "list"
    source: Data | None = None  # set if it is all of that, unchanged


@dataclass(frozen=True)
class Collection:
    """The items of a dict are tuples of a key and a value."""

    kind: Kind
    segments: tuple["Segment", ...]
    depends_on: frozenset[Slot] = frozenset()  # it is lazy, so it would see a change to these
    is_frozen: bool = False  # its items have been copied elsewhere, so it must not change

    def __post_init__(self) -> None:
        if len(self.segments) > MAX_PARTS:
            raise Unseen(TOO_LARGE)


@dataclass(frozen=True)
class Cell:
    """A collection that can change, and that several names may share."""

    number: int


@dataclass(frozen=True)
class Closure:
    """A `def` or a `lambda` inside a function."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    frame: int


@dataclass(frozen=True)
class Method:
    owner: "Value"
    name: str
    function: Const | None = None  # set for a method that the author wrote


Value = (
    Const
    | Data
    | Text
    | Opaque
    | Quantity
    | ParsedImage
    | Request
    | Finding
    | Unknown
    | Collection
    | Cell
    | Closure
    | Method
)
Segment = Value | Many


def parts_of(thing: object) -> Iterator[object]:
    """Yield a value or a fact, and all that it is made of."""
    waiting = [thing]  # not recursive, since each part would then pass through a generator for each level above it
    while waiting:
        yield (part := waiting.pop())
        if type(part) is tuple:
            waiting += reversed(part)
        elif isinstance(part, Struct):
            waiting += reversed(astuple(part))
        elif type(part) is not str and is_dataclass(part) and not isinstance(part, Const):
            waiting += reversed(vars(part).values())


def mentions(thing: object, item: str) -> bool:
    return any(isinstance(part, str) and item in part for part in parts_of(thing))


def rewritten(thing: T, change: Callable[[Any], Any]) -> T:
    """Apply `change` to each part, from the outside in."""
    found: Any = change(thing)
    if type(found) is tuple:
        found = tuple(rewritten(part, change) for part in found)
    elif is_dataclass(found) and not isinstance(found, Const | type):
        found = replace(found, **{one.name: rewritten(getattr(found, one.name), change) for one in fields(found)})
    elif isinstance(found, Struct):
        found = type(found)(*rewritten(astuple(found), change))
    result: T = found
    return result


def as_data(value: object) -> Data:
    """For a value that cannot be anything else."""
    assert isinstance(value, Data)
    return value


def all_known(segments: Sequence[Segment], why: str = "its length is not known") -> list[Value]:
    known = [segment for segment in segments if not isinstance(segment, Many)]
    if len(known) < len(segments):
        raise Unseen(why)
    return known


def pair(key: Value, value: Value) -> Collection:
    return Collection("tuple", (key, value))


def typed(cel: str, name: str) -> Data:
    return Data(cel, frozenset([name]))
