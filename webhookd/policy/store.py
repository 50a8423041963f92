"""The objects that a Cache holds in memory, with their indexes."""

from collections.abc import Callable, Iterable

import msgspec

from webhookd.errors import describe_exception
from webhookd.kube.objects import Object, labels_of
from webhookd.kube.selectors import Selector

_decode = msgspec.json.Decoder(Object).decode

# An object's namespace, name, labels and JSON. With no JSON, it says that the object is gone.
Row = tuple[str, str, dict[str, str], bytes | None]


# Returns the key, or the keys, under which an object is found.
KeyFunction = Callable[[Object], str | Iterable[str | None] | None]
_Place = tuple[str, str]


class CacheNotReady(Exception):
    """Raised in place of an empty answer, which would look like "no such object" and could allow by accident."""


class _Index:
    def __init__(self, keys_of: KeyFunction) -> None:
        self.places: dict[str, dict[_Place, None]] = {}
        self.failures: dict[_Place, str] = {}
        self._keys_of = keys_of
        self._keys: dict[_Place, tuple[str, ...]] = {}

    def update(self, place: _Place, data: bytes | None) -> None:
        before, now = self._keys.pop(place, ()), tuple[str, ...]()
        try:
            now = self._read_keys(data) if data else ()
            self.failures.pop(place, None)
        except Exception as error:
            self.failures[place] = describe_exception(error)
        if now:
            self._keys[place] = now
        # Add before removing, so that a reader in another thread never misses a key that stays.
        for key in now:
            self.places.setdefault(key, {})[place] = None
        for key in set(before) - set(now):
            del self.places[key][place]
            if not self.places[key]:
                del self.places[key]

    def _read_keys(self, data: bytes) -> tuple[str, ...]:
        given = self._keys_of(_decode(data))
        keys = tuple(key for key in ([given] if isinstance(given, str | None) else given) if key is not None)
        if not all(isinstance(key, str) for key in keys):
            raise TypeError("an index's keys are strings")
        return keys


class Store:
    """Objects kept as JSON: compact, and each read is a copy. One thread writes, any may read."""

    def __init__(self, objects: Iterable[Object] = (), indexes: Iterable[KeyFunction] = ()) -> None:
        self._indexes = {keys_of: _Index(keys_of) for keys_of in indexes}
        self._namespaces: dict[str, dict[str, tuple[dict[str, str], bytes]]] = {}
        for obj in objects:
            self.put(obj)

    def __len__(self) -> int:
        return sum(map(len, self._namespaces.values()))

    def put(self, obj: Object) -> None:
        metadata = obj["metadata"]
        metadata.pop("managedFields", None)
        self.set_row((metadata.get("namespace", ""), metadata["name"], labels_of(obj), msgspec.json.encode(obj)))

    def remove(self, obj: Object) -> None:
        self.set_row((obj["metadata"].get("namespace", ""), obj["metadata"]["name"], {}, None))

    def set_row(self, row: Row) -> None:
        namespace, name, labels, data = row
        if data is not None:
            self._namespaces.setdefault(namespace, {})[name] = (labels, data)
        elif (names := self._namespaces.get(namespace, {})).pop(name, None) and not names:
            del self._namespaces[namespace]
        for index in self._indexes.values():
            index.update((namespace, name), data)

    def row(self, namespace: str, name: str) -> Row:
        labels, data = self._namespaces.get(namespace, {}).get(name, ({}, None))
        return namespace, name, labels, data

    def rows(self) -> list[Row]:
        return [
            (namespace, name, *held) for namespace, names in self._namespaces.items() for name, held in names.items()
        ]

    def get(self, name: str, namespace: str) -> Object | None:
        found = self._namespaces.get(namespace, {}).get(name)
        return _decode(found[1]) if found else None

    def lookup(self, keys_of: KeyFunction, key: str) -> list[Object]:
        index = self._indexes[keys_of]
        # The object that could not be indexed might be the one that is looked for.
        for (namespace, name), failure in list(index.failures.items())[:1]:
            raise CacheNotReady(f"its index function raised {failure} on {f'{namespace}/{name}'.lstrip('/')}")
        found = (self.get(name, namespace) for namespace, name in list(index.places.get(key, ())))
        return [obj for obj in found if obj]

    def select(self, namespace: str | None, selector: Selector) -> list[Object]:
        # list() copies in one step, so the watch may write meanwhile.
        groups = list(self._namespaces.values()) if namespace is None else [self._namespaces.get(namespace, {})]
        return [_decode(data) for names in groups for labels, data in list(names.values()) if selector.matches(labels)]
