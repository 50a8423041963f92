"""Calling one policy's function and making sense of what comes back."""

import asyncio
import inspect
from collections.abc import Iterator
from time import monotonic
from types import AsyncGeneratorType
from typing import Any

import msgspec

from webhookd.admission.patch import diff
from webhookd.admission.request import AdmissionRequest
from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.engine.outcome import Outcome
from webhookd.engine.threads import Interrupted
from webhookd.errors import describe_exception, exception_text
from webhookd.policy.entries import Binding

# A generator that never ends would otherwise fill the memory before its deadline.
MAX_VIOLATIONS = 10_000
_SEVERAL: tuple[type[Any], ...] = (list, tuple, Iterator)
_SLIPS = {
    "'mappingproxy' object": "labels and annotations are read-only; edit request.object in a mutator",
    "of 'AdmissionRequest' object has no setter": "edit request.object in place",
    "'dict' object has no attribute": "use [], or a view such as webhookd.kinds.Pod(request.object)",
}
_encode = msgspec.json.Encoder().encode


class InvalidPolicyResult(Exception):
    """The function returned something that is neither a yes nor a no."""


def call_plain(binding: Binding, review: Review) -> Outcome:
    outcome, started = Outcome(binding), monotonic()
    given = review.with_object(review.encoded) if binding.policy.mutates else review
    try:
        _interpret(binding.policy.function(AdmissionRequest(given, outcome.warnings)), outcome, review, given)
    except Interrupted:
        raise
    except BaseException as error:  # sys.exit() too
        _record_error(outcome, error)
    outcome.seconds = monotonic() - started
    return outcome


async def call_async(binding: Binding, review: Review) -> Outcome:
    outcome, started = Outcome(binding), monotonic()
    given = review.with_object(review.encoded) if binding.policy.mutates else review
    try:
        running = binding.policy.function(AdmissionRequest(given, outcome.warnings))
        if type(running) is AsyncGeneratorType:
            result = []
            async for item in running:
                result.append(item)
                if len(result) > MAX_VIOLATIONS:
                    break
        else:
            result = await running
        _interpret(result, outcome, review, given)
    except BaseException as error:
        if is_cancellation(error):
            raise
        _record_error(outcome, error)
    outcome.seconds = monotonic() - started
    return outcome


def is_cancellation(error: BaseException) -> bool:
    """Whether this task is being cancelled. A CancelledError from another that it awaited is a failure like any."""
    return isinstance(error, asyncio.CancelledError) and bool((task := asyncio.current_task()) and task.cancelling())


def _record_error(outcome: Outcome, error: BaseException) -> None:
    outcome.result = "error"
    if isinstance(error, InvalidPolicyResult):
        outcome.reason = str(error)
    else:
        outcome.reason, outcome.private_detail = f"raised {describe_exception(error)}", exception_text(error)
        outcome.private_detail += next(
            (f"; {fix}" for sign, fix in _SLIPS.items() if sign in outcome.private_detail), ""
        )


def _interpret(result: Any, outcome: Outcome, before: Review, given: Review) -> None:
    if outcome.binding.policy.mutates:
        if result is not None:
            raise InvalidPolicyResult(
                f"returned {_type_of(result)}; a mutator edits request.object and returns nothing"
            )
        _keep_edit(outcome, before, given)
    elif result is not None and result != [] and (violations := _violations(result)):
        outcome.set_violations(violations)


def _violations(result: Any) -> list[Violation]:
    violations = []
    for item in _items(result):
        if not (isinstance(item, Violation) or (isinstance(item, str) and item)):
            raise InvalidPolicyResult(
                f"gave {_type_of(item)}; a validator gives messages or Violations, or nothing to allow"
            )
        violations.append(Violation(item) if isinstance(item, str) else item)
        if len(violations) > MAX_VIOLATIONS:
            raise InvalidPolicyResult(f"gave more than {MAX_VIOLATIONS:,} violations")
    return violations


def _items(result: Any) -> Iterator[Any]:
    if isinstance(result, _SEVERAL):
        # A function that yields in one place may return a violation in another.
        if (returned := (yield from result)) is not None:
            yield from _items(returned)
    else:
        yield result


def _type_of(value: object) -> str:
    if inspect.iscoroutine(value):
        value.close()
    return repr(value) if value is None or isinstance(value, bool) or value == "" else f"a {type(value).__name__}"


def _keep_edit(outcome: Outcome, before: Review, given: Review) -> None:
    try:
        encoded = _encode(given.object)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidPolicyResult(f"left an object that is not JSON ({type(error).__name__})") from None
    if msgspec.Raw(encoded) == msgspec.Raw(before.encoded) or not (
        changes := diff(msgspec.Raw(before.encoded), given.object)
    ):
        return
    if outcome.binding.mode == "enforce":
        outcome.result, outcome.edited, outcome.patch = "patched", given.with_object(encoded, given.object), changes
    else:
        outcome.set_violations([Violation(f"would {change['op']} {change['path']}") for change in changes])
