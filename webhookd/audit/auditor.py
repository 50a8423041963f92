"""The background audit. The leader runs it, a namespace at a time, and it keeps to a fifth of a core."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from time import monotonic

from webhookd.audit.findings import Findings
from webhookd.audit.report_format import FORMATS, Totals, build_report, filed_in, totals_in
from webhookd.audit.report_store import ReportStore
from webhookd.audit.settings import AuditSettings
from webhookd.audit.targets import is_needed, judges, list_targets, not_audited
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.discovery import Served
from webhookd.cluster.references import ref
from webhookd.engine.executor import Live
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.snapshot import Current
from webhookd.errors import LoadError, Problem
from webhookd.field_paths import follow
from webhookd.installation.status import AuditStatus
from webhookd.kube.objects import Object, mappings_in
from webhookd.kube.workloads import find_workload
from webhookd.logs import log
from webhookd.offline.judge import Judge
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.requests import stored_review, user_named

_USER = user_named("webhookd:audit")
_RETRY_SECONDS = 60
_LOOK_SECONDS = 5
_LIST_ATTEMPTS = 3
# Each call that times out may tie up one of the worker's threads, so a policy gets only so many.
_TIMEOUTS_IN_A_NAMESPACE, _TIMEOUTS_IN_A_SCAN = 3, 12
# A page of this many Pods decodes in a millisecond or two, which is as long as a review waits for us.
_PAGE_SIZE = 50
_WORK_SECONDS, _REST_FACTOR = 0.001, 4


class Auditor:
    def __init__(
        self,
        client: Client,
        name: str,
        settings: AuditSettings,
        current: Current,
        live: Live,
        excluded: Collection[str],
        paused: Callable[[], Collection[str]],
    ) -> None:
        self.status = AuditStatus(settings.interval)
        self._client = client
        self._name = name
        self._settings = settings
        self._current = current
        self._live = live
        self._excluded = excluded
        self._paused = paused
        self._store = ReportStore(client, name, FORMATS[settings.format])
        self._totals: dict[str, Totals] = {}  # by namespace
        self._gaps: list[Problem] = []

    async def run(self, is_ready: Callable[[], bool]) -> None:
        """New files come with a new leader, so scanning at the start of a term covers a change in them."""
        while True:
            while not is_ready():
                await asyncio.sleep(0.5)
            paused, revision = {*self._paused()}, self._current.snapshot.revision
            try:
                failure = await self._scan()
            except ApiError as error:
                failure = str(error)
            unfinished = Problem(f"the last audit was incomplete: {failure}", "it is tried again") if failure else None
            self.status.problems = list(filter(None, [self._store.problem, unfinished, *self._gaps]))
            for problem in self.status.problems:
                log.warning(str(problem))
            interval = self._settings.interval
            await self._until_due(
                monotonic() + (min(interval, _RETRY_SECONDS) if failure else interval), paused, revision
            )

    async def _until_due(self, due: float, paused: set[str], revision: int) -> None:
        """Return early once a policy that was paused has been resumed, or the reports' CRDs have been installed."""
        while (left := due - monotonic()) > 0 and paused <= {*self._paused()}:
            await asyncio.sleep(min(left, _LOOK_SECONDS))
            if revision != self._current.snapshot.revision:  # a set has changed, and more may follow
                due, revision = min(due, monotonic() + _RETRY_SECONDS), self._current.snapshot.revision
            if self._store.problem:
                with suppress(ApiError):
                    await self._store.prepare()
                if not self._store.problem:
                    return

    async def _scan(self) -> str | None:
        """Return the first thing that went wrong. A namespace that could not be scanned keeps its report."""
        started, failures, client = monotonic(), [], self._client
        policy_set = self._current.snapshot.policy_set
        await self._store.prepare()
        targets = await list_targets(client, self._settings.resources, policy_set)
        cluster = OfflineCluster(policy_set, is_in_cluster=True)
        for limit_range in await client.list_all(ref("LimitRange")):
            cluster.add_consulted(limit_range)
        for namespace in await client.list_all(ref("Namespace")):
            if not namespace["metadata"].get("deletionTimestamp"):
                cluster.add_namespace(namespace)
        with Judge(policy_set, cluster, self._excluded, as_stored=True, live=self._live) as judge:
            scan = _Scan(
                client,
                judge,
                policy_set,
                [served for served in targets if is_needed(served, policy_set)],
                self._paused,
            )
            for name in [*cluster.namespaces, ""]:
                try:
                    await self._audit(name, scan)
                except (ApiError, LoadError) as error:
                    failures.append(f"in {name or 'the cluster'}: {error}")
        self._totals = {name: totals for name, totals in self._totals.items() if name in cluster.namespaces or not name}
        self.status.findings = [
            (policy, name, result, count)
            for name, totals in self._totals.items()
            for policy, counts in totals.items()
            for result, count in counts.items()
        ]
        self.status.gate_faults, self._gaps = dict(scan.gate_faults), scan.gaps()
        if not failures:
            self.status.finished, self.status.seconds = time.time(), monotonic() - started
        return next(iter(failures), None)

    async def _audit(self, namespace: str, scan: "_Scan") -> None:
        findings = Findings() if namespace in self._excluded else await scan.namespace(namespace)
        stored = await self._store.read(namespace)

        def build() -> Object:
            kept = (found for found in filed_in(stored) if found.kind in scan.unlisted_kinds)
            return build_report(
                self._name,
                namespace,
                [*findings.filed(), *kept],
                stored,
                self._client.now(),
                passed=findings.passed,
                undecided=findings.undecided,
                carried=scan.skipped_in_namespace,
                not_audited=reasons,
            )

        reasons = None if namespace else scan.not_audited()
        # In a thread, since sorting thousands of findings would hold up the reviews.
        report = await asyncio.to_thread(build)
        self._totals[namespace] = totals_in(report)
        await self._store.write(namespace, report, stored)


