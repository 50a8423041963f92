"""The built-in `cel`, and the base of the other built-ins that are written in CEL."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.engine.answer import Excepted
from webhookd.engine.calls import Unanswered
from webhookd.errors import OptionError
from webhookd.library.building import as_list, built_in, validator
from webhookd.policy.context import running_context
from webhookd.policy.definition import Policy, define
from webhookd.policy.exemption import Subjects
from webhookd.policy.gate_checks import Check, GateChecks
from webhookd.policy.options import ValidateOptions
from webhookd.policy.parts import Body, Needs, Right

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

    It needs `resources`. `variables` and `validations` are as in a ValidatingAdmissionPolicy. A validation has:

    - `expression`, which reads `object`, `oldObject`, `request`, `namespaceObject` and earlier `variables`. An error
      follows the policy's `failurePolicy`.
    - `message`, by default the expression. `messageExpression` replaces it if it gives one line of at most 5 KiB.
    - `field`, the path that is shown. `allowExisting` compares the value there.
    - `reason`, which is ignored, since a refusal is always a 403.

        with: {validations: [{expression: "!has(object.spec.hostPID)", message: remove it, field: spec.hostPID}]}
        resources: [pods]
    """
    if not resources:
        raise OptionError("resources", "name what the rules are for, as in [pods]")
    body, needs = _compile(cel, variables, validations)
    return define(as_list(resources), options, mutates=False, body=body, needs=needs)(body.function)


def cel_built_in(
    maker: Callable[..., Policy],
    resources: Sequence[str],
    validations: Items,
    options: Mapping[str, Any],
    rights: tuple[Right, ...] = (),
    **defaults: Any,
) -> Policy:
    """For a built-in that is written in CEL. It takes its name and its summary from `maker`."""
    body, needs = _compile(maker, (), validations)
    return validator(resources, options, body, replace(needs, rights=rights), **defaults)(body.function)


def _compile(maker: Callable[..., Policy], variables: Items, validations: Items) -> tuple[Body, Needs]:
    # Imported here, so that a program with no CEL does not pay for it.
    from webhookd.engine.cel_inputs import REVIEW_INPUTS, Inputs, namespace_input
    from webhookd.engine.cel_rules import Rules
    from webhookd.engine.cel_running import run_bounded
    from webhookd.library.cel_containers import EXCEPTED, excepted_items, is_about_one_item, passes, skipping_programs
    from webhookd.library.cel_reads import Reads

    rules = Rules(variables, validations, REVIEW_INPUTS)
    if not rules.validations:
        raise OptionError("validations", "give at least one, with an expression")
    reads_namespace, skipping = rules.reads("namespaceObject"), skipping_programs(rules)
    programs = [*rules.variables.values(), *(validation.program for validation in rules.validations)]
    reads_writer = any("userInfo" in program.source for program in programs)
    about_one_item = {validation for validation in rules.validations if is_about_one_item(validation, rules)}

    async def judge(request: AdmissionRequest) -> AsyncIterator[Violation | Excepted]:
        review, context, given = request._review, running_context(), {}
        request._has_read_user = reads_writer
        if reads_namespace:
            namespace = await context.cluster.namespace(request.namespace) if review.is_namespaced else None
            given = namespace_input(review, namespace)

        def work(meter: "Meter") -> "list[tuple[Failed, str]]":
            """Return each failure with the reason of the exception that covers it, if one does."""
            failures = rules.failures(inputs := Inputs(review, meter, rules.variables, given))
            if not (failures and context.exemptions):
                return [(failed, "") for failed in failures]
            inputs[EXCEPTED], reason = excepted_items(review, context.exemptions)
            subjects = Subjects(review.object or review.old_object)

            def excuse(failed: "Failed") -> str:
                if failed.validation in about_one_item and not failed.error:
                    place = Violation("", failed.validation.field)
                    return next((found.reason for found in context.exemptions if found.drops(place, subjects)), "")
                return reason if passes(skipping.get(failed.validation), inputs) else ""

            return [(failed, excuse(failed)) for failed in failures]

        failures = await run_bounded(work, context.deadline)
        for failed, reason in failures:
            if reason:
                yield Excepted(Violation(failed.validation.message, failed.validation.field), reason)
            elif not failed.error:
                yield Violation(failed.message, failed.validation.field)
        for failed, reason in failures:
            if failed.error and not reason:
                shown = " ".join(failed.validation.program.source.split())
                shown = shown if len(shown) <= _SHOWN_LENGTH else f"{shown[:_SHOWN_LENGTH]}..."
                raise Unanswered("error", f"could not evaluate `{shown}`", str(failed.error))

    judge.__name__, judge.__doc__ = maker.__name__, maker.__doc__
    shared = {name.removeprefix("variables."): program for name, program in rules.variables.items()}
    reads = Reads({name: program.tree for name, program in shared.items()})

    def check_of(validation: "Validation") -> Check:
        trees = [program.tree for program in (validation.program, validation.message_program) if program]
        return Check(validation.program.source, reads.of(trees, validation.field))

    sources = tuple((name, program.source) for name, program in shared.items())
    gate = GateChecks(tuple(map(check_of, rules.validations)), variables=sources, trusts_types=False)
    names_containers = bool(skipping or about_one_item)
    return Body(gate, judge, names_containers=names_containers, drops_itself=True), Needs(namespaces=reads_namespace)
