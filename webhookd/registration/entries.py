"""An entry: one webhook in a configuration, which carries the policies that have equal options.

An entry's path is `/<verb>/<hash>/<policy>/<policy>...`. Entries written by one version are answered by
another during a rollout, so the path and the hash are a stored format.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from webhookd.installation.stored_entries import BACKSTOP, WITNESS, segment_of
from webhookd.kube.resources import Resource
from webhookd.kube.selectors import Selector
from webhookd.kube.workloads import Workload
from webhookd.policy.definition import Policy
from webhookd.policy.parts import Match, Rule


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


@dataclass(frozen=True)
class SharedOptions:
    """What the API server must be told. Policies that agree on it cost one call together."""

    verb: str
    # A version, `wildcard` or `workloads`. Listing two versions in one entry, or a wildcard beside a
    # version, would switch off the API server's conversion. A policy that waits for registries adds their names,
    # so that it holds up no other. A set's policy adds the set's key, so that an edit touches no other entry.
    version_key: str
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
            self.version_key,
            self.namespace_selector.requirements,
            self.object_selector.requirements,
            self.match_conditions,
            self.failure_policy,
            self.timeout_seconds,
            self.side_effects,
            self.reinvoke,
        ]
        return short_digest(json.dumps(stored, separators=(",", ":")))

    @cached_property
    def match(self) -> Match:
        return Match((), self.namespace_selector, self.object_selector, self.match_conditions)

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
    on_workloads: tuple[Workload, ...] = ()  # those whose Pods it previews

    @cached_property
    def match(self) -> Match:
        return replace(self.shared.match, rules=self.rules)


@dataclass(frozen=True)
class Entry:
    shared: SharedOptions
    bindings: tuple[Binding, ...]
    part: int = 1  # of an entry that was split, so that its gates fit
    marker: str = ""  # ends its path; installation/stored_entries.py lists the kinds

    @property
    def is_backstop(self) -> bool:
        return self.marker.startswith(f"{BACKSTOP}.")

    @property
    def registered_as(self) -> str:
        return "validate" if self.is_backstop else self.shared.verb

    @property
    def whole_key(self) -> str:
        """The key that it had before it was split."""
        return f"{BACKSTOP}-{self.shared.hash}" if self.is_backstop else self.shared.hash

    @property
    def key(self) -> str:
        return self.whole_key + (f"-{self.part}" if self.part > 1 else "")

    @cached_property
    def path(self) -> str:
        names = dict.fromkeys(segment_of(binding.policy.name) for binding in self.bindings)
        revision = f"revision.{self.revision}" if self.revision else ""
        return "/".join(filter(None, ["/" + self.shared.verb, self.shared.hash, *names, revision, self.marker]))

    @property
    def revision(self) -> int:
        return max(binding.policy.revision for binding in self.bindings)

    @property
    def tenant(self) -> str:
        return self.bindings[0].policy.tenant

    @cached_property
    def rules(self) -> dict[Resource, set[str]]:
        merged: dict[Resource, set[str]] = {}
        for binding in self.bindings:
            for resource, operations in binding.rules:
                merged.setdefault(resource, set()).update(operations)
        return merged


class Guarded(NamedTuple):
    """What the backstop of a mutating entry does not cover."""

    held: frozenset[tuple[str, str, str]]  # each group, resource and operation on which it must still fail closed
    reasons: Mapping[str, str]  # why, by the name of each of its policies that the backstop leaves out


# Whose gates have a witness.
WitnessMode = Literal["python", "all", "none"]


class Witness(NamedTuple):
    """An `Ignore` entry for the writes that a gate skips, so that a wrong gate lets nothing past a live replica."""

    entry: Entry  # with only the policies that it runs
    expression: str

    @property
    def path(self) -> str:
        return f"{self.entry.path}/{WITNESS}.{short_digest(self.expression)}"


def marker_for(kind: str, bindings: Iterable[Binding]) -> str:
    """Two replicas agree on it only if their mutators of these names do the same."""

    def described(policy: Policy) -> str:
        exemptions = sorted(f"{one.scope} {one.expires}" for one in policy.match.exemptions)
        return repr((policy.name, policy.body.arguments, policy.match.rules, exemptions))

    text = "\n".join(sorted({described(binding.policy) for binding in bindings}))
    return f"{kind}.{short_digest(text)}"
