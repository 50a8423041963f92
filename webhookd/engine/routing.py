"""Which of this replica's policies a path and a request select."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from webhookd.admission.review import Review
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.readiness import READINESS_BINDING, READINESS_PATH
from webhookd.installation.policy_sets import set_of
from webhookd.installation.stored_entries import BACKSTOP, GUARDED, MARKER, WITNESS, names_of
from webhookd.kube.objects import GroupVersionResource
from webhookd.registration.entries import Binding, Entry, marker_for
from webhookd.registration.planning import GatePlan

_ENTRY_HASH = re.compile(r"[0-9a-f]{10}")


@dataclass(frozen=True, eq=False)
class Route:
    router: "Router"  # so a review keeps the snapshot that it began with
    verb: str
    bindings: tuple[Binding, ...]
    hash: str | None = None  # set for a generated entry, whose selectors the API server has applied
    unknown_names: int = 0
    runs_all: bool = False
    is_rescoped: bool = False  # the entry was written for another scope than one of these policies now has
    marker: str = ""  # the kind of its path's marker
    lacks_a_set: bool = False  # one of the unknown names is that of a set's policy
    is_own: bool = False  # this replica would write the same marker

    @property
    def tenant(self) -> str:
        return self.bindings[0].policy.tenant if self.bindings else ""

    @property
    def is_witness(self) -> bool:
        return self.marker == WITNESS


@dataclass(frozen=True, slots=True)
class Plan:
    direct: tuple[Binding, ...]
    on_workloads: tuple[Binding, ...]
    notices: tuple[str, ...]
    timeout_seconds: int
    passes: int  # about how many times this process will go over the object


class Router:
    def __init__(self, policy_set: PolicySet, gates: GatePlan) -> None:
        self.policy_set = policy_set
        self.mutating_entries = [entry for entry in policy_set.entries if entry.shared.verb == "mutate"]
        load_order = {policy: position for position, policy in enumerate(policy_set.policies)}
        bindings = (binding for entry in policy_set.entries for binding in entry.bindings)
        self._bindings = sorted(bindings, key=lambda binding: load_order[binding.policy])
        self.catching_up = _catching_up(self.mutating_entries, self._bindings)
        self._own_routes = {
            entry.path: Route(self, entry.shared.verb, entry.bindings, entry.shared.hash)
            for entry in (*policy_set.entries, *gates.entries)
            if not entry.marker
        }
        for witness in gates.witnesses.values():
            shared, watched = witness.entry.shared, witness.entry.bindings
            self._own_routes[witness.path] = Route(self, shared.verb, watched, shared.hash, marker=WITNESS, is_own=True)
        mutators = [binding for entry in self.mutating_entries for binding in entry.bindings]
        self._own_routes[READINESS_PATH] = Route(self, "validate", (READINESS_BINDING,))
        # Callers choose the paths and resources, so both lookups are bounded. No verdict is kept.
        self._other_route: Callable[[str], Route | None] = lru_cache(256)(self._find_route)
        self._plan = lru_cache(4096 + 64 * len(self._own_routes))(partial(_make_plan, len(mutators)))

    def route(self, path: str) -> Route | None:
        return self._own_routes.get(path) or self._other_route(path)

    def own_route(self, path: str) -> Route | None:
        """Return None unless this snapshot would write that very path."""
        return self._own_routes.get(path)

    def entry_route(self, entry: Entry) -> Route:
        return self._own_routes[entry.path]

    def plan(self, route: Route, review: Review) -> Plan:
        request = review.attributes
        return self._plan(route, request.resource, request.sub_resource, request.operation, review.is_namespaced)

    def matching(self, entry: Entry, review: Review) -> tuple[Binding, ...]:
        """Return the entry's policies whose resources and operations match."""
        return self.plan(self.entry_route(entry), review).direct

    def _find_route(self, path: str) -> Route | None:
        _, verb, *rest = path.split("/") if path.startswith("/") else ("", "")
        if verb not in ("validate", "mutate") or "" in rest:
            return None
        ours = [binding for binding in self._bindings if binding.policy.verb == verb]
        if not rest:
            return Route(self, verb, tuple(one for one in ours if not one.policy.tenant), runs_all=True)
        if len(rest) == 1:
            named = tuple(binding for binding in ours if [binding.policy.name] == names_of(rest))
            return Route(self, verb, named) if named else None
        if not _ENTRY_HASH.fullmatch(rest[0]):
            return None
        # Another version wrote this entry. The hash finds a renamed policy, and the name finds a rescoped one.
        marker = found[1] if (found := MARKER.fullmatch(rest[-1])) else ""
        entry_hash, names = rest[0], set(names_of(rest[1:]))
        rescoped = names - {binding.policy.name for binding in ours if binding.shared.hash == entry_hash}
        chosen = tuple(
            binding for binding in ours if binding.shared.hash == entry_hash or binding.policy.name in rescoped
        )
        unknown = names - {binding.policy.name for binding in ours}
        named = tuple(binding for binding in chosen if binding.policy.name in names)
        return Route(
            self,
            verb,
            named if marker == BACKSTOP else chosen,  # its other mutators may have opted out
            entry_hash,
            len(unknown),
            is_rescoped=len(rescoped) > len(unknown),
            lacks_a_set=any(map(set_of, unknown)),
            marker=marker,
            is_own=marker in (BACKSTOP, GUARDED) and rest[-1] == marker_for(marker, named),
        )


def _catching_up(entries: list[Entry], in_load_order: list[Binding]) -> dict[Binding, list[Binding]]:
    """Map each built-in that adds containers to the earlier ones that edit containers, which must run again."""
    editors: set[Binding] = set()
    found = {}
    for binding in (binding for entry in entries for binding in entry.bindings):
        if binding.mode == "enforce":
            if binding.policy.body.edits_containers:
                editors.add(binding)
            elif binding.policy.body.adds_containers and editors:
                found[binding] = [earlier for earlier in in_load_order if earlier in editors]
    return found


def _make_plan(
    mutators: int, route: Route, resource: GroupVersionResource, subresource: str, operation: str, namespaced: bool
) -> Plan:
    matching = [
        binding
        for binding in route.bindings
        if binding.match.has_rule_for(resource, subresource, operation, namespaced)
    ]
    skipped = dict.fromkeys(binding for binding in matching if route.runs_all and binding.shared.needs_api_server)
    chosen = list({(found.policy, found.on_workloads): found for found in matching if found not in skipped}.values())
    if route.verb == "validate":
        # Order means nothing to validators, so those that need a thread go together and share one.
        chosen.sort(key=lambda binding: not (binding.policy.body.is_async or binding.policy.body.built_in))
    previews = any(binding.on_workloads for binding in chosen)
    return Plan(
        direct=tuple(binding for binding in chosen if not binding.on_workloads),
        on_workloads=tuple(binding for binding in chosen if binding.on_workloads),
        notices=tuple(
            f"{name}: skipped, since only the API server can apply its selectors; call /{route.verb}/{name} to run it"
            for name in dict.fromkeys(binding.policy.name for binding in skipped)
        ),
        timeout_seconds=max((binding.shared.timeout_seconds for binding in chosen), default=1),
        passes=1 + sum(bool(binding.policy.body.built_in) for binding in chosen) + (mutators if previews else 0),
    )
