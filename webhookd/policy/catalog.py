"""Everything that was loaded from the sources."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.policy.extensions import Conversion, Extension, HealthCheck, LeaderTask


@dataclass(frozen=True)
class Catalog:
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
        return {each.name: each.function for each in named}

    def fingerprint(self, *settings: object) -> str:
        """Equal on two replicas when they have the same policy text and would register the same entries."""
        policies = [(policy.name, policy.mutates, policy.rules, policy.options) for policy in self.policies]
        return hashlib.sha256(repr((self.source_digest, policies, settings)).encode()).hexdigest()[:12]
