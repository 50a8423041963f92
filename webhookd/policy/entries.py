"""Grouping policies into webhook entries.

An entry's path is `/<verb>/<hash>/<policy>/<policy>...`. Entries written by one version are answered by
another during a rollout, so the path and the hash are a stored format.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from webhookd.admission.review import GroupVersionResource
from webhookd.errors import LoadError
from webhookd.policy.definition import Policy, Rule
from webhookd.kube.resources import ANY, Resource
from webhookd.kube.selectors import Selector
from webhookd.kube.workloads import WORKLOAD_RULES

# Half of what the server accepts as request line and headers.
MAX_PATH_LENGTH = 32 * 1024


@dataclass(frozen=True)
class SharedOptions:
    """What the API server must be told. Policies that agree on it cost one call together."""

    verb: str
    # A version, `wildcard` or `workloads`. Listing two versions in one entry, or a wildcard beside a
    # version, would switch off the API server's conversion.
    lane: str
    namespace_selector: Selector
    object_selector: Selector
    match_conditions: tuple[tuple[str, str], ...]
    failure_policy: str
    timeout_seconds: int
    side_effects: str
    reinvoke: bool

    @cached_property
    def hash(self) -> str:
        stored = [
            self.verb,
            self.lane,
            self.namespace_selector.requirements,
            self.object_selector.requirements,
            self.match_conditions,
            self.failure_policy,
            self.timeout_seconds,
            self.side_effects,
            self.reinvoke,
        ]
        return hashlib.sha256(json.dumps(stored, separators=(",", ":")).encode()).hexdigest()[:10]

    @property
    def needs_api_server(self) -> bool:
        return bool(self.namespace_selector or self.match_conditions)


@dataclass(frozen=True, eq=False)
class Binding:
    """The part of a policy that one entry carries."""

    policy: Policy
    shared: SharedOptions
    rules: tuple[Rule, ...]
    mode: str
    on_workloads: bool = False

    def matches(self, resource: GroupVersionResource, subresource: str, operation: str, *, namespaced: bool) -> bool:
        return any(
            operation in operations and rule.matches(resource, subresource, namespaced=namespaced)
            for rule, operations in self.rules
        )


@dataclass(frozen=True)
class Entry:
    shared: SharedOptions
    bindings: tuple[Binding, ...]

    @cached_property
    def path(self) -> str:
        names = dict.fromkeys(binding.policy.name for binding in self.bindings)
        return "/".join(["", self.shared.verb, self.shared.hash, *names])

    @property
    def rules(self) -> dict[Resource, set[str]]:
        merged: dict[Resource, set[str]] = {}
        for binding in self.bindings:
            for resource, operations in binding.rules:
                merged.setdefault(resource, set()).update(operations)
        return merged


def bindings_of(policy: Policy) -> Iterator[Binding]:
    options = policy.options
    by_lane: dict[str, list[Rule]] = {}
    for rule in policy.rules:
        by_lane.setdefault("wildcard" if rule[0].plural == ANY else rule[0].version, []).append(rule)
    for lane, rules in by_lane.items():
        yield Binding(policy, _shared(policy, lane, options.mode), tuple(rules), options.mode)
    if policy.sees_new_pods and not policy.mutates and options.workloads != "off" and not options.match_conditions:
        mode = options.workloads if options.mode == "enforce" else options.mode
        # The selector is meant for the template's labels, which only we can look at.
        shared = replace(_shared(policy, "workloads", mode), object_selector=Selector())
        yield Binding(policy, shared, WORKLOAD_RULES, mode, on_workloads=True)


def _shared(policy: Policy, lane: str, mode: str) -> SharedOptions:
    options = policy.options
    return SharedOptions(
        verb=policy.verb,
        lane=lane,
        namespace_selector=options.namespace_selector,
        object_selector=options.object_selector,
        match_conditions=options.match_conditions,
        failure_policy=options.failure_policy if mode == "enforce" else "Ignore",
        timeout_seconds=options.timeout_seconds,
        side_effects=options.side_effects,
        reinvoke=options.reinvoke,
    )


def group(bindings: Iterable[Binding]) -> list[Entry]:
    """Entries in the order of their first policy, which is the order in which mutating ones are called."""
    groups: dict[SharedOptions, list[Binding]] = {}
    for binding in bindings:
        groups.setdefault(binding.shared, []).append(binding)
    entries = [Entry(shared, tuple(members)) for shared, members in groups.items()]
    for entry in entries:
        if len(entry.path) > MAX_PATH_LENGTH:
            raise LoadError(
                f"{len(entry.bindings)} policies share one entry, and their names exceed {MAX_PATH_LENGTH} "
                "characters; shorten the names, or give some of them another timeout_seconds"
            )
    return entries
