"""The built-in `cel-patch`, which sets, appends and removes fields by CEL."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.engine.calls import Unanswered
from webhookd.errors import OptionError
from webhookd.kube.objects import CONTAINER_LISTS, Object
from webhookd.kube.resources import ANY
from webhookd.library.building import as_list, built_in
from webhookd.policy.context import running_context
from webhookd.policy.definition import Policy, define, parse_resources
from webhookd.policy.options import MutateOptions
from webhookd.policy.parts import Body, Needs

if TYPE_CHECKING:
    from webhookd.cel.meter import Meter

Items = Sequence[Mapping[str, str]]


@built_in
def cel_patch(
    *,
    when: str = "",
    set: Items = (),
    append: Items = (),
    remove: Sequence[Any] = (),
    variables: Items = (),
    resources: Sequence[str] = (),
    **options: Unpack[MutateOptions],
) -> Policy:
    """Set, append and remove fields, by CEL.

    It needs `resources`, and must be idempotent. All its CEL reads the object as it was before this policy.

    - `set`: items with a `path` and a `value` in CEL. It overwrites, and makes missing parents. In a path, `[*]` is
      each item of a list, which the value calls `item`. To fill in only what is absent, write `item.?field.orValue(x)`.
    - `append`: the same, but it adds to a list, unless an identical item is there. It does not match by name, so to
      keep a Pod's own `ndots`, add `when: "!object.spec.?dnsConfig.?options.orValue([]).exists(o, o.name == 'ndots')"`.
    - `remove`: paths of fields, and not of items.
    - `when`: CEL that must be true for any of them to apply. `variables` are as in `cel`.

        with: {set: [{path: "spec.containers[*].imagePullPolicy", value: "'Always'"}]}
        resources: [pods]
    """
    # Imported here, so that a program with no CEL does not pay for it.
    from webhookd.cel.errors import CelError, CompileError, TooMuchWork
    from webhookd.cel.program import Program
    from webhookd.engine.cel_inputs import REVIEW_INPUTS, Inputs, namespace_input
    from webhookd.engine.cel_rules import Rules, is_true
    from webhookd.engine.cel_running import run_bounded
    from webhookd.library.patch_forms import gate_of, native_form_of
    from webhookd.library.patch_steps import patched, read_steps

    if not resources:
        raise OptionError("resources", "name what it changes, as in [pods]")
    rules = Rules(variables, (), REVIEW_INPUTS)
    try:
        condition = Program(when, rules.declarations) if when.strip() else None
    except CompileError as error:
        raise OptionError("when", str(error), (), error.offset) from None
    given: dict[Any, Any] = {"set": set, "append": append, "remove": remove}
    steps = read_steps(given, rules.declarations, parse_resources(as_list(resources)))
    programs = filter(None, [condition, *rules.variables.values(), *(step.value for step in steps)])
    reads_namespace = any("namespaceObject" in program.inputs_used for program in programs)

    async def cel_patch(request: AdmissionRequest) -> None:
        """Fields are set, appended and removed."""
        review, context, known = request._review, running_context(), {}
        if reads_namespace:
            namespace = await context.cluster.namespace(request.namespace) if review.is_namespaced else None
            known = namespace_input(review, namespace)

        def work(meter: "Meter") -> Object:
            inputs = Inputs(review, meter, rules.variables, known)
            if condition and not is_true(condition, inputs):
                return dict(review.object)
            meter.spend(len(review.encoded) // 10)  # for copying it
            return dict(patched(review.object, steps, inputs))

        try:
            result = await run_bounded(work, context.deadline)
        except (CelError, TooMuchWork) as error:
            raise Unanswered("error", "could not be evaluated", str(error)) from None
        request.object.clear()
        request.object.update(result)

    sources = tuple((name.removeprefix("variables."), program.source) for name, program in rules.variables.items())
    labels = [step.path[2] if step.path[2:] else ANY for step in steps if step.path[:2] == ("metadata", "labels")]
    body = Body(
        gate_of(condition, steps, sources),
        native=partial(native_form_of, condition, steps, sources),
        writes_labels=tuple(labels),
        reads_anything=True,
        edits_containers=any(key in CONTAINER_LISTS for step in steps for key in step.path[:2]),
    )
    needs = Needs(namespaces=reads_namespace)
    return define(as_list(resources), {"reinvoke": True, **options}, mutates=True, body=body, needs=needs)(cel_patch)
