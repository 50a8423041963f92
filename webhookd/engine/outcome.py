"""What each policy said, and the verdict that follows from it."""

import json
from collections.abc import Sequence

import msgspec

from webhookd.admission.patch import Patch, diff
from webhookd.admission.response import encode_response
from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.engine.answer import Answer
from webhookd.logs import printable
from webhookd.registration.entries import Binding
from webhookd.timestamps import format_time

RESULTS = ("allowed", "denied", "warned", "audited", "patched", "excepted", "error", "timeout")
# The client's terminal and the audit log both get the whole message.
MAX_REFUSAL_LENGTH = 64 * 1024
_AUDITED_RESULTS = ("denied", "warned", "audited", "excepted", "error", "timeout")
_VIOLATION_RESULTS = {"enforce": "denied", "warn": "warned", "audit": "audited"}
# An audit event holds every annotation of a request, so ours stay small.
_MAX_RECORD_LENGTH = 1024


class Outcome(msgspec.Struct, eq=False):
    """One policy's answer to one review, in the mode of the entry that asked."""

    binding: Binding
    answer: Answer
    excepted_for: str | None = None  # the reason of the exception that covers the review
    dropped: Sequence[Violation] = ()  # the violations that narrow exceptions cover
    lapsed_at: float = 0  # when an exception that would have covered it expired

    @property
    def name(self) -> str:
        return self.binding.policy.name

    @property
    def result(self) -> str:
        answer = self.answer
        if answer.violations:
            return _VIOLATION_RESULTS[self.binding.mode]
        return answer.failure or ("patched" if answer.edited else "excepted" if self.excepted_for else "allowed")

    @property
    def refuses(self) -> bool:
        return self.result == "denied" or (bool(self.answer.failure) and self.binding.shared.failure_policy == "Fail")

    @property
    def own_warnings(self) -> Sequence[str]:
        """What a policy learnt from a registry is about pinning, which a preview, `warn` and `audit` do not do."""
        is_unpinned = self.binding.on_workloads or self.binding.mode != "enforce"
        return () if is_unpinned and self.binding.policy.needs.registries else self.answer.warnings

    @property
    def findings(self) -> Sequence[Violation]:
        """Its violations, and then what went wrong with it."""
        answer, advice = self.answer, self.binding.policy.options.message
        if self.lapsed_at:
            advice = "; ".join(filter(None, [f"its exception expired at {format_time(self.lapsed_at)}", advice]))
        found = answer.violations
        if answer.failure:
            found = [*found, Violation(": ".join(filter(None, [f"the policy {answer.reason}", answer.private_detail])))]
        return [Violation(f"{finding.message}; {advice}", finding.field) for finding in found] if advice else found

    def record(self, review: Review) -> str:
        """Return what may be kept about it in a log. A message about a Secret could quote its data."""
        violations = self.answer.violations
        if violations and review.attributes.resource.resource == "secrets":
            found = f"{len(violations)} violation(s)"
        else:
            found = printable("; ".join(map(str, violations))[:_MAX_RECORD_LENGTH])
        return "; ".join(filter(None, [found, self.answer.reason, self.excepted_for]))


class Verdict(msgspec.Struct, eq=False):
    review: Review
    outcomes: list[Outcome]
    notices: Sequence[str] = ()
    seal: Patch = []  # see engine/backstop.py

    @property
    def allowed(self) -> bool:
        return not any(outcome.refuses for outcome in self.outcomes)

    @property
    def is_plain_allow(self) -> bool:
        """True if every policy allowed the request without a change or a warning."""
        for outcome in self.outcomes:
            answer = outcome.answer
            said = answer.violations or answer.failure or answer.warnings or outcome.excepted_for
            if said or answer.edited or answer.edits_object:
                return False
        return True

    @property
    def final(self) -> Review:
        edits = (outcome.answer.edited for outcome in reversed(self.outcomes))
        return next(map(self.review.with_object, filter(None, edits)), self.review)

    @property
    def patch(self) -> Patch:
        patches = [outcome.answer.patch for outcome in self.outcomes if outcome.answer.patch]
        if len(patches) > 1:
            return diff(msgspec.Raw(self.review.encoded), self.final.object)
        return msgspec.json.decode(patches[0], type=Patch) if patches else []

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.notices)
        for outcome in self.outcomes:
            warnings += (f"{outcome.name}: {warning}" for warning in outcome.own_warnings)
            if not outcome.refuses and outcome.binding.mode != "audit":
                warnings += (f"{outcome.name}: {finding}" for finding in outcome.findings)
        return warnings

    def encode(self) -> bytes:
        if self.is_plain_allow and not self.seal:
            return encode_response(self.review, warnings=list(self.notices))
        refusal = self._refusal()
        return encode_response(
            self.review,
            refusal=refusal,
            patch=None if refusal else [*self.patch, *self.seal],
            warnings=_within_limit(self.warnings),
            audit_annotations=self._audit_annotations(),
        )

    def _refusal(self) -> tuple[int, str] | None:
        refusing = [outcome for outcome in self.outcomes if outcome.refuses]
        lines = [f"{outcome.name}: {finding}" for outcome in refusing for finding in outcome.findings]
        if not lines:
            return None
        code = 403 if any(outcome.result == "denied" for outcome in refusing) else 500
        shown = [printable(line) for line in _within_limit(lines)]
        return code, shown[0] if len(lines) == 1 else "\n- ".join([f"{len(lines)} violations", *shown])

    def _audit_annotations(self) -> dict[str, str]:
        by_result: dict[str, dict[str, str]] = {}
        for outcome in self.outcomes:
            if outcome.result in _AUDITED_RESULTS:
                by_result.setdefault(outcome.result, {})[outcome.name] = outcome.record(self.review)
        return {result: json.dumps(records) for result, records in by_result.items()}


def _within_limit(lines: list[str]) -> list[str]:
    length = 0
    for count, line in enumerate(lines):
        length += len(line)
        if length > MAX_REFUSAL_LENGTH:
            return [*lines[:count], f"and {len(lines) - count} more"]
    return lines
