"""From one policy's checks to a CEL condition that is true only for writes that the policy would allow unchanged."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from webhookd.admission.review import REQUEST_FIELDS
from webhookd.cel.errors import CompileError
from webhookd.cel.parser import parse
from webhookd.cel.syntax import Node
from webhookd.cel.writing import literal, lookup
from webhookd.kube.resources import ANY, Resource
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import ANY_PATH_READ
from webhookd.policy.gate_checks import Check, GateChecks
from webhookd.registration.exception_gates import surely_covers
from webhookd.registration.proving import Prover
from webhookd.registration.safe_calls import Calls
from webhookd.registration.safe_terms import Clause, Limits, Term, Unprovable, all_of, one_of, same_spelling

# From the widest to the cheapest. An object that is over the limits in use goes to a replica.
LIMITS = (*(Limits(*items) for items in ((100, 50), (50, 50), (25, 40), (12, 32), (12, 10), (6, 6))), Limits(6, 6, 90))
# An entry is split before any of its policies gets narrower limits than these.
ROOMY = 2
# The API server allows an expression 1,000,000. The rest is a margin for our estimates.
COST_BUDGET = 600_000
# The API server accepts 100,000 characters, but needs seconds to compile that many.
LENGTH_BUDGET = 40_000
TOO_MUCH = "its gate would be too long or cost too much; use fewer nested loops and shorter lists"
REINVOKES = "it reinvokes, and the API server never reinvokes what it skipped; turn on gates.mutators or gates.native"
Clauses = tuple[Clause, ...]  # all must be true
IS_UPDATE = Clause('request.operation == "UPDATE"', 4)


class _Claims(NamedTuple):
    """All that a policy's derived gate depends on. Policies that agree on it share one derivation."""

    gate: GateChecks
    forgives: bool  # an update that keeps what a check reads passes that check
    read_by_exceptions: tuple[tuple[str, ...], ...]
    converted: tuple[Resource, ...]  # its resources that a client may write in another version or group
    may_hold_doubles: bool


def why_always_called(policy: Policy) -> str:
    if policy.options.gate is False:
        return "it has `gate: false`"
    if policy.mutates and policy.options.reinvoke:
        return REINVOKES
    return ""


def spared(policy: Policy, limits: Limits) -> Clauses:
    """Return the condition. Raises Unprovable with the reason if the policy has none."""
    if reason := why_always_called(policy):
        raise Unprovable(reason)
    if policy.options.gate:
        # On a line of its own, since it may end with a comment. Its cost is its author's to bound.
        return (Clause(f"!(\n{policy.options.gate}\n)", 0),)
    # A violation that an exception covered in the old object is not forgiven once the exception stops matching.
    exemptions = () if policy.mutates else policy.match.exemptions
    read = {path for exemption in exemptions if not exemption.tenant for path in exemption.paths_read()}
    claims = _Claims(
        checks_of(policy),
        policy.mutates or policy.options.allow_existing,
        tuple(sorted(read.union(ANY_PATH_READ if policy.options.tenant_exceptions else ()))),
        _converted(policy),
        any(resource.may_hold_doubles for resource, _ in policy.match.rules),
    )
    return _spared(claims, limits)


def excepted(policy: Policy, limits: Limits) -> Clauses | None:
    """Return a condition under which an exception surely covers the whole write, if a gate can tell that of any."""
    covers = filter(None, (surely_covers(one, mutates=policy.mutates) for one in policy.match.exemptions))
    if why_always_called(policy) or not (either := " || ".join(sorted({f"({text})" for text in covers}))):
        return None
    with suppress(Unprovable):
        return _spared(_Claims(GateChecks((Check(either),)), False, (), _converted(policy), False), limits)
    return None


def _converted(policy: Policy) -> tuple[Resource, ...]:
    return tuple(sorted({resource for resource, _ in policy.match.rules if resource.may_be_converted}, key=repr))


@lru_cache(4096)
def _spared(claims: _Claims, limits: Limits) -> Clauses:
    gate, clauses = claims.gate, []
    prover = _prover(gate, _inputs(claims.converted), Calls(limits, gate.trusts_types, claims.may_hold_doubles))
    for check in gate.checks:
        tree = _parse(check.passes)
        alternatives = [prover.surely(tree, True)]
        if check.reads is not None and claims.forgives:
            # A violation that the old object had is forgiven, but an error never is.
            calm, wanted = (_parse(check.is_calm), True) if check.is_calm else (tree, False)
            no_error = [] if gate.trusts_types else prover.surely(calm, wanted)
            reads = dict.fromkeys([*check.reads, *claims.read_by_exceptions])
            is_kept = unchanged(reads, may_hold_doubles=claims.may_hold_doubles)
            alternatives.insert(0, [IS_UPDATE, is_kept, *no_error])
        clauses += one_of(alternatives)
    return tuple(dict.fromkeys(clauses))


