"""Keeping a term's goal in step with the snapshot, the paused policies and what the API server accepts."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import TIMEOUT_SECONDS, Client
from webhookd.cluster.events import EventQueue
from webhookd.engine.snapshot import Current
from webhookd.installation.stored_entries import NATIVE, hash_of, key_of, marker_of
from webhookd.leader.refused_entries import refused_in
from webhookd.leader.served_versions import with_served_versions
from webhookd.leader.steps import MAX_ERROR_LENGTH, Goal, Observed, Step
from webhookd.logs import log
from webhookd.registration.registering import register

if TYPE_CHECKING:
    from webhookd.leader.native_keeper import NativeKeeper

_GATE_BYTES_A_SECOND = 20_000  # what a busy API server compiles
_MANY_GATE_BYTES = 50_000  # with less than this, gates are not why a write timed out


class GoalAdapter:
    def __init__(
        self, client: Client, goal: Goal, current: Current, events: EventQueue, changed: Callable[[], None]
    ) -> None:
        self.goal = goal
        self.revision = -1  # of the snapshot whose entries the goal has
        self.paused: frozenset[str] = frozenset()  # the policies that the goal leaves out
        self.native: NativeKeeper | None = None
        self._client = client
        self._current = current
        self._events = events
        if current.placement and current.placement.gates and current.placement.native:
            from webhookd.leader import native_keeper  # brings in CEL

            self.native = native_keeper.NativeKeeper(client, current.placement, changed)

    async def follow(self, observed: Observed, paused: frozenset[str]) -> None:
        await self._follow_snapshot(paused)
        self._follow_native(observed)

    async def _follow_snapshot(self, paused: frozenset[str]) -> None:
        """Fill in the entries and gates of the current snapshot, without the paused policies."""
        snapshot, placement = self._current.snapshot, self._current.placement
        if (snapshot.revision, paused) == (self.revision, self.paused):
            return
        webhooks, gates = snapshot.registration
        if placement and paused:
            webhooks, gates = await asyncio.to_thread(register, snapshot.policy_set.entries, placement, paused)
        webhooks = await with_served_versions(self._client, webhooks)
        self.goal = replace(self.goal, webhooks=webhooks, gates=gates, fingerprint=snapshot.fingerprint, refused={})
        self.revision, self.paused = snapshot.revision, paused

    def _follow_native(self, observed: Observed) -> None:
        goal = self.goal
        if not (self.native and (plan := goal.gates.native)):
            return
        obstacle = self.native.obstacle_to(plan)
        # Until it has its own proof, a new leader trusts the entry that the leader before it wrote for this plan.
        entries = observed.targets.get(goal.configurations["mutate"], {}).get("webhooks") or ()
        if obstacle is None and any(marker_of(entry) == NATIVE and hash_of(entry) == plan.digest for entry in entries):
            obstacle = ""
        known = replace(plan, obstacle="it is being proved" if obstacle is None else obstacle)
        if known != plan or goal.awaits_native != (obstacle is None):
            self.goal = replace(goal, gates=replace(goal.gates, native=known), awaits_native=obstacle is None)

    def write_seconds(self, step: Step) -> float:
        """Return the timeout of a write, which allows for the time that the API server needs to compile the gates."""
        return TIMEOUT_SECONDS + (self._gate_bytes / _GATE_BYTES_A_SECOND if step.enforces else 0)

    @property
    def _gate_bytes(self) -> int:
        gates = self.goal.gates
        return sum(map(gates.written_length, gates.expressions))

    def do_without_refused(self, step: Step, error: ApiError) -> bool:
        """Return True if the goal has changed. Neither a gate nor one entry may hold up the others, or a new CA."""
        goal, reason = self.goal, "the API server refuses its entry's gate; the leader's log has the error"
        gates, entries = refused_in(error.causes if step.enforces else (), step.patch.get("webhooks", ()))
        is_too_slow = step.enforces and error.timed_out and self._gate_bytes > _MANY_GATE_BYTES
        if is_too_slow or (error.is_too_large and step.ref in goal.configurations.values()):
            gates = dict.fromkeys(goal.gates.expressions, str(error)[:MAX_ERROR_LENGTH])
            reason = "with the gates, the API server did not take the configuration"
        if dropped := gates.keys() & goal.gates.expressions.keys():
            self.goal = replace(self.goal, gates=goal.gates.without(dropped, reason))
            log.warning("%d of the entries go without their gates: %s", len(dropped), gates[min(dropped)])
            self._events.add(
                "GateDropped", f"{len(dropped)} of the entries go without their gates: {reason}", warning=True
            )
        ours = {key_of(entry) for listed in goal.webhooks.values() for entry in listed}
        if new := (entries.keys() & ours) - goal.refused.keys():
            self.goal = replace(self.goal, refused={**goal.refused, **{key: entries[key] for key in new}})
        return self.goal is not goal
