"""Applying selectors and match conditions, where the API server has not done that for us."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from webhookd.admission.review import Review
from webhookd.engine.calls import Unanswered
from webhookd.kube.objects import labels_of
from webhookd.kube.selectors import Selector
from webhookd.policy.context import Context
from webhookd.policy.parts import Conditions, Match

if TYPE_CHECKING:
    from webhookd.cel.meter import Meter
    from webhookd.cel.program import Program


class Applicability(NamedTuple):
    may_apply: bool
    doubt: str = ""  # why it might not apply all the same
    error: Unanswered | None = None  # of a match condition

    @property
    def is_sure(self) -> bool:
        return self.may_apply and not self.doubt


async def applicability(match: Match, review: Review, context: Context) -> Applicability:
    """Say whether a policy applies, as the API server would decide it."""
    request, selector = review.attributes, match.object_selector
    if not match.has_rule_for(request.resource, request.sub_resource, request.operation, review.is_namespaced):
        return Applicability(False)
    # As in Kubernetes, an object selector matches if either the old or the new object does.
    if selector and not any(obj and selector.matches(labels_of(obj)) for obj in (review.object, review.old_object)):
        return Applicability(False)
    if (selected := await selects_namespace(match.namespace_selector, review, context)) is False:
        return Applicability(False)
    doubt = "" if selected else f"the Namespace {request.namespace} was not given"
    try:
        met = await _meets_conditions(match.conditions, review, context)
    except Unanswered as error:
        return Applicability(False, doubt, error)
    if met is None:
        return Applicability(True, doubt or "only the API server can evaluate its match conditions")
    return Applicability(True, doubt) if met else Applicability(False)


async def selects_namespace(selector: Selector, review: Review, context: Context) -> bool | None:
    """Look the Namespace up only if its labels matter. Return None if they do, and it is not known."""
    if not selector:
        return True
    if review.attributes.resource.resource == "namespaces":
        return selector.matches(labels_of(review.object or review.old_object))
    name = review.attributes.namespace
    if (selected := selector.matches_namespace(name, None) if name else True) is not None:
        return selected
    namespace = await context.cluster.namespace(name)
    return selector.matches_namespace(name, labels_of(namespace)) if namespace else None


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


async def _meets_conditions(conditions: Conditions, review: Review, context: Context) -> bool | None:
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
