"""Calling one policy's function, and turning its result or its exception into an Answer."""

import inspect
import os
from collections.abc import Iterator
from decimal import Decimal
from time import monotonic
from types import AsyncGeneratorType
from typing import Any

import msgspec

from webhookd.admission.patch import diff
from webhookd.admission.request import AdmissionRequest
from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.engine.answer import Answer, Excepted, Failure
from webhookd.errors import describe_exception, exception_text
from webhookd.policy.definition import Policy

# A generator that never ends would otherwise fill the memory before its deadline.
MAX_VIOLATIONS = 10_000
# The API server passes on only 4,096 characters of warnings for a request.
MAX_WARNINGS = 100
MAX_MESSAGE_LENGTH = 2048
# The server reads the object again, within Python's recursion limit.
_MAX_DEPTH = 800
_SEVERAL: tuple[type[Any], ...] = (list, tuple, Iterator)
# Python's own errors for common mistakes, and the fix for each.
_SLIPS = {
    "'mappingproxy' object": "labels and annotations are read-only; edit request.object in a mutator",
    "of 'AdmissionRequest' object has no setter": "edit request.object in place",
    "'dict' object has no attribute": "use [], or a view such as webhookd.kinds.Pod(request.object)",
}
_encode = msgspec.json.Encoder().encode


class InvalidPolicyResult(Exception):
    """The function returned something that is neither a yes nor a no. The message is safe to log."""


class Unanswered(Exception):
    """A built-in or a match condition could give no answer. The fields are as in Answer."""

    def __init__(self, failure: Failure, reason: str, private_detail: str = "") -> None:
        self.failure = failure
        self.reason = reason
        self.private_detail = private_detail

    def answer(self) -> Answer:
        record_error(answer := Answer(), self)
        return answer


def call_plain(policy: Policy, review: Review, answer: Answer) -> None:
    """Fill in `answer` as the call goes, so that what it found is there even if it never returns."""
    started, pid, request = monotonic(), os.getpid(), AdmissionRequest(review, answer.warnings)
    try:
        _interpret(policy.body.function(request), policy, review, answer)
    except BaseException as error:  # sys.exit() too
        end_if_forked(pid, error)
        record_error(answer, error)
    end_if_forked(pid)
    answer.read_writer = request._has_read_user
    finish(answer, started)


async def call_async(policy: Policy, review: Review, answer: Answer) -> None:
    """Like `call_plain`. A cancellation is recorded as an error too; a caller that cancels discards the answer."""
    started, pid, request = monotonic(), os.getpid(), AdmissionRequest(review, answer.warnings)
    try:
        running = policy.body.function(request)
        if type(running) is AsyncGeneratorType:
            async for item in running:
                if type(item) is Excepted:
                    answer.excepted.append(item)
                else:
                    _add_violation(answer, item)
            if policy.mutates:  # only a built-in may both edit and refuse
                _keep_edit(policy, review, answer)
        else:
            _interpret(await running, policy, review, answer)
    except BaseException as error:
        end_if_forked(pid, error)
        record_error(answer, error)
    end_if_forked(pid)
    answer.read_writer = request._has_read_user
    finish(answer, started)


def end_if_forked(pid: int, error: BaseException | None = None) -> None:
    """A child that a user's code has forked must not come back into ours, or it would answer for its parent."""
    if os.getpid() != pid:
        code = error.code if isinstance(error, SystemExit) else error and not isinstance(error, StopIteration)
        os._exit(code if isinstance(code, int) else int(code is not None))


def finish(answer: Answer, started: float) -> None:
    if answer.warnings:
        answer.warnings = [_bounded(warning) for warning in answer.warnings[:MAX_WARNINGS]]
    answer.started, answer.seconds = started, monotonic() - started


def record_error(answer: Answer, error: BaseException) -> None:
    answer.failure = "error"
    if isinstance(error, Unanswered):
        answer.failure, answer.reason = error.failure, _bounded(error.reason)
        answer.private_detail = _bounded(error.private_detail)
    elif isinstance(error, InvalidPolicyResult):
        answer.reason = _bounded(str(error))
    else:
        text = exception_text(error)
        fix = next((f"; {fix}" for sign, fix in _SLIPS.items() if sign in text), "")
        answer.reason, answer.private_detail = _bounded(f"raised {describe_exception(error)}"), _bounded(text + fix)


def encode_as_json(obj: Any) -> bytes:
    try:
        return _encode(obj)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidPolicyResult(f"left an object that is not JSON ({type(error).__name__})") from None


def refuse_lookalikes(value: Any, depth: int = 0) -> None:
    """The encoder would silently write bytes as base64, and NaN as null or as text."""
    if depth > _MAX_DEPTH:
        raise InvalidPolicyResult(f"left an object that is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is not str:
                refuse_lookalikes(item, depth + 1)
    elif isinstance(value, bytes | bytearray | memoryview):
        raise InvalidPolicyResult("left bytes in the object, which JSON cannot hold; decode them")
    elif isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        raise InvalidPolicyResult(f"left {value} in the object, which JSON cannot hold")


def _interpret(result: Any, policy: Policy, review: Review, answer: Answer) -> None:
    if policy.mutates:
        if result is not None:
            raise InvalidPolicyResult(
                f"returned {_type_of(result)}; a mutator edits request.object and returns nothing"
            )
        _keep_edit(policy, review, answer)
    elif result is not None and result != []:
        for item in _items(result):
            _add_violation(answer, item)


def _items(result: Any) -> Iterator[Any]:
    if isinstance(result, _SEVERAL):
        # A function that yields in one place may return a violation in another.
        if (returned := (yield from result)) is not None:
            yield from _items(returned)
    else:
        yield result


def _add_violation(answer: Answer, item: Any) -> None:
    if isinstance(item, Violation):
        message, field, control = item.message, item.field, item.control
    elif isinstance(item, str) and item:
        message, field, control = item, None, None
    else:
        raise InvalidPolicyResult(
            f"gave {_type_of(item)}; a validator gives messages or Violations, or nothing to allow"
        )
    if len(answer.violations) >= MAX_VIOLATIONS:
        raise InvalidPolicyResult(f"gave more than {MAX_VIOLATIONS:,} violations")
    answer.violations.append(
        Violation(_bounded(message), field and _bounded(field), control=control and _bounded(control))
    )


def _bounded(text: str) -> str:
    """Return a plain string of limited length that UTF-8 can hold."""
    if type(text) is str and len(text) <= MAX_MESSAGE_LENGTH and text.isascii():
        return text
    text = text[: MAX_MESSAGE_LENGTH + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= MAX_MESSAGE_LENGTH else f"{text[: MAX_MESSAGE_LENGTH - 3]}..."


def _type_of(value: object) -> str:
    if inspect.iscoroutine(value):
        value.close()
    return repr(value) if value is None or isinstance(value, bool) or value == "" else f"a {type(value).__name__}"


def _keep_edit(policy: Policy, review: Review, answer: Answer) -> None:
    before, encoded = msgspec.Raw(review.encoded), encode_as_json(review.object)
    if msgspec.Raw(encoded) == before or not (changes := diff(before, review.object)):
        return
    refuse_lookalikes(changes)
    if policy.options.mode == "enforce":
        answer.edited, answer.patch = encoded, _encode(changes)
    else:
        for change in changes[:MAX_VIOLATIONS]:
            _add_violation(answer, f"would {change['op']} {change['path']}")
