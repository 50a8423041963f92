"""One replica for one cluster: starting it, its health checks and status, and stopping it."""

import asyncio
import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from math import ceil
from typing import TYPE_CHECKING

from webhookd.background import Backoff, running, tune_collector, wait_for_event
from webhookd.engine.allowance import Allowance
from webhookd.engine.engine import Engine
from webhookd.engine.executor import Live
from webhookd.engine.snapshot import Current
from webhookd.errors import WebhookdError, describe_exception
from webhookd.installation.canary import CanaryReply
from webhookd.installation.status import ExceptionStatus, PolicyStatus, ReplicaStatus, WorkerStatus
from webhookd.logs import Problems, log
from webhookd.pki.supplied import read_certificates
from webhookd.registration.fitting import TOO_LARGE
from webhookd.registration.size import size_problem
from webhookd.replica.certificate import CertificateSource
from webhookd.replica.settings import Settings
from webhookd.replica.standalone import introduce
from webhookd.server.conversion import Converter
from webhookd.server.health import Checks
from webhookd.server.listener import Listener, bind, local_address
from webhookd.server.metrics import Tally
from webhookd.server.probes import Probed
from webhookd.server.reviews import Services, review_app
from webhookd.server.self_review import SelfReview
from webhookd.server.tls import ServingTls
from webhookd.version import __version__
from webhookd.worker.workers import Workers

if TYPE_CHECKING:
    from webhookd.cluster.client import Client
    from webhookd.replica.membership import Membership

# For calls in flight once the drain is over. Twice the default timeout of a policy.
FINISH_SECONDS = 10
# With no cluster, a person is waiting for Ctrl-C to work.
FINISH_ALONE_SECONDS = 1
# With a dot, so that they cannot be the name of a user's check.
WORKER_CHECK, PAUSES_CHECK, START_CHECK = "webhookd.worker", "webhookd.pauses", "webhookd.start"
SETS_CHECK = "webhookd.sets"
# A tenant's policies get a twentieth of a replica's time, and can save up this much.
_TENANT_SECONDS, _TENANT_SHARE = 0.5, 0.05

_LOGGING_IN = "logging in"


