"""Everything that follows from the loaded policies as one immutable value, and the one reference to it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from webhookd.engine.policy_set import PolicySet, digest
from webhookd.engine.routing import Router
from webhookd.installation.names import Installation
from webhookd.registration.registering import Placement, Registration, register
from webhookd.registration.webhooks import policy_webhooks
from webhookd.version import __version__


@dataclass(frozen=True, eq=False)
class Snapshot:
    policy_set: PolicySet
    router: Router
    registration: Registration
    fingerprint: str
    revision: int


class Current:
    """Hold this, and no part of its snapshot. Whoever needs two parts that agree reads `snapshot` once."""

    def __init__(self, policy_set: PolicySet, placement: Placement | None = None) -> None:
        """With no placement, nothing is registered. It may take seconds, and raises LoadError."""
        self.placement = placement
        self.on_change: list[Callable[[], None]] = []
        self.snapshot = self._build(policy_set, 0)
        self._replacing = asyncio.Lock()

    async def replace(self, policy_set: PolicySet) -> None:
        """If it raises LoadError, the old snapshot stays."""
        async with self._replacing:
            self.snapshot = await asyncio.to_thread(self._build, policy_set, self.snapshot.revision + 1)
        for notify in self.on_change:
            notify()

    def _build(self, policy_set: PolicySet, revision: int) -> Snapshot:
        entries, placement = policy_set.entries if self.placement else (), self.placement or Placement(Installation())
        registration = register(entries, placement)
        # It covers what gates follow from, and not their text: one from Python may hold a constant that differs
        # between replicas, and those must still agree.
        written = policy_webhooks(entries, placement.installation, placement.excluded_namespaces)
        gating = [
            placement.gates,
            placement.witness,
            __version__,
            ("mutators",) * placement.mutators,
            ("native",) * placement.native,
        ]
        fingerprint = digest([policy_set.fingerprint, list(written.values()), gating])
        return Snapshot(policy_set, Router(policy_set, registration.gates), registration, fingerprint, revision)
