"""The judgement of one object: its verdict, findings, notes and edits."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from webhookd.admission.patch import Patch


class PolicyViolation(NamedTuple):
    policy: str
    message: str
    field: str | None

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.policy, self.field, self.message]))


class Finding(NamedTuple):
    """Anything that a policy found, whether or not it refuses the object."""

    policy: str
    message: str
    field: str | None
    mode: str
    result: str  # as in the metrics: denied, warned, audited, excepted, error or timeout; or missed
    is_about_template: bool = False


class Edit(NamedTuple):
    subject: str
    before: Any
    after: Any


@dataclass
class Judgement:
    kind: str
    namespace: str
    name: str
    allowed: bool | None = True  # None if that depends on something that is not known offline
    matched: bool = False
    broken: set[str] = field(default_factory=set)  # the policies that refuse it by failing
    violations: list[PolicyViolation] = field(default_factory=list)
    tolerated: list[PolicyViolation] = field(default_factory=list)  # found by policies that only warn or audit
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # as the client would see them
    notes: list[str] = field(default_factory=list)  # what could not be known, and faults of the policies
    gate_faults: list[tuple[str, str]] = field(default_factory=list)  # each a policy, and what is wrong with its gate
    undecided: set[str] = field(default_factory=set)  # the policies that may or may not apply
    needs_replica: list[str] | None = None  # for which policies, if an outage was asked about
    workload: str = ""  # the workload that a stored object belongs to
    patch: Patch = field(default_factory=list)
    received: Any = None  # as the first mutator gets it
    object: Any = None
    edits: list[Edit] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"

    @property
    def category(self) -> str:
        if self.allowed is None or self.broken:
            return "undecided"
        return "denied" if not self.allowed else "passed" if self.matched else "unmatched"
