"""Applying selectors and match conditions, where the API server has not done that for us."""

from functools import lru_cache
from typing import TYPE_CHECKING

from webhookd.admission.review import Review
from webhookd.engine.calls import Unanswered
from webhookd.kube.objects import Object, labels_of
from webhookd.kube.selectors import Selector
from webhookd.policy.context import Context

if TYPE_CHECKING:
    from webhookd.cel.meter import Meter
    from webhookd.cel.program import Program

Conditions = tuple[tuple[str, str], ...]  # each a name and an expression


def matches_either_object(selector: Selector, review: Review) -> bool:
    """As in Kubernetes, an object selector matches if either the old or the new object does."""
    return not selector or any(obj and selector.matches(labels_of(obj)) for obj in (review.object, review.old_object))


def matches_namespace(selector: Selector, review: Review, namespace: Object | None) -> bool | None:
    """Return None if that depends on the labels of `namespace`, and it is None."""
    if review.attributes.resource.resource == "namespaces":
        return selector.matches(labels_of(review.object or review.old_object))
    name = review.attributes.namespace
    return selector.matches_namespace(name, labels_of(namespace) if namespace else None) if name else True


async def selects_namespace(selector: Selector, review: Review, context: Context) -> bool | None:
    """Look the Namespace up only if its labels matter. Return None if they do, and it is not known."""
    if (selected := matches_namespace(selector, review, None)) is not None:
        return selected
    return matches_namespace(selector, review, await context.cluster.namespace(review.attributes.namespace))


@lru_cache(1024)
def compile_condition(expression: str) -> "Program | str":
    """Return the program, or why there is none."""
    # Imported here, so that a program with no CEL does not pay for it.
    from webhookd.cel.errors import CompileError
    from webhookd.cel.program import Program
    from webhookd.engine.cel_inputs import REVIEW_INPUTS

    try:
        return Program(expression, {**REVIEW_INPUTS, "authorizer": None})
    except CompileError as error:
        return str(error)


async def meets_conditions(conditions: Conditions, review: Review, context: Context) -> bool | None:
    """Return None if that depends on one that we cannot evaluate. Raises Unanswered if one fails."""
    if not conditions:
        return True
    from webhookd.cel.errors import CelError
    from webhookd.engine.cel_inputs import Inputs
    from webhookd.engine.cel_rules import conditions_hold
    from webhookd.engine.cel_running import run_bounded

    compiled = [compile_condition(expression) for _, expression in conditions]
    programs = [
        program for program in compiled if not (isinstance(program, str) or "authorizer" in program.inputs_used)
    ]
    all_compiled = len(programs) == len(compiled)

    def work(meter: "Meter") -> bool:
        # The API server gives a webhook's conditions no Namespace.
        return conditions_hold(programs, Inputs(review, meter, {}, {"namespaceObject": None}))

    try:
        return await run_bounded(work, context.deadline) and (all_compiled or None)
    except CelError as error:
        if not all_compiled:
            return None
        raise Unanswered("error", "has a match condition that failed", str(error)) from None
