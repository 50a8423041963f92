"""Cluster objects in memory, for policies to read. Something else fills it: a watch, or a test."""

import builtins
import re
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from webhookd.errors import LoadError, suggest
from webhookd.kube.objects import Object, labels_of
from webhookd.kube.resources import ANY, parse_resource
from webhookd.kube.selectors import parse_selector
from webhookd.policy.context import current_context
from webhookd.policy.options import check_dns_label
from webhookd.policy.store import CacheNotReady, KeyFunction, Store


class _MustBeAwaited:
    """A coroutine is truthy, so `if not cache.fetch(...)` would allow everything."""

    def __init__(self, start: Callable[[], Awaitable[Object | None]]) -> None:
        self._start = start

    def __await__(self) -> Generator[Any, None, Object | None]:
        return self._start().__await__()

    def __bool__(self, *_: object) -> NoReturn:
        raise TypeError("fetch() needs `await`, in an `async def`; in a plain `def`, use get()")

    __getitem__ = __bool__


class Cache:
    """One resource, listed and watched by every replica. Create it at the top level of a policy file."""

    def __init__(
        self,
        resource: str,
        *,
        namespace: str | None = None,
        name: str | None = None,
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
        if name is not None and not (isinstance(name, str) and re.fullmatch(r"(?!\.\.?$)[^\s/%,=*\\]+", name)):
            raise LoadError(f"name: {name!r} is not the name of one object; make a Cache for each, or use labels=")
        self._name = name
        self._selector = parse_selector(labels)
        self._key = (
            f"{resource} {self._namespace} {name} {self._selector}"  # equal for caches that hold the same objects
        )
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
        if (
            found
            or not self._read_through
            or self._namespace not in (None, namespace)
            or self._name not in (None, name)
        ):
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
