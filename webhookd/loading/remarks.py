"""Warnings about policies and exceptions that load, but will not do what their author most likely meant."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from webhookd.engine.scope import compile_condition
from webhookd.kube.builtin_resources import SUBRESOURCES_OF_ANOTHER_KIND, UNLABELLED_SUBRESOURCES
from webhookd.kube.resources import ANY
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.policy.gate_checks import GateChecks
from webhookd.policy.image_patterns import names_a_tag


class Remark(NamedTuple):
    text: str
    is_mistake: bool = False  # it cannot work at all, so `check --strict` fails


def remarks_on(policy: Policy) -> Iterator[Remark]:
    for name, expression in policy.match.conditions:
        text, is_mistake = _remark_on_condition(expression) or ("", False)
        if text:
            yield Remark(f"{policy.origin}: the match condition {name} of {policy.name} {text}", is_mistake)
    yield from _remarks_on_fields(policy)
    for resource in policy.match.resources if policy.match.object_selector else ():
        if resource.subresource in UNLABELLED_SUBRESOURCES:
            yield Remark(
                f"{policy.origin}: a request to {resource} carries no labels, so the object selector of {policy.name} "
                "sees none there; select by namespace or by name"
            )
    for exemption in policy.match.exemptions:
        opening = f"{exemption.origin}: the exception to {policy.name}"
        for text in _why_it_never_applies(exemption, policy):
            yield Remark(f"{opening} can never apply, since {text}", is_mistake=True)
        yield from (Remark(f"{opening} {text}") for text in _surprises(exemption, policy))


def _remarks_on_fields(policy: Policy) -> Iterator[Remark]:
    conditions = [expression for _, expression in policy.match.conditions]
    conditions += [policy.options.gate] if isinstance(policy.options.gate, str) else []
    rules = []
    if isinstance(gate := policy.body.gate, GateChecks) and not (gate.trusts_types or gate.is_from_python):
        rules = [*(check.passes for check in gate.checks), *(source for _, source in gate.variables)]
    if not (conditions or rules):
        return
    from webhookd.loading.cel_fields import misspelt_fields, unguarded_fields  # brings in CEL

    opening = f"{policy.origin}: {policy.name}"
    for field, meant in misspelt_fields([*conditions, *rules], policy.match.resources):
        yield Remark(f"{opening} reads the field {field}, which does not exist; write {meant}", is_mistake=True)
    for field in unguarded_fields(conditions, policy.match.resources):
        yield Remark(f"{opening} has a gate or a match condition that can raise with no {field}; write `.?{field}`")


def _remark_on_condition(expression: str) -> Remark | None:
    from webhookd.cel.result_types import is_surely_not_bool  # only a policy with conditions pays for CEL
    from webhookd.cel.versions import OLDEST, minor_needed

    if isinstance(program := compile_condition(expression), str):
        return Remark(f"does not compile, so the API server will most likely refuse its entry: {program}", True)
    if is_surely_not_bool(program.tree):
        return Remark("is not declared to be true or false, so the API server will refuse it; add `== true`", True)
    if "namespaceObject" in program.inputs_used:
        return Remark("reads namespaceObject, which is always empty there; use `namespaceSelector`", True)
    if "authorizer" in program.inputs_used:
        return Remark("is left to the API server, unchanged: only the API server can ask its authorizer")
    minor, function = minor_needed(program.tree)
    return Remark(f"uses {function}, so an API server before 1.{minor} refuses its entry") if minor > OLDEST else None


def _why_it_never_applies(exemption: Exemption, policy: Policy) -> Iterator[str]:
    if (exemption.containers or exemption.images) and policy.body.is_from_library and not policy.body.names_containers:
        yield (
            "none of that policy's violations is in a container; except whole objects, or in CEL write "
            "`object.spec.containers.all(c, ...)` as a validation of its own"
        )
    if exemption.names and all("/" in name for name in exemption.names):
        yield f"no name holds a slash; write `workloads: [{exemption.names[0]}]`"
    if exemption.workloads and not any(
        resource.plural == ANY or resource.is_named(*owned)
        for resource in policy.match.resources
        for workload in exemption.workloads
        for owned in workload.resources
    ):
        yield "that policy judges neither those workloads nor their Pods; use `names`"
    by_namespace = exemption.namespaces or exemption.namespace_selector
    if by_namespace and all(
        found.namespaced is False and found.plural != "namespaces" for found in policy.match.resources
    ):
        yield "what that policy judges is in no namespace; use `names` or `labels`"


def _surprises(exemption: Exemption, policy: Policy) -> Iterator[str]:
    if exemption.covers_everything:
        yield "covers every write, so that policy enforces nothing"
    for pattern in () if exemption.checks_tags else filter(names_a_tag, exemption.images):
        yield f"also covers any digest after {pattern}, and a runtime pulls the digest; to narrow it, add @sha256:..."
    judges_only_pods = all((resource.group, resource.plural) == ("", "pods") for resource in policy.match.resources)
    for name in exemption.names if judges_only_pods else ():
        # A StatefulSet's Pods are the only ones whose whole names can be known.
        if not re.search(r"[*?\[/]|-\d+$", name):
            yield (
                f"covers only a Pod that is itself named {name}; "
                f"for the Pods of a workload, write `workloads: [Deployment/{name}]`"
            )
    of_another_kind = [found for found in policy.match.resources if found.subresource in SUBRESOURCES_OF_ANOTHER_KIND]
    if exemption.labels and of_another_kind:
        yield (
            f"covers {', '.join(map(str, of_another_kind))} only if webhookd may get the whole object, since those "
            "requests carry no labels; `webhookd doctor` says if it may not"
        )
