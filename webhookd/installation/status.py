"""What replicas report: on /statusz, on the Lease and on the configurations. Other versions read these formats."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from webhookd.errors import Problem
from webhookd.installation.annotations import FINGERPRINT, NEEDS_REPLICA
from webhookd.installation.policy_pauses import PolicyPause

_FAILING_SECONDS = 600


class LeafStatus(msgspec.Struct, rename="camel"):
    fingerprint: str = ""
    issuer: str = ""  # the fingerprint of its CA
    expires: float = 0
    issuer_expires: float = 0


class PolicyStatus(msgspec.Struct):
    name: str = ""
    type: str = ""
    mode: str = ""
    resources: list[str] = []


class ExceptionStatus(msgspec.Struct):
    policy: str = ""
    reason: str = ""
    expires: float | None = None
    covers: str = ""


class CacheStatus(msgspec.Struct, rename="camel"):
    resource: str = ""
    objects: int = 0
    age_seconds: float | None = None  # None until the first sync


class WorkerReplacement(msgspec.Struct):
    time: float = 0
    cause: str = ""
    policy: str = ""
    message: str = ""


class WorkerStatus(msgspec.Struct, rename="camel"):
    alive: int = 0
    memory_bytes: int = 0
    counts: list[tuple[str, str, int]] = []  # of replacements, by cause and policy
    recent: list[WorkerReplacement] = []


class AuditStatus(msgspec.Struct, rename="camel"):
    interval: float = 0
    finished: float = 0  # when the last whole scan ended
    seconds: float = 0
    findings: list[tuple[str, str, str, int]] = []  # by policy, namespace and result
    gate_faults: dict[str, int] = {}  # by policy
    problems: list[Problem] = []
    progress: tuple[int, int] = (0, 0)  # the namespaces that are done, and all of them
    answered: str = ""  # the token of the last `report --scan` that has been carried out


class Failing(msgspec.Struct, frozen=True):
    """The recent failures of a policy or a leader task. The count starts again after ten minutes without one."""

    name: str = ""
    cause: str = ""  # of the latest failure, with its file and line
    failures: int = 0
    calls: int = 0  # of a policy
    since: float = 0
    latest: float = 0

    def is_recent(self, now: float) -> bool:
        return now - self.latest < _FAILING_SECONDS

    def once_more(self, cause: str, now: float) -> "Failing":
        before = self if self.is_recent(now) else Failing(since=now)
        return Failing(self.name, cause, before.failures + 1, 0, before.since, now)


class ReplicaStatus(msgspec.Struct, rename="camel"):
    identity: str = ""
    version: str = ""
    role: str = "all"
    fingerprint: str = ""
    ready: bool = False
    leader: bool = False
    failing_checks: dict[str, str] = {}
    problems: list[str] = []
    mistakes: list[str] = []  # what loaded, but cannot do what it says
    asks_for_client_certificate: bool = False
    notes: list[Problem] = []  # what the cluster does not allow, and we do without
    leaf: LeafStatus | None = None
    state: str | None = None  # this and `canary` are known to the leader only
    canary: bool | None = None
    policies: list[PolicyStatus] = []
    exceptions: list[ExceptionStatus] = []
    caches: list[CacheStatus] = []
    worker: WorkerStatus = msgspec.field(default_factory=WorkerStatus)
    paused: dict[str, PolicyPause] = {}
    gate_faults: dict[str, int] = {}  # how often each policy acted on a write that its gate had skipped
    audit: AuditStatus | None = None  # known to the leader only
    failing_policies: list[Failing] = []
    refusing_policies: list[Failing] = []  # each with the resource of its latest refusal as the cause
    failing_tasks: list[Failing] = []
    task_failures: dict[str, int] = {}
    sets: dict[str, int] | None = None  # how many are in each state, if policy sets are on


class LeaderReport(msgspec.Struct, omit_defaults=True):
    """What the leader says on the Lease, which it can still write when it cannot write the configurations."""

    identity: str = ""  # an older version leaves the annotation in place when it takes over
    invalid: bool = False  # a write to a configuration was refused
    problem: str = ""  # why a configuration is not as it should be
    idle: Problem | None = None  # why no write would be refused even in the state `enforcing`


# The start of the reason in ReplicaNeeds, for a policy whose gate skips some good writes, but not all.
PARTIAL = "its gate is partial: "
# The start of the reason for a mutator.
UNLESS_MUTATED = "a write that it would change fails"
# The whole reason for a mutator that the API server applies itself.
UNUSUAL = "the API server applies it to new objects, so only an unusual one, or an update that it would change, fails"
POLICIES_SHOWN = 10  # for each resource, so that the annotation stays small


class ReplicaNeeds(msgspec.Struct):
    """Which good writes an outage would stop. It is on the configurations, so that it can be read during one."""

    fingerprint: str = ""  # an older version leaves the annotation in place when it writes its own entries
    resources: dict[str, list[str]] = {}  # the ungated policies on each
    reasons: dict[str, str] = {}  # by policy
    native: str = ""  # whether the API server makes mutations itself, or why not; empty if that was not asked for
    # For each entry that several policies share and each resource of it: a hex mask over their sorted names.
    shares: dict[str, dict[str, str]] = {}

    def _extent(self, policies: list[str]) -> str:
        extents = (
            (UNUSUAL, "only unusual ones"),
            (PARTIAL, "some"),
            (UNLESS_MUTATED, "yes, unless it needs no change"),
        )
        for count, (_, extent) in enumerate(extents if policies else (), 1):
            milder = tuple(start for start, _ in extents[:count])
            if all(self.reasons.get(policy, "").startswith(milder) for policy in policies):
                return extent
        return "yes" if policies else "no"

    def rows(self, *, with_reasons: bool = True) -> list[dict[str, str]]:
        return [
            {
                "resource": resource,
                "good writes need a replica": self._extent(policies),
                "because of": "; ".join(
                    f"{policy} ({self.reasons.get(policy)})" if with_reasons else policy for policy in policies
                )
                + ("; perhaps others" if len(policies) == POLICIES_SHOWN else ""),
            }
            for resource, policies in sorted(self.resources.items())
        ]


def recorded_needs(annotations: Mapping[str, str]) -> ReplicaNeeds:
    """Read it from a configuration's annotations. It is empty if it is about other entries than those in force."""
    with suppress(msgspec.DecodeError):
        needs = msgspec.json.decode(annotations.get(NEEDS_REPLICA, ""), type=ReplicaNeeds)
        if needs.fingerprint == annotations.get(FINGERPRINT, ""):
            return needs
    return ReplicaNeeds()


class ClusterStatus(msgspec.Struct):
    name: str
    url: str | None
    status: ReplicaStatus


class ClustersStatus(msgspec.Struct):
    """What /statusz holds where one process serves several clusters."""

    clusters: list[ClusterStatus]
