"""The result of one call of a policy, as plain data that can pass between processes."""

from typing import Literal, NamedTuple

import msgspec

from webhookd.admission.violation import Violation

# `overloaded` means that the policy was not run for lack of a thread or a worker, which is not its fault.
Failure = Literal["", "error", "timeout", "overloaded"]


class Excepted(NamedTuple):
    """What a built-in yields in place of a violation, where only it can tell that an exception applies."""

    violation: Violation
    reason: str


class Answer(msgspec.Struct, array_like=True, omit_defaults=True):
    seconds: float = 0.0
    failure: Failure = ""
    reason: str = ""  # what went wrong; safe to log
    private_detail: str = ""  # an exception's text, which may quote the object
    violations: list[Violation] = []  # those that were found before a failure count too
    warnings: list[str] = []
    edited: bytes = b""  # the object as a mutator left it, if it changed
    patch: bytes = b""  # the JSON Patch from the object that the mutator was given to `edited`
    edits_object: bool = False  # a validator changed the object, which was then hidden from the others
    excepted: list[Excepted] = []
    is_lost: bool = False  # the failure is that its worker broke
    started: float = 0.0  # on the monotonic clock, which the worker shares
    read_writer: bool = False  # it asked who writes


def not_run(count: int) -> list[Answer]:
    return [Answer(failure="overloaded") for _ in range(count)]


def out_of_time(culprit: str) -> Answer:
    return Answer(failure="timeout", reason=f"was not run, since {culprit} left it no time")
