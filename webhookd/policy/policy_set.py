"""Everything that was loaded from the sources, as one immutable value."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from webhookd.kube.objects import Object
from webhookd.kube.workloads import PREVIEWED, Workload
from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy
from webhookd.policy.entries import Entry
from webhookd.policy.exemption import Exemption
from webhookd.policy.extensions import Conversion, HealthCheck, LeaderTask
from webhookd.policy.image_rules import ImageRule

if TYPE_CHECKING:
    from webhookd.native.definitions import NativeSet


_LISTING_KEYS = ("path", "url", "expression")


@dataclass(frozen=True)
class PolicySet:
    policies: tuple[Policy, ...] = ()
    entries: tuple[Entry, ...] = ()
    exemptions: tuple[Exemption, ...] = ()
    caches: tuple[Cache, ...] = ()
    checks: tuple[HealthCheck, ...] = ()
    leader_tasks: tuple[LeaderTask, ...] = ()
    conversions: tuple[Conversion, ...] = ()
    workloads: tuple[Workload, ...] = PREVIEWED
    source_digest: str = ""
    warnings: tuple[str, ...] = ()  # what the loader left out, and a person may have meant it to load
    mistakes: tuple[str, ...] = ()  # what loads but cannot do what it says; these fail `check --strict`
    native: "NativeSet | None" = None  # Kubernetes' own policies, which only `check` and `admit` load

    @property
    def server_caches(self) -> tuple[Cache, ...]:
        """Those of the built-ins, which no worker needs a copy of."""
        return tuple(cache for policy in self.policies if policy.built_in for cache in policy.caches)

    @property
    def image_rules(self) -> set[ImageRule]:
        return {policy.image_rule for policy in self.policies if policy.image_rule}

    @property
    def needs_namespaces(self) -> bool:
        return any(policy.needs_namespaces for policy in self.policies)

    @cached_property
    def fingerprint(self) -> str:
        """Equal in two processes that loaded the same text and made the same things of it."""
        policies = [
            [policy.name, policy.verb, repr(policy.options), *map(repr, policy.rules)] for policy in self.policies
        ]
        others = [[item.name for item in items] for items in (self.checks, self.leader_tasks, self.conversions)]
        return _digest([self.source_digest, policies, others, [cache._key for cache in self.caches]])

    def fingerprint_with(self, webhooks: Iterable[Iterable[Object]]) -> str:
        """Equal on two replicas that also would register the same entries."""
        return _digest([self.fingerprint, [entry for configuration in webhooks for entry in configuration]])


def _digest(value: object) -> str:
    return hashlib.sha256(_unordered(value).encode()).hexdigest()[:12]


def _unordered(value: object) -> str:
    """Leave out all order, since policies that are made from a set come in another order in each process."""
    if isinstance(value, dict):
        # An entry's path or URL lists its policies in the order in which they were loaded.
        # A gate lists a policy's parameters in the order in which they were given.
        parts = {key: re.findall(r"[\w.-]+|\S", item) if key in _LISTING_KEYS else item for key, item in value.items()}
        value = [f"{key}: {_unordered(item)}" for key, item in parts.items()]
    return f"[{','.join(sorted(map(_unordered, value)))}]" if isinstance(value, list) else repr(value)
