"""The background audit: the leader scans each namespace, writes its report, and retries those that failed."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from time import monotonic

from webhookd.audit.findings import Findings
from webhookd.audit.namespace_scan import Scan
from webhookd.audit.report_format import FORMATS, Totals, build_report, filed_in, totals_in
from webhookd.audit.report_store import ReportStore
from webhookd.audit.settings import AuditSettings
from webhookd.audit.targets import is_needed, list_targets
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import ref
from webhookd.engine.executor import Live
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.snapshot import Current
from webhookd.errors import LoadError, Problem
from webhookd.installation.status import AuditStatus
from webhookd.kube.objects import Object
from webhookd.logs import log
from webhookd.offline.judge import Judge
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.policy.definition import Policy

_RETRY_SECONDS = 60
_LOOK_SECONDS, _LOOK_FOR_REQUESTS_SECONDS = 5, 0.5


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
        request: Callable[[], str],
    ) -> None:
        """`request` gives the token of the last `report --scan`."""
        self._request = request
        self._not_audited: dict[str, str] = {}
        self._failed: dict[str, str] = {}  # why, by namespace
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
        interval, due, delay = self._settings.interval, 0.0, 0.0
        while True:
            while not is_ready():
                await asyncio.sleep(0.5)
            paused, revision, request = {*self._paused()}, self._current.snapshot.revision, self._request()
            is_whole = monotonic() >= due
            try:
                failure = await self._scan(None if is_whole else list(self._failed))
            except ApiError as error:
                failure = str(error)
            self._report(failure)
            self.status.answered = request if is_whole else self.status.answered
            delay = min(max(2 * delay, _RETRY_SECONDS), interval) if failure or self._failed else 0
            if is_whole:
                due = monotonic() + (delay if failure else interval)
            if await self._is_woken_before(min(due, monotonic() + (delay or interval)), paused, revision, request):
                due = 0

    def _report(self, failure: str | None) -> None:
        causes = [f"in {name or 'the cluster'}: {why}" for name, why in self._failed.items()][:5]
        unfinished = (
            Problem(f"the last audit was incomplete: {cause}", "its old findings stay, and it is tried again")
            for cause in filter(None, [failure, *causes])
        )
        self.status.problems = list(filter(None, [self._store.problem, *unfinished, *self._gaps]))
        for problem in self.status.problems:
            log.warning(str(problem))

    async def _is_woken_before(self, end: float, paused: set[str], revision: int, request: str) -> bool:
        """A whole scan is due early on request, after a resume or a change of sets, and when the CRDs arrive."""
        looked_at = started = monotonic()
        while (left := end - monotonic()) > 0:
            # A set has changed, and more may follow.
            has_changed = revision != self._current.snapshot.revision and monotonic() - started > _RETRY_SECONDS
            if has_changed or request != self._request() or not paused <= {*self._paused()}:
                return True
            await asyncio.sleep(min(left, _LOOK_FOR_REQUESTS_SECONDS))
            if self._store.problem and monotonic() - looked_at > _LOOK_SECONDS:
                looked_at = monotonic()
                with suppress(ApiError):
                    await self._store.prepare()
                if not self._store.problem:
                    return True
        return revision != self._current.snapshot.revision or request != self._request()

    async def _scan(self, only: list[str] | None) -> str | None:
        """Return what kept it from being whole, apart from single namespaces. Those keep their reports."""
        started, client, unread_groups = monotonic(), self._client, list[str]()
        policy_set = self._current.snapshot.policy_set
        await self._store.prepare()
        targets = await list_targets(client, self._settings.resources, policy_set, unread_groups)
        cluster = OfflineCluster(policy_set, is_in_cluster=True)
        for limit_range in await client.list_all(ref("LimitRange")):
            cluster.add_consulted(limit_range)
        for namespace in await client.list_all(ref("Namespace")):
            if not namespace["metadata"].get("deletionTimestamp"):
                cluster.add_namespace(namespace)
        names = [name for name in [*cluster.namespaces, ""] if only is None or name in only]
        failed = {}
        with Judge(policy_set, cluster, self._excluded, as_stored=True, knows_writer=False, live=self._live) as judge:
            needed = [served for served in targets if is_needed(served, policy_set)]
            scan = Scan(client, judge, policy_set, needed, unread_groups, self._paused)
            for done, name in enumerate(names):
                self.status.progress = done, len(names)
                try:
                    await self._audit(name, scan, policy_set, is_whole=only is None)
                except (ApiError, LoadError) as error:
                    failed[name] = str(error)
        self._failed, self.status.progress = failed, (len(names), len(names))
        self._totals = {name: totals for name, totals in self._totals.items() if name in cluster.namespaces or not name}
        self.status.findings = [
            (policy, name, result, count)
            for name, totals in self._totals.items()
            for policy, counts in totals.items()
            for result, count in counts.items()
        ]
        if only is None:
            self.status.gate_faults, self._gaps = dict(scan.gate_faults), scan.gaps()
        if unread_groups:
            return f"the API server does not say what is in {', '.join(dict.fromkeys(unread_groups))}"
        if only is None and len(failed) < len(names) / 2:
            self.status.finished, self.status.seconds = time.time(), monotonic() - started
        return None

    async def _audit(self, namespace: str, scan: Scan, policy_set: PolicySet, *, is_whole: bool) -> None:
        is_excluded = namespace in self._excluded
        findings = Findings() if is_excluded else await scan.namespace(namespace)
        if is_whole and not namespace:
            self._not_audited = scan.not_audited()
        stored = await self._store.read(namespace)

        def build() -> Object:
            kept = (found for found in filed_in(stored) if not is_excluded and scan.may_have_missed(found))
            return build_report(
                self._name,
                namespace,
                [*findings.filed(), *kept],
                stored,
                self._client.now(),
                passed=findings.passed,
                undecided=findings.undecided,
                carried=scan.skipped_in_namespace,
                not_audited=None if namespace else self._not_audited,
                labels_of_policies={policy.name: _labels_of(policy) for policy in policy_set.policies},
            )

        # In a thread, since sorting thousands of findings would hold up the reviews.
        report = await asyncio.to_thread(build)
        self._totals[namespace] = totals_in(report)
        await self._store.write(namespace, report, stored)


def _labels_of(policy: Policy) -> dict[str, str]:
    labels = {"severity": policy.options.severity, "category": policy.options.category}
    return {key: value for key, value in labels.items() if value}
