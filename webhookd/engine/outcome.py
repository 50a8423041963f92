"""What each policy said, and the verdict that follows from it."""

import json
from collections.abc import Sequence

import msgspec

from webhookd.admission.patch import Patch, diff
from webhookd.admission.response import encode_response
from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.logs import printable
from webhookd.policy.entries import Binding

RESULTS = ("allowed", "denied", "warned", "audited", "patched", "excepted", "error", "timeout")
_AUDITED_RESULTS = ("denied", "warned", "audited", "excepted", "error", "timeout")
_VIOLATION_RESULTS = {"enforce": "denied", "warn": "warned", "audit": "audited"}
# An audit event holds every annotation of a request, so ours stay small.
_MAX_RECORD_LENGTH = 1024


class Outcome(msgspec.Struct, eq=False):
    """One policy's answer to one review."""

    binding: Binding
    result: str = "allowed"
    reason: str = ""  # why it was excepted or broke; safe to log
    private_detail: str = ""  # an exception's text, which may quote the object
    seconds: float = 0.0
    violations: Sequence[Violation] = ()
    warnings: list[str] = []
    edited: Review | None = None
    patch: Patch | None = None  # from the object that it was given to `edited`

    @property
    def name(self) -> str:
        return self.binding.policy.name

    @property
    def broke(self) -> bool:
        return self.result in ("error", "timeout")

    @property
    def refuses(self) -> bool:
        return self.result == "denied" or (self.broke and self.binding.shared.failure_policy == "Fail")

    @property
    def findings(self) -> Sequence[Violation]:
        """Its violations, or what went wrong with it."""
        if self.broke:
            return [Violation(": ".join(filter(None, [f"the policy {self.reason}", self.private_detail])))]
        return self.violations

    def set_violations(self, violations: Sequence[Violation]) -> None:
        self.violations = violations
        self.result = _VIOLATION_RESULTS[self.binding.mode] if violations else "allowed"

    def record(self, review: Review) -> str:
        """What may be kept about it in a log. A message about a Secret could quote its data."""
        if self.reason or review.attributes.resource.resource == "secrets":
            return self.reason or f"{len(self.violations)} violation(s)"
        return printable("; ".join(map(str, self.violations))[:_MAX_RECORD_LENGTH])


class Verdict(msgspec.Struct, eq=False):
    review: Review
    outcomes: list[Outcome]
    notices: Sequence[str] = ()

    @property
    def allowed(self) -> bool:
        return not any(outcome.refuses for outcome in self.outcomes)

    @property
    def refusals(self) -> list[tuple[str, Violation]]:
        return [(outcome.name, each) for outcome in self.outcomes if outcome.refuses for each in outcome.findings]

    @property
    def final(self) -> Review:
        return next((outcome.edited for outcome in reversed(self.outcomes) if outcome.edited), self.review)

    @property
    def patch(self) -> Patch:
        patches = [outcome.patch for outcome in self.outcomes if outcome.patch]
        if len(patches) > 1:
            return diff(msgspec.Raw(self.review.encoded), self.final.object)
        return patches[0] if patches else []

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.notices)
        for outcome in self.outcomes:
            warnings += (f"{outcome.name}: {warning}" for warning in outcome.warnings)
            if not outcome.refuses and outcome.binding.mode != "audit":
                warnings += (f"{outcome.name}: {finding}" for finding in outcome.findings)
        return warnings

    @property
    def is_plain_allow(self) -> bool:
        """True if every policy allowed the request without a change or a warning."""
        return not [outcome for outcome in self.outcomes if outcome.result != "allowed" or outcome.warnings]

    def encode(self) -> bytes:
        if self.is_plain_allow:
            return encode_response(self.review, warnings=list(self.notices))
        refusal = self._refusal()
        return encode_response(
            self.review,
            refusal=refusal,
            patch=None if refusal else self.patch,
            warnings=self.warnings,
            audit_annotations=self._audit_annotations(),
        )

    def _refusal(self) -> tuple[int, str] | None:
        lines = [printable(f"{name}: {violation}") for name, violation in self.refusals]
        if not lines:
            return None
        code = 403 if any(outcome.result == "denied" for outcome in self.outcomes) else 500
        return code, lines[0] if len(lines) == 1 else "\n- ".join([f"{len(lines)} violations", *lines])

    def _audit_annotations(self) -> dict[str, str]:
        by_result: dict[str, dict[str, str]] = {}
        for outcome in self.outcomes:
            if outcome.result in _AUDITED_RESULTS:
                by_result.setdefault(outcome.result, {})[outcome.name] = outcome.record(self.review)
        return {result: json.dumps(records) for result, records in by_result.items()}
