"""From a policy's function to a CEL condition under which it neither refuses, warns, edits nor raises."""

import ast
from dataclasses import replace
from functools import partial
from itertools import takewhile

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.review import Review, User
from webhookd.cel.writing import lookup
from webhookd.errors import describe_exception
from webhookd.policy.definition import Policy
from webhookd.policy.gate_checks import Check, GateChecks, Stop
from webhookd.python_gates.changing import Changes
from webhookd.python_gates.facts import FALSE, Atom, Fact, all_of, any_of, as_cel
from webhookd.python_gates.interpreter import Interpreter
from webhookd.python_gates.paths import Place, TooLong
from webhookd.python_gates.sight import Path, Run, Sight
from webhookd.python_gates.source import is_patched

_REMEDY = "writes that get there need a replica, so return earlier where you can, or write `gate=`"
_SHOWN_LENGTH = 60
_MAX_LENGTH = 30_000


def with_derived_gate(policy: Policy, changes: dict[int, Changes]) -> Policy:
    """Whatever goes wrong, the policy loads, and is then always called. Share `changes` within one load."""
    try:
        gate: GateChecks | str = _derive(policy, changes)
    except (TooLong, RecursionError):
        gate = "it has too many paths for a gate; split it into several policies, or write `gate=`"
    except Exception as error:
        gate = f"deriving its gate raised {describe_exception(error)}; write `gate=`, and report this bug"
    return replace(policy, body=replace(policy.body, gate=gate))


def _derive(policy: Policy, changes: dict[int, Changes]) -> GateChecks | str:
    if any(map(is_patched, (AdmissionRequest, Review, User))):
        return "the class of the request has been patched; write `gate=`"
    read = partial(_quiet_paths, policy, changes)
    passes, stops = read(Sight(policy.match.rules))
    if passes == FALSE:
        return GateChecks((), stops=stops) if stops else "it acts on every write, or on too many for a gate to tell"
    check = Check(as_cel(passes))
    if len(check.passes) > _MAX_LENGTH:
        raise TooLong
    if policy.options.allow_existing:
        calm, _ = read(sight := Sight(policy.match.rules, forgives=True), optional=True)
        kept = _kept_paths(sight)
        if calm != FALSE and () not in kept:
            check = Check(check.passes, kept, as_cel(all_of([calm, *_same_shape(sight, kept)])))
    on_templates, _ = (
        read(Sight(policy.match.rules, is_template=True), optional=True) if policy.sees_new_pods else (FALSE, ())
    )
    template = None if on_templates == FALSE else as_cel(on_templates)
    return GateChecks((check,), template, trusts_types=False, stops=stops, is_from_python=True)


def _quiet_paths(
    policy: Policy, changes: dict[int, Changes], sight: Sight, *, optional: bool = False
) -> tuple[Fact, tuple[Stop, ...]]:
    interpreter = Interpreter(run := Run(sight), changes, mutates=policy.mutates)
    try:
        outcomes = run.explore(partial(interpreter.judge, policy.body.function, is_async=policy.body.is_async))
    except TooLong:
        if optional:
            return FALSE, ()
        raise
    quiet = any_of(outcome.fact for outcome in outcomes if outcome.ending.how == "done")
    stops = tuple(dict.fromkeys(_stop_at(place, why, policy.origin) for place, why in run.unseen))
    return FALSE if optional and len(as_cel(quiet)) > _MAX_LENGTH else quiet, stops


def _stop_at(place: Place | None, why: str, origin: str) -> Stop:
    since = f": {why}" if why else ""
    if place is None:
        file, _, line = origin.rpartition(":")
        return Stop(
            f"a gate cannot follow this function{since}",
            "write `gate=`",
            *((file, int(line)) if line.isdigit() else ()),
        )
    code = ast.unparse(place.node).partition("\n")[0]
    shown = code if len(code) <= _SHOWN_LENGTH else f"{code[:_SHOWN_LENGTH]}..."
    return Stop(
        f"`{shown}`{since or ' cannot be part of a gate'}", _REMEDY, place.file, getattr(place.node, "lineno", 0)
    )


def _known_start(path: Path) -> Path:
    return tuple(takewhile(lambda step: step != "*" and not step.isdecimal(), path))


def _kept_paths(sight: Sight) -> tuple[Path, ...]:
    paths = set(map(_known_start, sight.whole))
    return tuple(sorted(path for path in paths if not any(path[:end] in paths for end in range(len(path)))))


def _same_shape(sight: Sight, kept: tuple[Path, ...]) -> list[Fact]:
    """The old object must lead the policy along the same path, also where it only asks for a key."""

    def is_open(path: Path) -> bool:
        return bool(path) and not any(path[:end] in kept for end in range(len(path) + 1))

    facts: list[Fact] = [
        Atom(f"type({lookup('oldObject', path)}.orValue({{}})) == map")
        for path in sorted(filter(is_open, sight.holders))
    ]
    return facts + [
        Atom(f"{lookup('object', path)}.hasValue() == {lookup('oldObject', path)}.hasValue()")
        for path in sorted(filter(is_open, sight.asked_for))
    ]
