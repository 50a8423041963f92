"""From a policy's checks to a condition under which the policy surely has nothing to say."""

from collections.abc import Iterable

from webhookd.cel.errors import CompileError
from webhookd.cel.parser import parse
from webhookd.cel.proving import Prover
from webhookd.cel.safe_terms import Clause, Limits, Term, Unprovable, all_of, any_of, literal
from webhookd.cel.syntax import Node
from webhookd.policy.definition import Policy
from webhookd.policy.gate_checks import GateChecks

# From the widest to the cheapest. An object that is over the limits in use goes to a replica.
LIMITS = (Limits(100, 50), Limits(50, 25), Limits(25, 20), Limits(12, 10), Limits(6, 6))
# The API server allows an expression 1,000,000. The rest is a margin for our estimates.
COST_BUDGET = 600_000
# The API server accepts 100,000 characters, but needs seconds to compile that many.
LENGTH_BUDGET = 40_000
IS_UPDATE = Clause('request.operation == "UPDATE"', 4)
# `request` has a declared type, under which a guard might not compile.
_INPUTS = {name: Term(name, 1, type="root") for name in ("object", "oldObject")}
_INPUTS["request"] = Term("dyn(request)", 2, type="root")


def spared(policy: Policy, limits: Limits) -> Clause:
    """Return the condition. Raises Unprovable with the reason if the policy has none."""
    if policy.options.gate is False:
        raise Unprovable("it has `gate: false`")
    if policy.mutates and policy.options.reinvoke:
        raise Unprovable("it reinvokes, and the API server never reinvokes what it skipped; set `reinvoke: false`")
    if policy.options.gate:
        # On a line of its own, since it may end with a comment. Its cost is its author's to bound.
        return Clause(f"!(\n{policy.options.gate}\n)", 0)
    gate = checks_of(policy)
    prover, clauses = _prover(gate, _INPUTS, limits), []
    for check in gate.checks:
        tree = _parse(check.passes)
        alternatives = [[prover.surely(tree, True)]]
        if check.reads is not None and (policy.mutates or policy.options.allow_existing):
            # A violation that the old object had is forgiven, but an error never is.
            no_error = [] if gate.trusts_types else [prover.surely(tree, False)]
            alternatives.insert(0, [IS_UPDATE, unchanged(check.reads), *no_error])
        clauses.append(any_of(alternatives) if len(alternatives) > 1 else alternatives[0][0])
    return all_of(clauses)


def spared_on_template(policy: Policy, limits: Limits) -> Clause:
    """Like `spared`, for the Pods that are made from a template, which is bound to the name `pod`."""
    gate = checks_of(policy)
    if gate.on_templates is None or policy.options.gate is not None:
        raise Unprovable("its gate does not hold for what a controller adds to a template")
    # The Pod is new, whatever is done to its workload.
    creation = Term('dyn({"operation": "CREATE"})', 35, type="root")
    inputs = {
        "object": Term("pod", 1, type="root"),
        "oldObject": Term("dyn(null)", 1, type="root"),
        "request": creation,
    }
    prover = _prover(gate, inputs, limits)
    return all_of(
        [prover.surely(_parse(text), True) for text in (*(check.passes for check in gate.checks), gate.on_templates)]
    )


def widest(policy: Policy) -> Clause:
    """Return `spared` for a policy that has an entry to itself. Beside others it may get narrower limits."""
    for limits in LIMITS:
        if (clause := spared(policy, limits)).cost <= COST_BUDGET and len(clause.text) <= LENGTH_BUDGET:
            return clause
    raise Unprovable("its gate would be too long or cost too much; use fewer nested loops and shorter lists")


def checks_of(policy: Policy) -> GateChecks:
    if not policy.traits:
        raise Unprovable("it is Python; give it a `gate`")
    if isinstance(policy.traits.gate, str):
        raise Unprovable(policy.traits.gate)
    return policy.traits.gate


def unchanged(paths: Iterable[tuple[str, ...]]) -> Clause:
    """Comparing two short lists costs the API server next to nothing, however large their items are."""
    steps = ["".join(f"[?{literal(key)}]" for key in path) for path in paths]
    new, old = (", ".join(f"dyn({root}{step})" for step in steps) for root in ("object", "oldObject"))
    return Clause(f"[{new}] == [{old}]" if steps else "true", 25 + 20 * len(steps))


def _prover(gate: GateChecks, inputs: dict[str, Term], limits: Limits) -> Prover:
    variables = {name: _parse(text) for name, text in gate.variables}
    return Prover(inputs, variables, limits, trusts_types=gate.trusts_types)


def _parse(text: str) -> Node:
    try:
        return parse(text)
    except CompileError as error:
        raise Unprovable(f"its gate would not compile: {error}") from None
