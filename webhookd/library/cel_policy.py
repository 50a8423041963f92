"""Rules in CEL."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.engine.calls import Unanswered
from webhookd.errors import OptionError
from webhookd.library.building import as_list, built_in, validator
from webhookd.policy.context import running_context
from webhookd.policy.definition import Policy, PolicyFunction, Traits, define
from webhookd.policy.gate_checks import Check, GateChecks
from webhookd.policy.options import ValidateOptions

if TYPE_CHECKING:
    from webhookd.cel.meter import Meter
    from webhookd.engine.cel_rules import Failed, Validation

_SHOWN_LENGTH = 200
Items = Sequence[Mapping[str, str]]


@built_in
def cel(
    *, validations: Items, variables: Items = (), resources: Sequence[str] = (), **options: Unpack[ValidateOptions]
) -> Policy:
    """Every validation's expression must be true.

    `variables` and `validations` are as in a ValidatingAdmissionPolicy, and a validation may name its `field`. It needs
    `resources`. See [CEL](cel.md).

        with: {validations: [{expression: "!has(object.spec.hostPID)", message: remove it, field: spec.hostPID}]}
        resources: [pods]
    """
    if not resources:
        raise OptionError("resources", "name what the rules are for, as in [pods]")
    function, traits = _compile(cel, variables, validations)
    return define(as_list(resources), options, mutates=False, traits=traits)(function)


def cel_built_in(
    maker: Callable[..., Policy],
    resources: Sequence[str],
    validations: Items,
    options: Mapping[str, Any],
    **defaults: Any,
) -> Policy:
    """For a built-in that is written in CEL. It takes its name and its summary from `maker`."""
    function, traits = _compile(maker, (), validations)
    return validator(resources, options, traits, **defaults)(function)


def _compile(maker: Callable[..., Policy], variables: Items, validations: Items) -> tuple[PolicyFunction, Traits]:
    # Imported here, so that a program with no CEL does not pay for it.
    from webhookd.engine.cel_inputs import REVIEW_INPUTS, Inputs, namespace_input
    from webhookd.engine.cel_rules import Rules
    from webhookd.engine.cel_running import run_bounded
    from webhookd.library.cel_reads import paths_read

    rules = Rules(variables, validations, REVIEW_INPUTS)
    if not rules.validations:
        raise OptionError("validations", "give at least one, with an expression")
    reads_namespace = rules.reads("namespaceObject")

    async def judge(request: AdmissionRequest) -> AsyncIterator[Violation]:
        review, context, given = request._review, running_context(), {}
        if reads_namespace:
            namespace = await context.cluster.namespace(request.namespace) if review.is_namespaced else None
            given = namespace_input(review, namespace)

        def work(meter: "Meter") -> "list[Failed]":
            return rules.failures(Inputs(review, meter, rules.variables, given))

        failures = await run_bounded(work, context.deadline)
        for failed in failures:
            if not failed.error:
                yield Violation(failed.message, failed.validation.field)
        for failed in failures:
            if failed.error:
                shown = " ".join(failed.validation.program.source.split())
                shown = shown if len(shown) <= _SHOWN_LENGTH else f"{shown[:_SHOWN_LENGTH]}..."
                raise Unanswered("error", f"could not evaluate `{shown}`", str(failed.error))

    judge.__name__, judge.__doc__ = maker.__name__, maker.__doc__
    shared = {name.removeprefix("variables."): program.source for name, program in rules.variables.items()}

    def check_of(validation: "Validation") -> Check:
        sources = [program.source for program in (validation.program, validation.message_program) if program]
        return Check(validation.program.source, paths_read([*sources, *shared.values()], validation.field))

    gate = GateChecks(tuple(map(check_of, rules.validations)), variables=tuple(shared.items()), trusts_types=False)
    return judge, Traits(gate, reads_namespace=reads_namespace)
