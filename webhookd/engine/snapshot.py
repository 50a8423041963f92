"""The snapshot, which holds the loaded policies with their routes and entries, and the reference to the current one."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from webhookd.engine.policy_set import PolicySet, digest
from webhookd.engine.routing import Router
from webhookd.installation.names import Installation
from webhookd.registration.registering import Placement, Registration, register
from webhookd.registration.webhooks import policy_webhooks
from webhookd.version import __version__

# An API server takes a moment to use new entries, and by then the sets may have changed again.
_EARLIER_KEPT = 3


@dataclass(frozen=True, eq=False)
class Snapshot:
    policy_set: PolicySet
    router: Router
    registration: Registration
    fingerprint: str
    revision: int  # of the stored sets


class Current:
    """Hold this, and no part of its snapshot. Whoever needs two parts that agree reads `snapshot` once."""

    def __init__(self, policy_set: PolicySet, placement: Placement | None = None) -> None:
        """With no placement, nothing is registered. It may take seconds, and raises LoadError."""
        self.placement = placement
        self.on_change: list[Callable[[], None]] = []
        self.earlier: deque[Router] = deque(maxlen=_EARLIER_KEPT)  # the newest first
        self._files, self._fingerprint = policy_set, self._fingerprint_of(policy_set)
        self.snapshot = self._build(policy_set, 0)
        self._replaced = asyncio.Condition()

    @property
    def follows_sets(self) -> bool:
        return bool(self.placement and self.placement.sets)

    async def replace(self, policy_set: PolicySet, revision: int, before: PolicySet | None = None) -> None:
        """`before` is what this one follows, if that is not the current one. On LoadError, the old snapshot stays."""
        retired = await asyncio.to_thread(self._build, before, 0) if before else None
        snapshot = await asyncio.to_thread(self._build, policy_set, revision)
        self.earlier.extendleft(one.router for one in (self.snapshot, retired) if one)
        self.snapshot = snapshot
        async with self._replaced:
            self._replaced.notify_all()
        for notify in self.on_change:
            notify()

    async def reach(self, revision: int) -> None:
        async with self._replaced:
            await self._replaced.wait_for(lambda: self.snapshot.revision >= revision)

    def _build(self, policy_set: PolicySet, revision: int) -> Snapshot:
        entries, placement = policy_set.entries if self.placement else (), self.placement or Placement(Installation())
        registration, files = register(entries, placement), policy_set.files or policy_set
        fingerprint = self._fingerprint if files is self._files else self._fingerprint_of(files)
        return Snapshot(policy_set, Router(policy_set, registration.gates), registration, fingerprint, revision)

    def _fingerprint_of(self, files: PolicySet) -> str:
        """It names what a rollout changes, and so leaves out the sets."""
        entries, placement = files.entries if self.placement else (), self.placement or Placement(Installation())
        # It covers what gates follow from, and not their text: one from Python may hold a constant that differs
        # between replicas, and those must still agree.
        written = policy_webhooks(entries, placement.installation, placement.excluded_namespaces)
        gating = [
            placement.gates,
            placement.witness,
            __version__,
            ("mutators",) * placement.mutators,
            ("native",) * placement.native,
            *filter(None, [placement.sets]),
        ]
        return digest([files.fingerprint, list(written.values()), gating])