def _inputs(converted: Iterable[Resource]) -> dict[str, Term]:
    inputs = {name: Term(name, 1, type="root") for name in ("object", "oldObject")}
    # `request` has a declared type, under which a guard might not compile.
    return inputs | {"request": Term("dyn(request)", 2, type="root", fields=_request_fields(converted))}


def native_prover(variables: Iterable[tuple[str, str]] = ()) -> Prover:
    """For CEL in a MutatingAdmissionPolicy, which may also read `item`, and the Namespace as `itsNamespace`."""
    inputs = _inputs(()) | {"item": Term("item", 1), "itsNamespace": Term("dyn(namespaceObject)", 2, type="root")}
    calls = Calls(LIMITS[ROOMY], trusts_types=False, may_hold_doubles=False)
    return _prover(GateChecks((), variables=tuple(variables)), inputs, calls)


def _request_fields(converted: Iterable[Resource]) -> dict[str, tuple[Clause, ...]]:
    """A gate's `request.resource` is the one that the client used, and a review's is the one that we registered."""
    guards = []
    for resource in converted:
        parts = {"resource": resource.plural, "group": resource.group, "version": resource.version}
        first, *others = (f"request.resource.{key} == {literal(value)}" for key, value in parts.items() if value != ANY)
        guards.append(Clause(f"(!({first}) || {' && '.join(others)})" if others else first, 20))
    return {field: tuple(guards) if field == "resource" else () for field in REQUEST_FIELDS}


def spared_on_template(policy: Policy, limits: Limits) -> Clauses:
    """Like `spared`, for the Pods that are made from a template, which is bound to the name `pod`."""
    gate = checks_of(policy)
    if gate.on_templates is None or policy.options.gate is not None:
        raise Unprovable("its gate does not hold for what a controller adds to a template")
    return _spared_on_template(gate, limits)


@lru_cache(4096)
def _spared_on_template(gate: GateChecks, limits: Limits) -> Clauses:
    # The Pod is new, whatever is done to its workload.
    creation = Term('dyn({"operation": "CREATE"})', 35, type="root")
    inputs = {
        "object": Term("pod", 1, type="root"),
        "oldObject": Term("dyn(null)", 1, type="root"),
        "request": creation,
        "workloadRequest": Term("dyn(request)", 2, type="root"),
    }
    prover = _prover(gate, inputs, Calls(limits, gate.trusts_types, may_hold_doubles=False))
    texts = filter(None, [*(check.passes for check in gate.checks if not gate.is_from_python), gate.on_templates])
    return tuple(dict.fromkeys(clause for text in texts for clause in prover.surely(_parse(text), True)))


def widest(policy: Policy) -> tuple[Clause, Limits]:
    """Return `spared` for a policy that has an entry to itself. Beside others it may get narrower limits."""
    for limits in LIMITS:
        if (clause := all_of(spared(policy, limits))).cost <= COST_BUDGET and len(clause.text) <= LENGTH_BUDGET:
            return clause, limits
    raise Unprovable(TOO_MUCH)


def is_derived_from_python(policy: Policy) -> bool:
    return policy.options.gate is None and not isinstance(gate := policy.body.gate, str) and gate.is_from_python


def checks_of(policy: Policy) -> GateChecks:
    if isinstance(policy.body.gate, str):
        raise Unprovable(policy.body.gate)
    if not policy.body.gate.checks and policy.body.gate.stops:
        raise Unprovable(str(policy.body.gate.stops[0]))
    return policy.body.gate


def unchanged(paths: Iterable[tuple[str, ...]], *, may_hold_doubles: bool = False) -> Clause:
    """Comparing two short lists costs the API server next to nothing, however large their items are."""
    steps = [lookup("", path) for path in paths]
    if not steps:
        return Clause("true", 0)

    def listed(root: str, ending: str = "") -> str:
        return f"[{', '.join(f'dyn({root}{step}){ending}' for step in steps)}]"

    clauses = [Clause(f"{listed('object')} == {listed('oldObject')}", 25 + 20 * len(steps))]
    if may_hold_doubles:
        spelling = same_spelling(*(listed(root, ".orValue(null)") for root in ("object", "oldObject")))
        clauses.append(spelling._replace(cost=spelling.cost + 20 * len(steps)))
    return all_of(clauses)


def _prover(gate: GateChecks, inputs: dict[str, Term], calls: Calls) -> Prover:
    return Prover(inputs, {name: _parse(text) for name, text in gate.variables}, calls)


def _parse(text: str) -> Node:
    try:
        return parse(text)
    except CompileError as error:
        raise Unprovable(f"its gate would not compile: {error}") from None
