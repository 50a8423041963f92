"""What the leader remembers, within a term, about its writes that failed."""

from collections.abc import Collection, Sequence

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.references import Ref
from webhookd.leader.steps import MAX_ERROR_LENGTH, Step
from webhookd.logs import Problems


class WriteFailures:
    def __init__(self, problems: Problems, injected: Collection[Ref]) -> None:
        """`injected` are other people's objects, into which only the caBundle is written."""
        self.unwritable: set[Ref] = set()
        self.rejection: str | None = None  # why the API server refuses the new entries
        self.refusals: dict[Ref, str] = {}  # why it refuses even the Secret, a caBundle or the canary entry
        self._problems = problems
        self._injected = injected

    @property
    def refusal(self) -> str | None:
        """The API server's error, while it refuses a write to one of our configurations or to the Secret."""
        return next(iter(self.refusals.values()), self.rejection)

    def note_failure(self, step: Step, error: ApiError) -> bool:
        """Return True if the failure changes what is due."""
        if step.enforces and error.refuses_content:
            known, self.rejection = self.rejection, f"the API server refuses the entries: {error}"[:MAX_ERROR_LENGTH]
            return known is None
        self.unwritable.add(step.ref)
        if error.status != 409:
            self._problems.report(f"writing {step.ref}", f"cannot write {step.ref}: {error}"[:MAX_ERROR_LENGTH])
        is_refusal = step.keeps_trust and error.refuses_content and step.ref not in self._injected
        if not is_refusal or step.ref in self.refusals:
            return False
        self.refusals[step.ref] = f"the API server refuses a write to {step.ref}: {error}"[:MAX_ERROR_LENGTH]
        return True

    def note_success(self, step: Step) -> None:
        if step.enforces:
            self.rejection = None
        if not step.only_reports:
            self._forget(step.ref)

    def keep_only(self, due: Sequence[Step]) -> bool:
        """Forget the failures of writes that are no longer due. Return True if that changes what is due."""
        for target in self.unwritable - {step.ref for step in due}:
            self._forget(target)
        ended = self.refusals.keys() - {step.ref for step in due if step.keeps_trust}
        for target in ended:
            del self.refusals[target]
        return bool(ended)

    def _forget(self, target: Ref) -> None:
        self.unwritable.discard(target)
        self._problems.clear(f"writing {target}")
