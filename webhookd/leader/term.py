"""The leader's loop: read, decide, make one write, and repeat. Watches only wake the loop."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from webhookd.background import Backoff, Stopwatch, running, wait_for_event
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.events import EventQueue
from webhookd.cluster.ownership import Ownership
from webhookd.cluster.references import Ref, ref, secret_of
from webhookd.cluster.watch import watch_object
from webhookd.engine.snapshot import Current
from webhookd.installation.annotations import (
    FINGERPRINT,
    STATE,
    configuration_problem,
    is_paused,
    paused_until,
    state_of,
)
from webhookd.installation.policy_pauses import policy_pauses
from webhookd.kube.objects import annotations_of
from webhookd.leader import rotation
from webhookd.leader.adapting import GoalAdapter
from webhookd.leader.canary import Canary
from webhookd.leader.refused_entries import refused_policies
from webhookd.leader.steps import Goal, Observed, Step, TermState, needs_proof, next_steps, publishing
from webhookd.leader.write_failures import WriteFailures
from webhookd.logs import Problems, log
from webhookd.pki.supplied import Supplied

if TYPE_CHECKING:
    from webhookd.sets.keeper import SetKeeper

_AT_REST_SECONDS = 30
_WHILE_WAITING_SECONDS = 1
_AFTER_REFUSAL_SECONDS = 10
# Bounds the write rate when another writer undoes ours.
_BETWEEN_PASSES_SECONDS = 0.02
_WITHOUT_OWNER = "uninstall before you delete our namespace, or the entries stay; namespaceOwner=false ends this note"


@dataclass(frozen=True)
class OwnReplica:
    """What the leader needs to know about its own replica."""

    identity: str
    failing_checks: Callable[[], dict[str, str]]
    supplied: Callable[[], Supplied | None]
    patience_seconds: float  # how long it may stay unready before it steps down
    answers_reviews: bool

    @property
    def unready_beyond_certificate(self) -> bool:
        failing = self.failing_checks().keys()
        return bool(failing - {"certificate", "review"}) or failing == {"review"}


class Term:
    def __init__(
        self,
        client: Client,
        goal: Goal,
        current: Current,
        replica: OwnReplica,
        events: EventQueue,
        ownership: Ownership,
        keep_sets: "Callable[[Problems], SetKeeper] | None" = None,
    ) -> None:
        self.state: str | None = None
        self.problems = Problems()
        self.sets = keep_sets(self.problems) if keep_sets else None
        self._wake = asyncio.Event()
        self.canary = Canary(client, goal.installation, current, self.wake)
        self._client = client
        self._adapter = GoalAdapter(client, goal, current, events, self.wake)
        self._replica = replica
        self._events = events
        self._ownership = ownership
        self._published = Stopwatch()
        self._unready = Stopwatch()
        self._failures = WriteFailures(self.problems, goal.inject)
        self._writes_in_rotation: Counter[Ref] = Counter()
        self._after_refusal = Backoff(1, _AFTER_REFUSAL_SECONDS)
        self._namespace_uid: str | None = None
        self._rotating = False
        self._leafless = False  # there is no leaf, and this version has none to offer

    def wake(self, _: object = None) -> None:
        self._wake.set()

    @property
    def _goal(self) -> Goal:
        return self._adapter.goal

    @property
    def refusal(self) -> str | None:
        return self._failures.refusal

    @property
    def problem(self) -> str | None:
        """Why a configuration is not as it should be."""
        ours = [*self._goal.configurations.values(), secret_of(self._goal.installation)]
        topics = ["reading", *(f"{doing} {own}" for own in ours for doing in ("reading", "writing"))]
        return self.refusal or next(filter(None, map(self.problems.current.get, topics)), None)

    async def run(self) -> None:
        """Returns only to step down."""
        watched = [*self._goal.configurations.values(), *self._goal.inject, secret_of(self._goal.installation)]
        watches = (partial(watch_object, self._client, target, self.wake, self.problems) for target in watched)
        keepers = (keeper.run for keeper in (self._adapter.native, self.sets) if keeper)
        async with running(self.canary.run, *watches, *keepers):
            while not self._should_step_down():
                self._wake.clear()
                try:
                    pause = await self._pass()
                    self.problems.clear("reading")
                except ApiError as error:
                    self.problems.report("reading", f"{error}; trying again")
                    pause = _WHILE_WAITING_SECONDS
                await wait_for_event(self._wake, pause)
                await asyncio.sleep(_BETWEEN_PASSES_SECONDS)

    def _should_step_down(self) -> bool:
        replica = self._replica
        unready_for = self._unready.held_for(replica.unready_beyond_certificate or self._leafless, monotonic()) or 0
        if unready_for <= replica.patience_seconds:
            return False
        # Where the canary cannot show a better candidate, offer the Lease anyway, but never in a rotation:
        # each new term starts the settle time again.
        blind = self._leafless or not (replica.answers_reviews or self._rotating)
        return blind or any(reply.can_lead and reply.identity != replica.identity for reply in self.canary.replies)

    async def _pass(self) -> float:
        """Return the seconds until the next pass, if nothing wakes the loop."""
        observed = await self._observe()
        pauses = policy_pauses(observed.targets.get(self._goal.configurations["validate"]), observed.now)
        await self._adapter.follow(observed, frozenset(pauses))
        self._rotating = bool(rotation.awaited(observed.keyring, observed.supplied))
        if not self._rotating:
            self._writes_in_rotation.clear()
        has_leaf = observed.keyring.usable_leaf(observed.now, self._goal.installation.host)
        self._leafless = not (has_leaf or self._goal.own_authority or observed.supplied)
        failing = self._replica.failing_checks()
        unproven = await asyncio.to_thread(needs_proof, self._goal, observed)
        if not unproven:
            self._failures.rejection = None
        # If only the sets have changed, the canary need not pass again: replicas wait for the revision in a path.
        is_proved = bool(self.sets) and self.canary.reachable is not False and self._is_registered(observed)
        self.canary.set_needed((unproven and not is_proved) or bool(failing))
        obstacle = self._tell_sets(observed, is_written=not unproven) or (None if is_proved else self.canary.obstacle)
        unready = "; ".join(f"{name}: {why}" for name, why in failing.items())
        term = TermState(
            published_for=self._published.held_for(publishing(self._goal, observed), monotonic()),
            obstacle=f"the leader is not ready ({unready})" if failing else obstacle,
            rejection=self._failures.rejection,
            namespace_uid=self._namespace_uid,
            refusals=dict(self._failures.refusals),
            owner_refused=self._ownership.refusals.keys(),
        )
        # With many entries, comparing them all takes long enough to hold up reviews.
        due = await asyncio.to_thread(list, next_steps(self._goal, observed, term))
        # A write that has been failing may hang again, so the others go first.
        steps = sorted(due, key=lambda step: step.ref in self._failures.unwritable)
        if self._failures.keep_only(steps):
            return 0
        for step in steps:
            if await self._apply(step, steps):
                return 0
        await self._find_namespace()
        if self.refusal:
            return self._after_refusal.delay()  # it will most likely be refused again, but etcd may only have been slow
        self._after_refusal.reset()
        waiting = self._rotating or self._leafless or failing or observed.unreachable or self._failures.unwritable
        ends = [*map(paused_until, observed.targets.values()), *(pause.until or 0 for pause in pauses.values())]
        ends_of_pauses = (end - observed.now for end in ends)
        return min(
            min(_WHILE_WAITING_SECONDS, max(self._goal.lifetimes.settle / 4, 0.1)) if waiting else _AT_REST_SECONDS,
            self._goal.lifetimes.leaf / 12,
            min((left for left in ends_of_pauses if left > 0), default=math.inf),
        )

    def _is_registered(self, observed: Observed) -> bool:
        found = (annotations_of(observed.targets.get(target)) for target in self._goal.configurations.values())
        return all(one.get(FINGERPRINT) == self._goal.fingerprint and one.get(STATE) == "enforcing" for one in found)

    def _tell_sets(self, observed: Observed, *, is_written: bool) -> str | None:
        """Return why no entries may be written yet, if the sets have a reason."""
        if not self.sets:
            return None
        goal = self._goal
        own = [found for target in goal.configurations.values() if (found := observed.targets.get(target))]
        return self.sets.note_entries(
            goal.installation.policy_entries(*own),
            revision=self._adapter.revision,
            proofs=() if any(is_paused(found, observed.now) for found in own) else goal.proofs,
            refused=refused_policies(goal.webhooks, goal.refused),
            paused=self._adapter.paused,
            is_final=is_written and len(own) == len(goal.configurations) and not goal.awaits_native,
        )

    async def _observe(self) -> Observed:
        # A target that another writer keeps resetting would delay a new CA for ever, so treat it as unwritable.
        contested = {target for target in self._goal.inject if self._writes_in_rotation[target] > 1}
        targets, unreachable = {}, self._failures.unwritable | contested
        own = self._goal.configurations.values()
        for target in [*own, *self._goal.inject]:
            try:
                found = await self._client.get(target)
            except ApiError as error:
                if target in own and error.status != 403:
                    raise
                unreachable.add(target)
                self.problems.report(f"reading {target}", str(error))
                continue
            if target in own and (problem := configuration_problem(str(target), found)):
                self.problems.report(f"reading {target}", str(problem))
                continue
            self.problems.clear(f"reading {target}")
            if found:
                targets[target] = found
        secret = await self._client.get(secret_of(self._goal.installation))
        state = state_of([targets.get(target) for target in own], self._client.now())
        self.state = "invalid" if self.refusal and state != "paused" else state
        return Observed(self._client.now(), targets, secret, frozenset(unreachable), self._replica.supplied())

    async def _apply(self, step: Step, steps: list[Step]) -> bool:
        """Return True if the loop should read again at once."""
        tried = step
        try:
            # If either configuration would be refused, both keep their old entries.
            for tried in steps if step.enforces else ():
                if tried.enforces and tried.read:
                    timeout = self._adapter.write_seconds(tried)
                    await self._client.patch(tried.ref, tried.read, tried.patch, dry_run=True, timeout=timeout)
            await self._write(tried := step)
        except ApiError as error:
            if self._adapter.do_without_refused(tried, error):
                return True
            return self._note_failure(step, error)
        self._failures.note_success(step)
        self._writes_in_rotation[step.ref] += 1
        warning = step.reason in ("Paused", "Invalid")
        (log.warning if warning else log.info)(step.message)
        if step.reason:
            self._events.add(step.reason, step.message, warning=warning)
        return True

    def _note_failure(self, step: Step, error: ApiError) -> bool:
        """Return True if the failure changes what is due, so that the loop should read again at once."""
        if error.is_stale and step.read:
            return True
        if error.refuses_owner:
            self._ownership.note_refusal(step.ref, _WITHOUT_OWNER)
            return True
        return self._failures.note_failure(step, error)

    async def _write(self, step: Step) -> None:
        if step.read is None or step.ref == secret_of(self._goal.installation):
            await self._ownership.write(step.ref, "Secret", step.read, step.patch)
        else:
            await self._client.patch(step.ref, step.read, step.patch, timeout=self._adapter.write_seconds(step))

    async def _find_namespace(self) -> None:
        if self._goal.namespace_owns and not self._namespace_uid:
            try:
                namespace = await self._client.request("GET", ref("Namespace", self._goal.installation.namespace))
            except ApiError as error:
                self.problems.report("the Namespace", f"the Namespace cannot own the configurations: {error}")
            else:
                self.problems.clear("the Namespace")
                self._namespace_uid = namespace["metadata"]["uid"]
                self.wake()
