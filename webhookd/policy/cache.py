"""Cluster objects in memory, for policies to read. Something else fills it: a watch, or a test."""

import builtins
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import msgspec

from webhookd.errors import LoadError, describe_exception, suggest
from webhookd.kube.objects import Object, labels_of
from webhookd.kube.resources import ANY, parse_resource
from webhookd.kube.selectors import Selector, parse_selector
from webhookd.policy.context import current_context
from webhookd.policy.options import check_dns_label

_decode = msgspec.json.Decoder(Object).decode

# An object's namespace, name, labels and JSON. With no JSON, it says that the object is gone.
Row = tuple[str, str, dict[str, str], bytes | None]


# Returns the key, or the keys, under which an object is found.
KeyFunction = Callable[[Object], str | Iterable[str | None] | None]
_Place = tuple[str, str]


class CacheNotReady(Exception):
    """An empty answer would look like "no such object" and could allow by accident."""


class _MustBeAwaited:
    """A coroutine is truthy, so `if not cache.fetch(...)` would allow everything."""

    def __init__(self, start: Callable[[], Awaitable[Object | None]]) -> None:
        self._start = start

    def __await__(self) -> Generator[Any, None, Object | None]:
        return self._start().__await__()

    def __bool__(self, *_: object) -> NoReturn:
        raise TypeError("fetch() needs `await`, in an `async def`; in a plain `def`, use get()")

    __getitem__ = __bool__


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


class Cache:
    """One resource, listed and watched by every replica. Create it at the top level of a policy file."""

    def __init__(
        self,
        resource: str,
        *,
        namespace: str | None = None,
        labels: Mapping[str, Any] | None = None,
        indexes: Mapping[str, KeyFunction] | None = None,
    ) -> None:
        if not isinstance(indexes, Mapping | None) or not all(map(callable, (indexes or {}).values())):
            raise LoadError('indexes: give a function of an object for each name, as in {"host": hosts_of}')
        self._indexes = dict(indexes or {})
        self._written = resource
        self._resource = parse_resource(resource)
        if self._resource.plural == ANY or self._resource.subresource:
            raise LoadError(f"a Cache holds one resource, like namespaces, not {resource!r}")
        if namespace and self._resource.namespaced is False:
            raise LoadError(f"{resource} is cluster-scoped; remove namespace=")
        self._namespace = check_dns_label(namespace) if namespace else None
        self._selector = parse_selector(labels)
        self._key = f"{resource} {self._namespace} {self._selector}"  # equal for caches that hold the same objects
        self._store: Store | None = None
        self._problem = "it needs a cluster, and a name at the top level of a loaded policy file"
        self._read_through: Callable[[str, str], Awaitable[Object | None]] | None = None

    def get(self, name: str, namespace: str | None = None) -> Object | None:
        """A copy of one object, or None."""
        return self._current().get(name, self._namespace_of(namespace))

    def list(self, namespace: str | None = None, labels: Mapping[str, Any] | None = None) -> builtins.list[Object]:
        """Copies of the objects in a namespace, or in all, whose labels match."""
        return self._current().select(namespace or None, parse_selector(labels))

    def lookup(self, index: str, key: str) -> builtins.list[Object]:
        """Copies of the objects for which the function of that index gave this key."""
        if index not in self._indexes:
            raise KeyError(f"the cache of {self._resource} has no index {index!r}{suggest(index, self._indexes)}")
        return self._current().lookup(self._indexes[index], key)

    def _new_store(self, objects: Iterable[Object] = ()) -> Store:
        return Store(objects, self._indexes.values())

    def fetch(self, name: str, namespace: str | None = None) -> Awaitable[Object | None]:
        """Like `get`, but asks the API server before it answers None. Await it."""
        return _MustBeAwaited(lambda: self._fetch(name, namespace))

    async def _fetch(self, name: str, namespace: str | None) -> Object | None:
        found = self.get(name, namespace)
        namespace = self._namespace_of(namespace)
        if found or not self._read_through or self._namespace not in (None, namespace):
            return found
        found = await self._read_through(name, namespace)
        return found if found and self._selector.matches(labels_of(found)) else None

    def _namespace_of(self, namespace: str | None) -> str:
        if self._resource.namespaced is False:
            return ""
        if self._resource.namespaced and not (namespace or self._namespace):
            raise TypeError(f"{self._resource} is namespaced; pass namespace=")
        return namespace or self._namespace or ""

    def _current(self) -> Store:
        if store_for := _offline_source():
            return store_for(self)
        if self._store is None:
            raise CacheNotReady(f"the cache of {self._resource} is not filled: {self._problem}")
        return self._store

    def __repr__(self) -> str:
        return f"<Cache {self._resource}>"


# The sources of the offline evaluations that are running. A thread that a policy starts has no context to go by.
_offline_sources: list[Callable[[Cache], Store]] = []


def _offline_source() -> Callable[[Cache], Store] | None:
    if context := current_context.get():
        return context.caches
    running = _offline_sources[:]
    return running[0] if len(running) == 1 else None  # with several, refuse rather than guess


@contextmanager
def offering_to_threads(store_for: Callable[[Cache], Store]) -> Iterator[None]:
    _offline_sources.append(store_for)
    try:
        yield
    finally:
        _offline_sources.remove(store_for)
