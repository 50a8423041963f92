"""Which of this replica's policies a path and a request select."""

from collections.abc import Sequence
from dataclasses import dataclass

from webhookd.kube.objects import GroupVersionResource
from webhookd.policy.entries import Binding
from webhookd.policy.introspection import Runs


@dataclass(frozen=True, eq=False)
class Route:
    verb: str
    bindings: tuple[Binding, ...]
    hash: str | None = None  # set for a generated entry, whose selectors the API server has applied
    unknown_names: int = 0
    runs_all: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    direct: tuple[Binding, ...]
    on_workloads: tuple[Binding, ...]
    notices: tuple[str, ...]
    timeout_seconds: int


def find_route(path: str, bindings: Sequence[Binding]) -> Route | None:
    _, verb, *rest = path.split("/") if path.startswith("/") else ("", "")
    if verb not in ("validate", "mutate") or "" in rest:
        return None
    ours = [binding for binding in bindings if binding.policy.verb == verb]
    if not rest:
        return Route(verb, tuple(ours), runs_all=True)
    if len(rest) == 1:
        named = tuple(binding for binding in ours if binding.policy.name == rest[0])
        return Route(verb, named) if named else None
    # The entry may come from another version. The hash finds a renamed policy and the name a rescoped one.
    entry_hash, names = rest[0], set(rest[1:])
    rescoped = names - {binding.policy.name for binding in ours if binding.shared.hash == entry_hash}
    chosen = tuple(binding for binding in ours if binding.shared.hash == entry_hash or binding.policy.name in rescoped)
    return Route(verb, chosen, entry_hash, len(names - {binding.policy.name for binding in ours}))


def make_plan(route: Route, resource: GroupVersionResource, subresource: str, operation: str, namespaced: bool) -> Plan:
    matching = [
        binding
        for binding in route.bindings
        if binding.matches(resource, subresource, operation, namespaced=namespaced)
    ]
    skipped = [binding for binding in matching if route.runs_all and binding.shared.needs_api_server]
    chosen = list(
        {(binding.policy, binding.on_workloads): binding for binding in matching if binding not in skipped}.values()
    )
    if route.verb == "validate":
        # Order means nothing to validators, so those that need a thread can share one hop.
        chosen.sort(key=lambda binding: binding.policy.runs is Runs.IN_THREAD)
    return Plan(
        direct=tuple(binding for binding in chosen if not binding.on_workloads),
        on_workloads=tuple(binding for binding in chosen if binding.on_workloads),
        notices=tuple(
            f"{name}: skipped, since only the API server can apply its selectors; call /{route.verb}/{name} to run it"
            for name in dict.fromkeys(binding.policy.name for binding in skipped)
        ),
        timeout_seconds=max((binding.shared.timeout_seconds for binding in chosen), default=1),
    )