class Replica:
    def __init__(self, settings: Settings, current: Current, workers: Workers | None) -> None:
        """Everything that can be wrong with the flags or the policies is raised here, before any election."""
        self._settings = settings
        self._workers = workers
        self._current = current
        self._engine = Engine(current, workers)
        policy_set = current.snapshot.policy_set
        if policy_set.registries or settings.sets:
            from webhookd.signatures.verifier import RegistryVerifier

            self._engine.images = RegistryVerifier(policy_set.registries)
        self._converter = Converter(self._engine, workers.convert if workers else None)
        self._identity = f"{os.environ.get('POD_NAME') or socket.gethostname()}_{secrets.token_hex(4)}"
        self._problems = Problems()
        self._tls = ServingTls(read_certificates(settings.client_ca) if settings.client_ca else ())
        self._engine.shared_secret = lambda: self._tls.leaf.key.pem if self._tls.leaf else secrets.token_bytes()
        installation = settings.installation if settings.clustered else None
        self._certificate = CertificateSource(self._tls, installation, settings.tls_dir, self._problems)
        self._tally = Tally([policy.name for policy in policy_set.policies])
        current.on_change.append(lambda: self._tally.keep_only({one.name for one in self._engine.policy_set.policies}))
        self._readiness = Checks({START_CHECK: lambda: self._problems.current.get(_LOGGING_IN, "starting")})
        self._liveness = Checks(loop=lambda: None)  # a reply shows that the event loop turns
        self._membership: Membership | None = None
        self._reviews: Listener | None = None
        self._stopping = asyncio.Event()
        port_option = "`port:` in the clusters file" if settings.cluster else "--port"
        self._review_socket = bind(settings.host, settings.port, port_option) if settings.answers_reviews else None

    @property
    def probed(self) -> Probed:
        return Probed(self._readiness, self._liveness, self._tally, self.status, self._settings.installation.url)

    async def run(self, probe_socket: socket.socket) -> None:
        """Return once it has been stopped and has drained. Raises WebhookdError, unless it is one of several."""
        try:
            await self._run(probe_socket)
        except Exception as error:
            if not self._settings.cluster:
                raise
            cause = str(error) if isinstance(error, WebhookdError) else describe_exception(error)
            if not self._stopping.is_set():
                log.error("this cluster is no longer served: %s", cause)
            self._readiness[START_CHECK] = lambda: cause
            await self._stopping.wait()
        log.info("stopped")

    async def _run(self, probe_socket: socket.socket) -> None:
        settings, review_socket = self._settings, self._review_socket
        async with AsyncExitStack() as stack:  # left in reverse, so reviews drain first
            stack.push_async_callback(self._engine.images.aclose)
            if settings.clustered:
                await self._join_cluster(stack)
            background = self._add_checks(review_socket)
            del self._readiness[START_CHECK]
            if self._membership:
                await stack.enter_async_context(self._membership.following())
                background.append(partial(self._membership.learn_kinds, self._converter.served_kinds))
            if review_socket:
                await stack.enter_async_context(self._review_listener().serving(review_socket))
            await stack.enter_async_context(running(self._certificate.run, *background))
            for warning in (*self._engine.policy_set.mistakes, *self._engine.policy_set.warnings):
                log.warning(warning)
            if settings.clustered:
                fields = {
                    "identity": self._identity,
                    "fingerprint": self._current.snapshot.fingerprint,
                    "policies": len(self._engine.policy_set.policies),
                }
                log.info("webhookd %s started", __version__, extra={"fields": fields})
            elif review_socket:
                stack.enter_context(introduce(self._engine.policy_set, self._certificate, review_socket, probe_socket))
            tune_collector()
            await self._until_stopped()

    async def _join_cluster(self, stack: AsyncExitStack) -> None:
        # Imported here, since the Kubernetes client costs half a second that a laptop run need not pay.
        from webhookd.leader.term import OwnReplica
        from webhookd.replica.membership import Membership, idle_reason

        settings = self._settings
        client = await self._log_in(stack)
        if reason := idle_reason(settings, self._engine.policy_set):
            log.warning(str(reason))
        webhooks, gates = self._current.snapshot.registration
        for problem in filter(None, map(size_problem, webhooks.values())):
            log.warning(str(problem))
        if dropped := sum(why == TOO_LARGE for reasons in gates.ungated.values() for why in reasons.values()):
            log.warning(
                "%d of the policies go without their gates, which would make a configuration too large", dropped
            )
        this = OwnReplica(
            self._identity,
            self._readiness.failing,
            lambda: self._certificate.supplied,
            settings.lease_duration,
            settings.answers_reviews,
        )
        self._membership = Membership(
            client, settings, self._current, this, self._certificate, self._problems, self._workers
        )
        self._engine.cluster = self._membership.view
        self._membership.live = Live(self._workers, self._engine.images)
        self._membership.paused.on_change.append(partial(setattr, self._engine, "paused"))

    async def _log_in(self, stack: AsyncExitStack) -> "Client":
        """Connect to the API server. With --clusters, retry: a credential plugin fails while its cloud is down."""
        from webhookd.cluster.client import connect
        from webhookd.cluster.credentials import Credentials

        settings, backoff = self._settings, Backoff(1, 30)
        credentials = Credentials(settings.kubeconfig, settings.context, pod_only=not settings.kubeconfig)
        while True:
            try:
                client = await stack.enter_async_context(connect(credentials))
            except WebhookdError as error:
                if not settings.cluster:
                    raise
                self._problems.report(_LOGGING_IN, f"{error}; trying again")
                await wait_for_event(self._stopping, backoff.delay())
                if self._stopping.is_set():
                    raise
            else:
                self._problems.clear(_LOGGING_IN)
                return client

    def _add_checks(self, review_socket: socket.socket | None) -> list[Callable[[], Awaitable[None]]]:
        """Register the health checks, and return the background tasks that they need."""
        background: list[Callable[[], Awaitable[None]]] = []
        if review_socket:
            self_review = SelfReview(self._tls, local_address(review_socket))
            self._certificate.on_change.append(self_review.run_now)
            self._readiness.update(certificate=self._certificate.check, review=self_review)
            background.append(self_review.run)
        if self._membership and self._membership.feeds:
            self._readiness["caches"] = self._membership.caches_check
        if self._membership and review_socket:
            self._readiness[PAUSES_CHECK] = self._membership.paused.waiting_for
        if self._membership and self._membership.sets:
            self._readiness[SETS_CHECK] = self._membership.sets.waiting_for
        if workers := self._workers:
            for check in self._engine.policy_set.checks:
                checks = self._readiness if check.probe == "readyz" else self._liveness
                checks[check.name] = partial(workers.main.check_result, check)
            self._readiness[WORKER_CHECK], self._liveness[WORKER_CHECK] = (
                workers.unready_reason,
                workers.main.dead_reason,
            )
        self._readiness["drain"] = lambda: "stopping" if self._stopping.is_set() else None
        return background

    def _review_listener(self) -> Listener:
        def canary_reply(nonce: str) -> CanaryReply:
            can_lead = self._settings.may_lead and not self._readiness.failing()
            return CanaryReply(nonce, self._current.snapshot.fingerprint, self._identity, can_lead)

        services = Services(
            self._engine, self._converter, self._tally, canary_reply, Allowance(_TENANT_SECONDS, _TENANT_SHARE)
        )
        if self._membership and self._membership.sets:
            from webhookd.sets.proposals import WriteCheck

            services = services._replace(
                check_set=WriteCheck(self._membership.sets.loader, self._settings.installation.name)
            )
        app = review_app(services)
        clustered = self._settings.clustered
        self._reviews = Listener(
            app,
            count_refused=self._tally.count_refused,
            tls=self._tls.listening,
            drain_seconds=ceil(self._settings.drain_time) if clustered else 0,
            finish_seconds=FINISH_SECONDS if clustered else FINISH_ALONE_SECONDS,
        )
        return self._reviews

    def stop(self) -> None:
        """Begin to drain. A second call stops at once."""
        if self._reviews:
            self._reviews.force_exit = self._stopping.is_set()
            self._reviews.should_exit = True
            if self._settings.clustered and not self._stopping.is_set():
                log.info("draining for %d s; a second signal stops at once", self._reviews.config.timeout_lame_duck)
        self._stopping.set()
        if self._membership:
            self._membership.election.stop()

    async def _until_stopped(self) -> None:
        stopping = asyncio.create_task(self._stopping.wait())
        if self._stopping.is_set() or not (self._membership and self._settings.may_lead):
            await stopping
            return
        candidacy = asyncio.create_task(self._membership.run_for_election())
        await asyncio.wait([stopping, candidacy], return_when=asyncio.FIRST_COMPLETED)
        if not self._stopping.is_set() and self._reviews:
            self._reviews.force_exit = True  # refused at the start, so there is nothing to drain
        with suppress(TimeoutError):  # the Lease then expires
            await asyncio.wait_for(candidacy, self._settings.lease_duration / 2)

    def status(self) -> ReplicaStatus:
        failing, membership = self._readiness.failing(), self._membership
        term = membership.term if membership else None
        audit = membership.auditor.status if membership and membership.auditor else None
        snapshot = self._current.snapshot
        return ReplicaStatus(
            identity=self._identity,
            version=__version__,
            role=self._settings.role,
            fingerprint=snapshot.fingerprint,
            ready=not failing,
            leader=bool(membership and membership.election.leading),
            failing_checks=failing,
            problems=list(
                dict.fromkeys([*self._problems.current.values(), *(term.problems.current.values() if term else ())])
            ),
            mistakes=list(snapshot.policy_set.mistakes),
            asks_for_client_certificate=self._settings.client_ca is not None,
            notes=[*(membership.ownership.refusals.values() if membership else ()), *(audit.problems if audit else ())],
            paused=membership.paused.current if membership else {},
            gate_faults={name: count for name, count in self._tally.gate_faults.items() if count},
            audit=audit,
            failing_policies=self._tally.failing.recent(),
            refusing_policies=self._tally.refusing.recent(),
            failing_tasks=list(membership.failing_tasks.values()) if membership else [],
            task_failures=dict(membership.task_failures) if membership else {},
            sets=membership.set_counts() if membership else None,
            leaf=self._tls.status(),
            state=term.state if term else None,
            canary=term.canary.reachable if term else None,
            policies=[
                PolicyStatus(policy.name, policy.verb, policy.options.mode, list(map(str, policy.match.resources)))
                for policy in snapshot.policy_set.policies
            ],
            exceptions=[
                ExceptionStatus(exemption.policy, exemption.reason, exemption.expires, exemption.scope)
                for exemption in snapshot.policy_set.exemptions
            ],
            caches=[feed.status() for feed in membership.feeds] if membership else [],
            worker=self._workers.status() if self._workers else WorkerStatus(),
        )
