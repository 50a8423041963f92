"""Attribute access over a plain dict. A view holds no data: it is a place in the object."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, overload

from webhookd.errors import suggest
from webhookd.field_paths import child_path

T = TypeVar("T")


class Shape(NamedTuple):
    """A field's type: `Items[Container]` is Shape("Items", Shape("Container"))."""

    name: str
    inner: "Shape | None" = None

    @property
    def view(self) -> "type[_Place] | None":
        found = vars(sys.modules["webhookd.kinds.generated"]).get(self.name)
        return found if isinstance(found, type) and issubclass(found, _Place) else None


def fields_of(view: type) -> dict[str, Shape]:
    return _fields_of(view)


@cache
def _fields_of(view: type) -> dict[str, Shape]:
    """By the name in YAML. The generated annotations are strings, so none is evaluated until it is used."""

    def parse(annotation: str) -> Shape:
        name, _, inner = annotation.partition("[")
        return Shape(name, parse(inner[:-1]) if inner else None)

    annotated = [base for base in reversed(view.__mro__) if base.__module__ == "webhookd.kinds.generated"]
    return {name.removesuffix("_"): parse(hint) for base in annotated for name, hint in base.__annotations__.items()}


def _plain(value: Any) -> Any:
    """What to store for an assigned value: a copy, with no view left in it."""
    if isinstance(value, _Place):
        value = value._read() or value._empty()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


class _Place:
    __slots__ = ("_data", "_inner", "_key", "_parent")
    _empty: Callable[[], Any] = dict

    def __init__(self, data: Any, /) -> None:
        if data is not None and not isinstance(data, dict):
            raise TypeError(f"a view takes a dict such as request.object, not {type(data).__name__}")
        own = type(self).__name__
        if data and "metadata" in fields_of(type(self)) and data.get("kind", own) != own:
            raise TypeError(f"this is a {data['kind']}, and would read as an empty {own}; use the view of its kind")
        self._locate(data, None, "", None)

    def _locate(self, data: Any, parent: "_Place | None", key: str | int, inner: Shape | None) -> None:
        for slot, value in zip(_Place.__slots__, (data, inner, key, parent), strict=True):
            object.__setattr__(self, slot, value)

    def _read(self) -> Any:
        # An item of a list is held itself, so that the view follows it when the list shifts.
        if self._parent is None or isinstance(self._key, int):
            return self._data
        return (self._parent._read() or {}).get(self._key)

    def _write(self) -> Any:
        """The container at this place, created along with its missing parents."""
        if (data := self._read()) is None:
            if self._parent is None:
                raise TypeError("there is no object to edit")
            data = self._parent._write()[self._key] = self._empty()
        return data

    def _child(self, key: str | int, value: Any, shape: Shape | None) -> Any:
        if shape is None or (view := shape.view) is None:
            return "" if value is None and shape and shape.name == "str" else value
        child = view.__new__(view)
        child._locate(value, self, key, shape.inner)
        return child

    def __field_path__(self) -> str:
        return child_path(self._parent.__field_path__(), self._key) if self._parent is not None else ""

    def __bool__(self) -> bool:
        return bool(self._read())

    def __eq__(self, other: object) -> bool:
        return bool(_plain(self) == _plain(other))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._read()!r})"

    if TYPE_CHECKING:
        _data: Any
        _inner: Shape | None
        _key: str | int
        _parent: "_Place | None"

        # Lets a type checker accept a plain dict or list where a view is read.
        def __get__(self, instance: object, owner: object = None) -> Self: ...
        def __set__(self, instance: object, value: Self | Mapping[str, Any] | list[Any] | None) -> None: ...


class View(_Place):
    """An object with known fields. `[]` reaches any field, known or not, as plain data."""

    __slots__ = ()

    def _shape(self, attribute: str) -> tuple[str, Shape]:
        fields, name = fields_of(type(self)), attribute.removesuffix("_")
        if name not in fields:
            raise AttributeError(f"{type(self).__name__} has no field {attribute!r}{suggest(attribute, fields)}")
        return name, fields[name]

    if not TYPE_CHECKING:  # hidden, so that a misspelt field is an error in the editor too

        def __getattr__(self, attribute: str) -> Any:
            if attribute.startswith("_"):
                raise AttributeError(attribute)
            name, shape = self._shape(attribute)
            return self._child(name, (self._read() or {}).get(name), shape)

        def __setattr__(self, attribute: str, value: Any) -> None:
            name, _ = self._shape(attribute)
            if value is None:
                del self[name]
            elif not (isinstance(value, _Place) and value._read() is (self._read() or {}).get(name)):
                self[name] = value

        def __delattr__(self, attribute: str) -> None:
            del self[self._shape(attribute)[0]]

    def __getitem__(self, key: str) -> Any:
        return (self._read() or {})[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._write()[key] = _plain(value)

    def __delitem__(self, key: str) -> None:
        (self._read() or {}).pop(key, None)

    def __contains__(self, key: str) -> bool:
        return key in (self._read() or {})

    def __bool__(self) -> bool:
        # `emptyDir: {}` is there, and says something.
        return self._read() is not None

    def __dir__(self) -> list[str]:
        return list(fields_of(type(self)))


class Entries(_Place, MutableMapping[str, T], Generic[T]):
    """A map, such as labels. Empty when absent."""

    __slots__ = ()

    def __getitem__(self, key: str) -> T:
        found: T = self._child(key, (self._read() or {})[key], self._inner)
        return found

    def __setitem__(self, key: str, value: T) -> None:
        self._write()[key] = _plain(value)

    def __delitem__(self, key: str) -> None:
        del (self._read() or {})[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read() or ())

    def __len__(self) -> int:
        return len(self._read() or ())


class Items(_Place, MutableSequence[T], Generic[T]):
    """A list. Empty when absent."""

    __slots__ = ()
    _empty = list

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[position] for position in chosen]
        return self._child(chosen, self._read()[chosen], self._inner)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._write()[index] = _plain(value)

    def __delitem__(self, index: int | slice) -> None:
        del (self._read() or [])[index]

    def __len__(self) -> int:
        return len(self._read() or ())

    def insert(self, index: int, value: T | Mapping[str, Any]) -> None:
        self._write().insert(index, _plain(value))

    def append(self, value: T | Mapping[str, Any]) -> None:
        self.insert(len(self), value)

    def extend(self, values: Iterable[T | Mapping[str, Any]]) -> None:
        for value in list(values):
            self.append(value)

    def upsert(self, value: T | Mapping[str, Any]) -> T:
        """Replace the item of the same name, or append. Returns the view of the stored item."""
        item = _plain(value)
        if not isinstance(item, dict) or "name" not in item:
            raise TypeError("upsert takes an item with a name; use append for other lists")
        names = [stored.get("name") for stored in self._read() or ()]
        index = names.index(item["name"]) if item["name"] in names else len(names)
        self._write()[index : index + 1] = [item]
        return self[index]
