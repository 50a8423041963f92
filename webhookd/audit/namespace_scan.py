"""Listing and judging what is stored, a namespace at a time, within a fifth of a core."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection

from webhookd.audit.findings import Filed, Findings
from webhookd.audit.targets import judges, not_audited
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.discovery import Served
from webhookd.engine.policy_set import PolicySet
from webhookd.errors import Problem
from webhookd.field_paths import follow
from webhookd.kube.builtin_resources import split_api_version
from webhookd.kube.objects import Object, mappings_in
from webhookd.kube.workloads import find_workload
from webhookd.offline.judge import Judge
from webhookd.offline.requests import stored_review, user_named

_USER = user_named("webhookd:audit")
_LIST_ATTEMPTS = 3
_BETWEEN = {"Deployment": "ReplicaSet", "Rollout": "ReplicaSet", "CronJob": "Job"}
# Each call that times out may tie up one of the worker's threads, so a policy gets only so many.
_TIMEOUTS_IN_A_NAMESPACE, _TIMEOUTS_IN_A_SCAN = 3, 12
# A page of this many Pods decodes in a millisecond or two, which is as long as a review waits for us.
_PAGE_SIZE = 50
_WORK_SECONDS, _REST_FACTOR = 0.001, 4


class Scan:
    def __init__(
        self,
        client: Client,
        judge: Judge,
        policy_set: PolicySet,
        targets: list[Served],
        unread_groups: Collection[str],
        paused: Callable[[], Collection[str]],
    ) -> None:
        self.gate_faults: Counter[str] = Counter()
        self.skipped_in_namespace: set[str] = set()
        self._client = client
        self._judge = judge
        self._policy_set = policy_set
        self._targets = targets
        self._paused = paused
        self._unread_groups = {group.removeprefix("*.") for group in unread_groups}
        self._forbidden_here: list[Served] = []
        self._forbidden_in: dict[Served, list[str]] = {}
        self._listed: set[Served] = set()
        self._timeouts: Counter[str] = Counter()
        self._given_up: set[str] = set()
        self._rested_at = time.thread_time()

    def not_audited(self) -> dict[str, str]:
        readable = [served for served in self._targets if served not in self._forbidden_everywhere]
        forbidden = [served.ref.resource for served in self._forbidden_everywhere]
        reasons = not_audited(self._policy_set, readable, forbidden)
        reasons |= dict.fromkeys(self._given_up, "it keeps timing out, so some of its earlier findings stand")
        validators = {policy.name for policy in self._policy_set.policies if not policy.mutates}
        return reasons | dict.fromkeys(validators & {*self._paused()}, "it is paused, so its earlier findings stand")

    @property
    def _forbidden_everywhere(self) -> list[Served]:
        return [served for served in self._forbidden_in if served not in self._listed]

    def may_have_missed(self, found: Filed) -> bool:
        """Whether a stored finding of the last namespace could come from something that was not listed there."""
        unlisted, subject = {served.kind for served in self._forbidden_here}, found.subject
        if not (unlisted or self._unread_groups):
            return False
        # Without the ReplicaSet or the Job between them, a Pod's findings do not reach its Deployment or CronJob.
        return (
            found.kind not in {served.kind for served in self._targets} - unlisted
            or bool({subject.kind, _BETWEEN.get(subject.kind)} & unlisted)
            or split_api_version(subject.apiVersion)[0] in self._unread_groups
        )

    def gaps(self) -> list[Problem]:
        denied = (
            Problem(
                f"the audit may not list {served.ref}" + f" in {', '.join(names[:5])}" * (served in self._listed),
                "grant it, through audit.resources",
            )
            for served, names in self._forbidden_in.items()
        )
        late = (
            Problem(f"the audit gave up on {name}, which keeps timing out", "correct it")
            for name in sorted(self._given_up)
        )
        return [*denied, *late]

    async def namespace(self, name: str) -> Findings:
        """An empty name stands for the cluster-scoped objects."""
        findings, self.skipped_in_namespace, self._forbidden_here = Findings(), set(), []
        for served in (served for served in self._targets if served.namespaced == bool(name)):
            for attempts_left in reversed(range(_LIST_ATTEMPTS)):
                try:
                    await self._list(served, name, findings)
                    self._listed.add(served)
                    break
                except ApiError as error:
                    if error.status == 403:
                        self._forbidden_here.append(served)
                        self._forbidden_in.setdefault(served, []).append(name)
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
        async for page in self._client.pages(
            served.ref._replace(namespace=namespace), page_size=_PAGE_SIZE, outlives_snapshot=True
        ):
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
