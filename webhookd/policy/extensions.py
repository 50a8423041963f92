"""What a source can hold beside policies: health checks, leader tasks and CRD conversions."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, overload

from webhookd.errors import LoadError
from webhookd.kube.resources import parse_resource
from webhookd.policy.introspection import check_signature, note_definition, origin_of, yields
from webhookd.policy.options import name_of

CheckFunction = Callable[[], Any]
TaskFunction = Callable[[Any], Awaitable[object]]
ConvertFunction = Callable[[dict[str, Any], str], Any]
F = TypeVar("F", bound=Callable[..., Any])

BUILT_IN_CHECKS = ("certificate", "review", "caches", "drain", "loop")


@dataclass(frozen=True, eq=False)
class Extension(Generic[F]):
    name: str
    function: F

    def __post_init__(self) -> None:
        if yields(self.function):
            raise LoadError(f"{self.name} yields, so its body would never run; use return")
        note_definition(self)

    @property
    def origin(self) -> str:
        return origin_of(self.function)


@dataclass(frozen=True, eq=False)
class HealthCheck(Extension[CheckFunction]):
    probe: Literal["readyz", "livez"]
    timeout_seconds: float


class LeaderTask(Extension[TaskFunction]):
    pass


@dataclass(frozen=True, eq=False)
class Conversion(Extension[ConvertFunction]):
    """Named after its CRD."""

    kind: str | None = None

    def __call__(self, obj: dict[str, Any], to_version: str) -> Any:
        """So that a test can call the decorated function."""
        return self.function(obj, to_version)


class _CheckDecorator:
    """Marks a function, plain or async, that raises or returns False to fail. Use it bare or with options."""

    def __init__(self, probe: Literal["readyz", "livez"]) -> None:
        self._probe = probe

    @overload
    def __call__(self, function: CheckFunction, /) -> HealthCheck: ...
    @overload
    def __call__(
        self, /, *, name: str | None = None, timeout_seconds: float = 5
    ) -> Callable[[CheckFunction], HealthCheck]: ...
    def __call__(
        self, function: CheckFunction | None = None, /, *, name: str | None = None, timeout_seconds: float = 5
    ) -> HealthCheck | Callable[[CheckFunction], HealthCheck]:
        def decorate(function: CheckFunction) -> HealthCheck:
            check_signature(function)
            if not isinstance(timeout_seconds, int | float) or timeout_seconds <= 0:
                raise LoadError(f"timeout_seconds: {timeout_seconds!r} is not a number above 0")
            check = HealthCheck(name_of(function, name), function, self._probe, timeout_seconds)
            if check.name in BUILT_IN_CHECKS:
                raise LoadError(f"webhookd has its own check named {check.name!r}; choose another name")
            return check

        return decorate if function is None else decorate(function)


readiness_check = _CheckDecorator("readyz")
liveness_check = _CheckDecorator("livez")


@overload
def leader_task(function: TaskFunction, /) -> LeaderTask: ...
@overload
def leader_task(*, name: str | None = None) -> Callable[[TaskFunction], LeaderTask]: ...
def leader_task(
    function: TaskFunction | None = None, /, *, name: str | None = None
) -> LeaderTask | Callable[[TaskFunction], LeaderTask]:
    """Run `async def function(client)` on the leader only. A Lease is no fence, so it must be idempotent."""

    def decorate(function: TaskFunction) -> LeaderTask:
        check_signature(function, "client")
        task = LeaderTask(name_of(function, name), function)
        if not inspect.iscoroutinefunction(function):
            raise LoadError(f"the leader task {task.name} must be an `async def`, so that it can be cancelled")
        return task

    return decorate if function is None else decorate(function)


def convert(crd: str, *, kind: str | None = None) -> Callable[[ConvertFunction], Conversion]:
    """Convert a custom resource: `function(obj, to_version)` edits `obj` in place, and we set its apiVersion.

    `kind` is needed only if the plural is irregular and the CRD cannot be looked up.
    """
    if kind is not None and not (isinstance(kind, str) and kind.isascii() and kind.replace("-", "").isalnum()):
        raise LoadError(f"kind: {kind!r} is not a kind; write it as in the CRD, like Widget")
    resource = parse_resource(crd)
    if resource.namespaced is not None or resource.subresource:
        raise LoadError(f"convert takes the name of a CRD, like widgets.example.com, not {crd!r}")

    def decorate(function: ConvertFunction) -> Conversion:
        check_signature(function, "obj", "to_version")
        return Conversion(crd, function, kind)

    return decorate
