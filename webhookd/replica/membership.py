"""A replica's work in the cluster: its watches, its caches, the election, and what it runs while it leads."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from webhookd.background import Backoff, running
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.cache_feed import CacheFeed
from webhookd.cluster.client import Client
from webhookd.cluster.discovery import locate
from webhookd.cluster.election import Election
from webhookd.cluster.events import EventQueue
from webhookd.cluster.lease import Timing
from webhookd.cluster.lease_store import ApiLeaseStore
from webhookd.cluster.live_view import LiveView
from webhookd.cluster.ownership import Ownership
from webhookd.cluster.references import configurations_of, lease_of, parse_inject_target, secret_of
from webhookd.cluster.watch import watch_object
from webhookd.engine.executor import Live
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.snapshot import Current
from webhookd.errors import Problem, WebhookdError
from webhookd.installation.annotations import FINGERPRINT, REPORT
from webhookd.installation.names import owner_of
from webhookd.installation.status import Failing, LeaderReport
from webhookd.kube.resources import parse_resource
from webhookd.leader.rotation import Lifetimes
from webhookd.leader.steps import Goal
from webhookd.leader.term import OwnReplica, Term
from webhookd.logs import Problems
from webhookd.replica.certificate import CertificateSource
from webhookd.replica.paused_policies import PausedPolicies
from webhookd.replica.settings import Settings
from webhookd.worker.leading import TaskLeader
from webhookd.worker.workers import Workers

if TYPE_CHECKING:
    from webhookd.audit.auditor import Auditor
    from webhookd.sets.follower import SetFollower
    from webhookd.sets.keeper import SetKeeper


def _goal_of(settings: Settings, policy_set: PolicySet) -> Goal:
    """A term fills in the entries."""
    converted = [f"crd/{conversion.name}" for conversion in policy_set.conversions]
    targets = dict.fromkeys(map(parse_inject_target, [*settings.inject, *converted]))
    own = configurations_of(settings.installation).values()
    return Goal(
        installation=settings.installation,
        webhooks={},
        fingerprint="",
        lifetimes=Lifetimes(settings.ca_lifetime, settings.leaf_lifetime, settings.settle_time),
        inject=[target for target in targets if target not in own],
        own_authority=settings.tls_dir is None,
        namespace_owns=settings.namespace_owner,
        has_sets=bool(settings.sets),
    )


def idle_reason(settings: Settings, policy_set: PolicySet) -> Problem | None:
    """Say why a healthy installation would refuse and change nothing."""
    if not settings.webhooks:
        return Problem("nothing is enforced, since webhooks are off", "set webhooks.enabled=true")
    if not policy_set.policies and settings.sets:
        return Problem("nothing is enforced, since no policy is loaded", "apply a ClusterPolicySet")
    if not policy_set.policies:
        return Problem(
            "nothing is enforced, since no policy is loaded", "set the value `policies`, or add them to the image"
        )
    if not settings.registration:
        return Problem(
            "nothing is enforced but through entries of your own, since registration is off",
            "apply the output of `webhookd render`, or set registration.enabled=true",
        )
    if all(policy.options.mode != "enforce" for policy in policy_set.policies):
        return Problem("nothing is enforced, since every policy only warns or audits", "set `mode: enforce` on one")
    total = {one.policy: one for one in policy_set.exemptions if one.covers_everything}
    lifted = [total.get(owner_of(policy.name)) for policy in policy_set.policies if policy.options.mode == "enforce"]
    if lifted[0] and all(one and not one.has_expired(time.time()) for one in lifted):
        return Problem(f"nothing is enforced, since every write is covered by an {lifted[0].summary}", "narrow it")
    return None


class Membership:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        current: Current,
        replica: OwnReplica,
        certificate: CertificateSource,
        problems: Problems,
        workers: Workers | None,
    ) -> None:
        policy_set = current.snapshot.policy_set
        goal = _goal_of(settings, policy_set)
        self.term: Term | None = None
        reads_caches = settings.answers_reviews or (settings.may_lead and (policy_set.leader_tasks or settings.audit))
        self.feeds = (
            [CacheFeed(client, cache, problems, workers.cache_changed) for cache in policy_set.caches]
            if workers and reads_caches
            else []
        )
        if settings.answers_reviews or settings.audit:
            self.feeds += (CacheFeed(client, cache, problems, lambda *_: None) for cache in policy_set.server_caches)
        self.paused = PausedPolicies(client, goal.installation, problems)
        self.sets: SetFollower | None = None
        if settings.sets:
            from webhookd.sets import follower, loader  # brings in the whole library

            set_loader = loader.SetLoader(policy_set, settings.sets, workers)
            self.sets = follower.SetFollower(client, goal.installation, current, set_loader, problems)
        self.failing_tasks: dict[str, Failing] = {}
        self.task_failures = Counter({task.name: 0 for task in policy_set.leader_tasks})
        self.auditor: Auditor | None = None
        self.live = Live()
        self.view = LiveView(client, problems)
        self.ownership = Ownership(client, goal.installation)
        self._timing = Timing(round(settings.lease_duration))
        lease = ApiLeaseStore(client, lease_of(goal.installation), self.ownership, self._lease_annotations, problems)
        self.election = Election(lease, replica.identity, self._timing, problems)
        self._workers = workers
        self._client = client
        self._settings = settings
        self._current = current
        self._goal = goal
        self._replica = replica
        self._certificate = certificate
        self._problems = problems
        self._events = EventQueue(client, goal.installation)
        certificate.on_change.append(self.wake_leader)
        current.on_change.append(self.wake_leader)
        if workers:
            workers.follow(lambda: self.caches_check() is None, self._report_replacement)

    @property
    def _policy_set(self) -> PolicySet:
        return self._current.snapshot.policy_set

    def _report_replacement(self, cause: str) -> None:
        self._events.add("WorkerReplaced", f"{self._replica.identity}: {cause}", warning=True)

    def _report_task_failure(self, name: str, cause: str) -> None:
        failing = self.failing_tasks[name] = self.failing_tasks.get(name, Failing(name)).once_more(cause, time.time())
        self.task_failures[name] += 1
        if failing.failures in (1, 10):
            self._events.add("LeaderTaskFailed", f"the leader task {name} {cause}", warning=True)

    async def learn_kinds(self, served_kinds: dict[str, str]) -> None:
        """Find the kind of each CRD that we convert. Discovery needs no grant."""
        backoff = Backoff(1, 60)
        while unknown := {conversion.name for conversion in self._policy_set.conversions} - served_kinds.keys():
            for name in unknown:
                with suppress(ApiError):
                    served_kinds[name] = (await locate(self._client, parse_resource(name))).kind
            await asyncio.sleep(backoff.delay())

    def wake_leader(self) -> None:
        if self.term:
            self.term.wake()

    def caches_check(self) -> str | None:
        return "; ".join(dict.fromkeys(filter(None, (feed.waiting_for() for feed in self.feeds)))) or None

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """What every replica does, leader or not, until it has drained."""
        tasks: list[Callable[[], Awaitable[object]]] = [self._events.run, *(feed.run for feed in self.feeds)]
        if self._settings.webhooks:
            tasks.append(self.paused.run)
        if self.sets:
            tasks.append(self.sets.run)
        if self._settings.answers_reviews:
            tasks += self.view.watches_for(self._policy_set, may_change=bool(self.sets))
            secret = secret_of(self._goal.installation)
            tasks.append(partial(watch_object, self._client, secret, self._certificate.on_secret, self._problems))
        async with running(*tasks):
            yield

    async def refuse_service_installation(self) -> None:
        """A replica run by URL must not take over an installation that runs in the cluster."""
        installation, backoff = self._goal.installation, Backoff(0.2, 2)
        for configuration in self._goal.configurations.values() if installation.url and self._settings.webhooks else ():
            while True:
                try:
                    found = await self._client.get(configuration) or {}
                    break
                except ApiError as error:
                    self._problems.report("starting", f"{error}; trying again")
                    await asyncio.sleep(backoff.delay())
            if any(
                installation.owns(entry) and "service" in entry["clientConfig"] for entry in found.get("webhooks") or ()
            ):
                raise WebhookdError(
                    f"{configuration} points at a Service, so that installation runs in the cluster; "
                    "--url would take it over. Install another with offCluster.enabled=true and give its --name"
                )
        self._problems.clear("starting")

    async def run_for_election(self) -> None:
        """Until `election.stop()`."""
        await self.refuse_service_installation()
        await self.election.run(self._lead, self._would_lead_badly)

    def _would_lead_badly(self) -> bool:
        has_leaf_to_offer = self._goal.own_authority or self._certificate.supplied
        return not (self._settings.webhooks and has_leaf_to_offer) or self._replica.unready_beyond_certificate

    def _lease_annotations(self) -> dict[str, str]:
        report = LeaderReport(self._replica.identity, idle=idle_reason(self._settings, self._policy_set))
        if term := self.term:
            report.invalid, report.problem = bool(term.refusal), term.problem or ""
        return {FINGERPRINT: self._current.snapshot.fingerprint, REPORT: msgspec.json.encode(report).decode()}

    def _running_leader_tasks(self) -> AbstractAsyncContextManager[None]:
        if not (self._workers and self._policy_set.leader_tasks):
            return nullcontext()
        # The rest of the time is for killing a worker whose tasks have not ended.
        grace_seconds = max(self._timing.stop_seconds - 0.25, 0.25)
        return TaskLeader(
            self._workers.main, lambda: self.election.held_until, grace_seconds, self._report_task_failure
        ).leading()

    @asynccontextmanager
    async def _auditing(self) -> AsyncIterator[None]:
        if not (settings := self._settings.audit):
            yield
            return
        from webhookd.audit.auditor import Auditor  # brings in all of `check`

        installation, paused = self._goal.installation, self.paused
        excluded = {installation.namespace, *self._settings.excluded_namespaces}
        self.auditor = Auditor(
            self._client,
            installation.name,
            settings,
            self._current,
            self.live,
            excluded,
            lambda: paused.current,
            lambda: paused.scan_request,
        )

        def is_ready() -> bool:
            return not (self._replica.failing_checks() or (self._settings.webhooks and paused.waiting_for()))

        try:
            async with running(partial(self.auditor.run, is_ready)):
                yield
        finally:
            self.auditor = None

    def _keep_sets(self, problems: Problems) -> "SetKeeper":
        from webhookd.sets.keeper import SetKeeper

        assert self.sets
        return SetKeeper(self._client, self._current, self.sets, self.ownership, problems)

    def set_counts(self) -> dict[str, int] | None:
        if not self.sets:
            return None
        counts = {"stored": len(self.sets.stored.sets), "incomplete": len(self.sets.faults)}
        return counts | (self.term.sets.counts if self.term and self.term.sets else {})

    async def _lead(self) -> None:
        self._events.add("LeaderChanged", f"{self._replica.identity} leads")
        async with self._running_leader_tasks(), self._auditing():
            try:
                if self._settings.webhooks:
                    self.term = Term(
                        self._client,
                        self._goal,
                        self._current,
                        self._replica,
                        self._events,
                        self.ownership,
                        self._keep_sets if self.sets else None,
                    )
                    await self.term.run()
                else:
                    await self._until_webhooks_are_wanted()
            finally:
                # Now, since leaving this block waits for tasks that may be slow to end.
                self.term = None
                self.election.step_down()

    async def _until_webhooks_are_wanted(self) -> None:
        """Return once the configurations exist: an upgrade has turned webhooks on, and its Pods need a new leader."""
        while True:
            await asyncio.sleep(self._replica.patience_seconds)
            with suppress(ApiError):
                if await self._client.get(self._goal.configurations["validate"]):
                    return