class _Scan:
    def __init__(
        self,
        client: Client,
        judge: Judge,
        policy_set: PolicySet,
        targets: list[Served],
        paused: Callable[[], Collection[str]],
    ) -> None:
        self.gate_faults: Counter[str] = Counter()
        self.skipped_in_namespace: set[str] = set()
        self._client = client
        self._judge = judge
        self._policy_set = policy_set
        self._targets = targets
        self._paused = paused
        self._forbidden: list[Served] = []
        self._timeouts: Counter[str] = Counter()
        self._given_up: set[str] = set()
        self._rested_at = time.thread_time()

    def not_audited(self) -> dict[str, str]:
        readable = [served for served in self._targets if served not in self._forbidden]
        reasons = not_audited(self._policy_set, readable, [served.ref.resource for served in self._forbidden])
        reasons |= dict.fromkeys(self._given_up, "it keeps timing out, so some of its earlier findings stand")
        validators = {policy.name for policy in self._policy_set.policies if not policy.mutates}
        return reasons | dict.fromkeys(validators & {*self._paused()}, "it is paused, so its earlier findings stand")

    @property
    def unlisted_kinds(self) -> set[str]:
        return {served.kind for served in self._forbidden}

    def gaps(self) -> list[Problem]:
        denied = (
            Problem(f"the audit may not list {served.ref}", "grant it, through audit.resources")
            for served in self._forbidden
        )
        late = (
            Problem(f"the audit gave up on {name}, which keeps timing out", "correct it")
            for name in sorted(self._given_up)
        )
        return [*denied, *late]

    async def namespace(self, name: str) -> Findings:
        """An empty name stands for the cluster-scoped objects."""
        findings, self.skipped_in_namespace = Findings(), set()
        for served in (served for served in self._targets if served.namespaced == bool(name)):
            if served in self._forbidden:
                continue
            for attempts_left in reversed(range(_LIST_ATTEMPTS)):
                try:
                    await self._list(served, name, findings)
                    break
                except ApiError as error:
                    if error.status == 403:
                        self._forbidden.append(served)
                        break
                    if error.status != 410 or not attempts_left:  # an expired list starts again
                        raise
        self.gate_faults += findings.gate_faults
        self._timeouts += findings.timeouts
        return findings

    async def _list(self, served: Served, namespace: str, findings: Findings) -> None:
        workload = find_workload(resource := served.resource, self._policy_set.workloads)
        # An old ReplicaSet keeps its template, and will make no Pod from it.
        previewed = workload if workload in self._policy_set.workloads else None
        is_judged = previewed or any(judges(policy, served) for policy in self._policy_set.policies)
        left_out = {policy.name for policy in self._policy_set.policies if not (policy.mutates or policy.options.audit)}
        async for page in self._client.pages(served.ref._replace(namespace=namespace), page_size=_PAGE_SIZE):
            for obj in page["items"]:
                if is_judged and not _is_over(obj):
                    self.skipped_in_namespace |= (skipped := {*self._too_slow(findings), *self._paused()})
                    self._judge.skip(left_out | skipped)
                    judged = await self._judge.judge(
                        review := stored_review(resource, obj, _USER), with_pods=bool(previewed)
                    )
                    await self._judge.add_missed(review, judged)
                    findings.add(obj, judged, previewed)
                else:
                    findings.note_owner(obj)
                await self._rest()

    def _too_slow(self, findings: Findings) -> set[str]:
        here = {name for name, count in findings.timeouts.items() if count >= _TIMEOUTS_IN_A_NAMESPACE}
        slow = here | {name for name, count in self._timeouts.items() if count >= _TIMEOUTS_IN_A_SCAN}
        self._given_up |= slow
        return slow

    async def _rest(self) -> None:
        """Reviews share this event loop. Their own work counts too, so a busy replica audits more slowly."""
        if (worked := time.thread_time() - self._rested_at) > _WORK_SECONDS:
            await asyncio.sleep(min(worked, 0.05) * _REST_FACTOR)
            self._rested_at = time.thread_time()


def _is_over(obj: Object) -> bool:
    """What is being deleted, has run to its end or has been superseded needs no fixing."""
    ends = [
        found for found in mappings_in(obj.get("status"), "conditions") if found.get("type") in ("Complete", "Failed")
    ]
    has_ended = {
        "Pod": follow(obj, "status.phase")[1] in ("Succeeded", "Failed"),
        "Job": any(condition.get("status") == "True" for condition in ends),
        "ReplicaSet": obj["metadata"].get("ownerReferences") and follow(obj, "spec.replicas")[1] == 0,
    }
    return bool(obj["metadata"].get("deletionTimestamp") or has_ended.get(obj["kind"]))
