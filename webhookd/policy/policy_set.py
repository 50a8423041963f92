"""Everything that was loaded from the sources."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.policy.extensions import Conversion, Extension, HealthCheck, LeaderTask


@dataclass(frozen=True)
class PolicySet:
    policies: tuple[Policy, ...] = ()
    exemptions: tuple[Exemption, ...] = ()
    caches: tuple[Cache, ...] = ()
    checks: tuple[HealthCheck, ...] = ()
    leader_tasks: tuple[LeaderTask, ...] = ()
    conversions: tuple[Conversion, ...] = ()
    source_digest: str = ""

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        named: list[Policy | Extension[Any]] = [*self.policies, *self.checks, *self.leader_tasks, *self.conversions]
        return {definition.name: definition.function for definition in named}

    def fingerprint(self, webhooks: Iterable[Iterable[dict[str, Any]]]) -> str:
        """Equal on two replicas when they have the same policy text and would register the same entries.

        Order is left out, since policies that are made from a set come in another order in each process.
        """
        policies = [
            [policy.name, policy.verb, repr(policy.options), *map(repr, policy.rules)] for policy in self.policies
        ]
        entries = [entry for configuration in webhooks for entry in configuration]
        return hashlib.sha256(_unordered([self.source_digest, policies, entries]).encode()).hexdigest()[:12]


def _unordered(value: object) -> str:
    if isinstance(value, dict):
        # An entry's path or URL lists its policies, in the order in which they were loaded.
        value = [
            f"{key}: {_unordered(item.split('/') if key in ('path', 'url') else item)}" for key, item in value.items()
        ]
    return f"[{','.join(sorted(map(_unordered, value)))}]" if isinstance(value, list) else repr(value)
