"""One term of leadership: read, decide, write one thing, and again. Watches only wake the loop."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from webhookd.background import running, wait_for_event
from webhookd.cluster.client import ApiError, Client, Object
from webhookd.cluster.credentials import service_account_owner
from webhookd.cluster.events import EventQueue
from webhookd.cluster.references import Ref, ref, secret_of
from webhookd.cluster.watch import watch_object
from webhookd.installation import Installation, annotations_of, paused_until, state_of
from webhookd.leader import rotation
from webhookd.leader.canary import Canary
from webhookd.leader.steps import Goal, Knowledge, Observed, Step, needs_proof, next_steps, publishing
from webhookd.logs import Problems, log
from webhookd.pki.supplied import Supplied

_AT_REST_SECONDS = 30
_WHILE_WAITING_SECONDS = 1
# Bounds the write rate when another writer undoes ours.
_BETWEEN_PASSES_SECONDS = 0.02


@dataclass(frozen=True)
class OwnReplica:
    """What the leader needs to know about its own replica."""

    identity: str
    failing_checks: Callable[[], dict[str, str]]
    supplied: Callable[[], Supplied | None]
    patience_seconds: float  # how long it may stay unready before it gives way
    answers_reviews: bool

    @property
    def unready_beyond_certificate(self) -> bool:
        failing = self.failing_checks().keys()
        return bool(failing - {"certificate", "review"}) or failing == {"review"}


class Stopwatch:
    """How long a condition has held without a break, on the local clock."""

    def __init__(self) -> None:
        self._condition: object = None
        self._since = 0.0

    def held_for(self, condition: object, now: float) -> float | None:
        if condition != self._condition:
            self._condition, self._since = condition, now
        return now - self._since if condition else None


async def owned_metadata(client: Client, installation: Installation) -> Object:
    """The Lease and the Secret belong to the ServiceAccount, so that they go with the release."""
    owner = service_account_owner(await client.authorization(), installation)
    return {"ownerReferences": [owner]} if owner else {}


class Term:
    def __init__(self, client: Client, goal: Goal, replica: OwnReplica, events: EventQueue) -> None:
        self.state: str | None = None
        self.problems = Problems()
        self._wake = asyncio.Event()
        self.canary = Canary(client, goal, self.wake)
        self._client = client
        self._goal = goal
        self._replica = replica
        self._events = events
        self._published = Stopwatch()
        self._unready = Stopwatch()
        self._unwritable: set[Ref] = set()
        self._writes_in_rotation: Counter[Ref] = Counter()
        self._rejection: str | None = None
        self._namespace_uid: str | None = None
        self._rotating = False
        self._leafless = False  # there is no leaf, and this version has none to offer

    def wake(self, _: object = None) -> None:
        self._wake.set()

    async def run(self) -> None:
        """Returns only to give way."""
        watched = [*self._goal.configurations.values(), *self._goal.inject, secret_of(self._goal.installation)]
        watches = (partial(watch_object, self._client, each, self.wake, self.problems) for each in watched)
        async with running(self.canary.run, *watches):
            while not self._should_give_way():
                self._wake.clear()
                try:
                    pause = await self._pass()
                    self.problems.clear("reading")
                except ApiError as error:
                    self.problems.report("reading", f"{error}; trying again")
                    pause = _WHILE_WAITING_SECONDS
                await wait_for_event(self._wake, pause)
                await asyncio.sleep(_BETWEEN_PASSES_SECONDS)

    def _should_give_way(self) -> bool:
        replica = self._replica
        unready_for = self._unready.held_for(replica.unready_beyond_certificate or self._leafless, monotonic()) or 0
        if unready_for <= replica.patience_seconds:
            return False
        # Where the canary cannot show a better candidate, offer the Lease anyway, but never in a rotation:
        # each new term starts the settle time again.
        blind = self._leafless or not (replica.answers_reviews or self._rotating)
        return blind or any(reply.can_lead and reply.identity != replica.identity for reply in self.canary.replies)

    async def _pass(self) -> float:
        """Gives the time until the next pass, if nothing wakes the loop."""
        observed = await self._observe()
        self._rotating = bool(rotation.awaited(observed.keyring, observed.supplied))
        if not self._rotating:
            self._writes_in_rotation.clear()
        has_leaf = observed.keyring.usable_leaf(observed.now, self._goal.installation.host)
        self._leafless = not (has_leaf or self._goal.own_authority or observed.supplied)
        failing = self._replica.failing_checks()
        unproven = needs_proof(self._goal, observed)
        self.canary.set_needed(unproven or bool(failing))
        unready = "; ".join(f"{name}: {why}" for name, why in failing.items())
        knowledge = Knowledge(
            published_for=self._published.held_for(publishing(self._goal, observed), monotonic()),
            obstacle=f"the leader is not ready ({unready})" if failing else self.canary.obstacle,
            rejection=self._rejection,
            namespace_uid=self._namespace_uid,
        )
        # A write that has been failing may hang again, so the others go first.
        steps = sorted(next_steps(self._goal, observed, knowledge), key=lambda step: step.ref in self._unwritable)
        for each in self._unwritable - {step.ref for step in steps}:
            self._forget_failure(each)
        for step in steps:
            if await self._apply(step, steps):
                return 0
        await self._find_namespace()
        # Entries that were refused as invalid will be refused again, so they are no reason to hurry.
        waiting = self._rotating or self._leafless or failing or observed.unreachable or self._unwritable
        ends_of_pauses = (paused_until(target) - observed.now for target in observed.targets.values())
        return min(
            min(_WHILE_WAITING_SECONDS, max(self._goal.lifetimes.settle / 4, 0.1)) if waiting else _AT_REST_SECONDS,
            self._goal.lifetimes.leaf / 12,
            min((left for left in ends_of_pauses if left > 0), default=math.inf),
        )

    async def _observe(self) -> Observed:
        # One that another writer keeps resetting would hold up a new CA for ever, like one that cannot be written.
        contested = {each for each in self._goal.inject if self._writes_in_rotation[each] > 1}
        targets, unreachable = {}, self._unwritable | contested
        own = self._goal.configurations.values()
        for each in [*own, *self._goal.inject]:
            try:
                found = await self._client.get(each)
            except ApiError as error:
                if each in own and error.status != 403:
                    raise
                unreachable.add(each)
                self.problems.report(f"reading {each}", str(error))
                continue
            # Helm's pre-delete hook swaps a configuration for an empty twin, which must stay empty.
            if found and not (each in own and "helm.sh/hook" in annotations_of(found)):
                targets[each] = found
            if each in own and found is None:
                self.problems.report(f"reading {each}", f"{each} does not exist; the chart or the manifest creates it")
            else:
                self.problems.clear(f"reading {each}")
        secret = await self._client.get(secret_of(self._goal.installation))
        self.state = state_of([targets.get(each) for each in own], self._client.now())
        return Observed(self._client.now(), targets, secret, frozenset(unreachable), self._replica.supplied())

    async def _apply(self, step: Step, steps: list[Step]) -> bool:
        """Whether to read again at once."""
        try:
            if step.enforces:
                # If either configuration would be refused, both keep their old entries.
                for other in steps:
                    if other.enforces and other.read:
                        await self._client.patch(other.ref, other.read, other.patch, dry_run=True)
            await self._write(step)
        except ApiError as error:
            if error.is_stale and step.read:
                return True
            if step.enforces and error.status == 422:
                known, self._rejection = self._rejection, f"the API server refuses the entries: {error}"[:2000]
                return known is None
            self._unwritable.add(step.ref)
            if error.status != 409:
                self.problems.report(f"writing {step.ref}", f"cannot write {step.ref}: {error}")
            return False
        self._rejection = None if step.enforces else self._rejection
        self._forget_failure(step.ref)
        self._writes_in_rotation[step.ref] += 1
        warning = step.reason in ("Paused", "Invalid")
        (log.warning if warning else log.info)(step.message)
        if step.reason:
            self._events.add(step.reason, step.message, warning=warning)
        return True

    async def _write(self, step: Step) -> None:
        patch = step.patch
        if step.ref == secret_of(self._goal.installation):
            patch = {
                **patch,
                "metadata": patch["metadata"] | await owned_metadata(self._client, self._goal.installation),
            }
        if step.read is None:
            await self._client.create(step.ref, {"kind": "Secret", **patch})
        else:
            await self._client.patch(step.ref, step.read, patch)

    def _forget_failure(self, target: Ref) -> None:
        self._unwritable.discard(target)
        self.problems.clear(f"writing {target}")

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
