"""Putting what the sources define together, and checking that the parts fit one another."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from webhookd.documents.parser import Document
from webhookd.engine.policy_set import PolicySet, with_companions
from webhookd.engine.scope import compile_condition
from webhookd.errors import LoadError, suggest
from webhookd.kube.workloads import PREVIEWED, Workload
from webhookd.loading.remarks import remarks_on
from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.policy.extensions import Conversion, Extension, HealthCheck, LeaderTask
from webhookd.policy.introspection import keyword_parameters

_IN_YAML = re.compile(r"\.ya?ml:\d+$", re.IGNORECASE)
Named = TypeVar("Named", Policy, HealthCheck, LeaderTask, Conversion)


class PendingUse(NamedTuple):
    """A `use:` that names no built-in. It can be read only once every source has been loaded."""

    name: str
    configure: Callable[[Mapping[str, Policy]], Policy]


class SetInFile(NamedTuple):
    """A ClusterPolicySet or PolicySet. It too is read last, since it may name what the other sources define."""

    document: Document
    obj: dict[str, Any]
    text: str

    @property
    def origin(self) -> str:
        return f"{self.document.file}:{self.document.line_of(self.obj)}"


def assemble(items: Sequence[Any], digest: str, warnings: Sequence[str], *, offline: bool) -> PolicySet:
    items = _with_uses_applied(items)
    policies = _uniquely_named(items, Policy, "policies")
    native = tuple(item for item in items if not isinstance(item, Policy | Exemption | Cache | Extension | Workload))
    notes = _notes_on_native(native, offline=offline) if native else ()
    exemptions = tuple(item for item in items if isinstance(item, Exemption))
    policies = with_gates_from_python(_with_exemptions(policies, exemptions))
    policies = tuple(_with_digest(policy, digest) for policy in policies)
    for policy in policies:
        check_gate(policy)
    # A later item replaces an earlier one for the same resource.
    kinds = {str(kind.resource): kind for kind in (*PREVIEWED, *items) if isinstance(kind, Workload)}
    remarks = dict.fromkeys(remark for policy in policies for remark in remarks_on(policy))
    own_warnings = (remark.text for remark in remarks if not remark.is_mistake)
    policy_set = PolicySet(
        policies=with_companions(policies),
        warnings=tuple(dict.fromkeys([*warnings, *own_warnings, *notes])),
        mistakes=tuple(remark.text for remark in remarks if remark.is_mistake),
        exemptions=exemptions,
        caches=(
            *(item for item in items if isinstance(item, Cache)),
            *(cache for policy in policies if not policy.body.built_in for cache in policy.needs.caches),
        ),
        checks=_uniquely_named(items, HealthCheck, "checks"),
        leader_tasks=_uniquely_named(items, LeaderTask, "leader tasks"),
        conversions=_uniquely_named(items, Conversion, "conversions"),
        workloads=tuple(kinds.values()),
        source_digest=digest,
        native=native,
    )
    _ = policy_set.entries  # raises if a path would be too long
    return policy_set


def _with_uses_applied(items: Sequence[Any]) -> list[Any]:
    """A Python policy that a file names under `use:` runs only as that file says."""
    uses = [item for item in items if isinstance(item, PendingUse)]
    loaded = {policy.name: policy for policy in _uniquely_named(items, Policy, "policies")}
    # A policy that another item defines is changed there, and not by a second one that replaces it.
    in_python = {name: policy for name, policy in loaded.items() if not _IN_YAML.search(policy.origin)}
    configured = {id(use): use.configure(in_python) for use in uses}
    used = {loaded[use.name] for use in uses}
    for policy in (policy for policy in loaded.values() if policy not in used and not policy.body.is_from_library):
        for name, parameter in keyword_parameters(policy.body.function).items():
            if parameter.default is parameter.empty:
                raise LoadError(
                    f"{policy.origin}: nothing fills the parameter {name}; give it a default, "
                    f"or list `use: {policy.name}` with a `with:` in a policy file"
                )
    return [configured.get(id(item), item) for item in items if not (isinstance(item, Policy) and item in used)]


def _notes_on_native(native: Sequence[object], *, offline: bool) -> Sequence[str]:
    from webhookd.native.definitions import native_set  # brings in CEL

    found = native_set(native)
    if not offline:
        raise LoadError(
            f"{found.origin}: the cluster runs a ValidatingAdmissionPolicy itself; apply it with kubectl and "
            "test it with `webhookd check`, or copy its rules into `use: cel`"
        )
    return found.notes


def with_gates_from_python(policies: tuple[Policy, ...]) -> tuple[Policy, ...]:
    def is_derived(policy: Policy) -> bool:
        return not (policy.body.is_from_library or policy.options.gate is not None)

    if not any(map(is_derived, policies)):
        return policies
    from webhookd.python_gates.deriving import with_derived_gate  # brings in the views and RE2

    derive = partial(with_derived_gate, changes={})
    return tuple(derive(policy) if is_derived(policy) else policy for policy in policies)


def _with_digest(policy: Policy, digest: str) -> Policy:
    """A backstop must tell one version of a Python mutator from another."""
    is_needed = policy.options.reinvoke and not policy.body.is_from_library
    return replace(policy, body=replace(policy.body, arguments=digest)) if is_needed else policy


def check_gate(policy: Policy) -> None:
    if not isinstance(gate := policy.options.gate, str):
        return
    program = compile_condition(gate)
    if isinstance(program, str):
        raise LoadError(f"{policy.origin}: the gate of {policy.name} cannot be used: {program}")
    if "authorizer" in program.inputs_used:
        raise LoadError(f"{policy.origin}: a gate cannot ask the authorizer; give {policy.name} a match condition")
    if "namespaceObject" in program.inputs_used:
        raise LoadError(f"{policy.origin}: a gate gets no namespaceObject; give {policy.name} a namespace selector")


def _with_exemptions(policies: Sequence[Policy], exemptions: Sequence[Exemption]) -> tuple[Policy, ...]:
    by_name = {policy.name: policy for policy in policies}
    found: dict[Policy, list[Exemption]] = {}
    for exemption in exemptions:
        if not (policy := by_name.get(exemption.policy)):
            hint = suggest(exemption.policy, by_name)
            raise LoadError(f"{exemption.origin}: the exception is for an unknown policy {exemption.policy!r}{hint}")
        check_exemption(exemption, policy)
        found.setdefault(policy, []).append(replace(exemption, checks_tags=bool(policy.needs.registries)))
    return tuple(
        replace(policy, match=replace(policy.match, exemptions=tuple(found[policy]))) if policy in found else policy
        for policy in policies
    )


def check_exemption(exemption: Exemption, policy: Policy) -> None:
    if policy.mutates and exemption.is_narrow:
        raise LoadError(
            f"{exemption.origin}: {policy.name} is a mutator, and containers, images and controls only drop "
            "violations; except whole objects from it, by names or labels"
        )
    for control in exemption.controls if policy.body.is_from_library else ():
        if control not in policy.body.controls:
            hint = suggest(control, policy.body.controls) or "; it has none, so remove `controls`"
            raise LoadError(f"{exemption.origin}: {policy.name} has no control {control!r}{hint}")


def _uniquely_named(items: Sequence[Any], kind: type[Named], plural: str) -> tuple[Named, ...]:
    by_name: dict[str, Named] = {}
    for item in items:
        if isinstance(item, kind) and (first := by_name.setdefault(item.name, item)) is not item:
            fix = "keep one" if kind is Conversion else "rename one"
            raise LoadError(f"{item.origin}: two {plural} are named {item.name!r}, the other at {first.origin}; {fix}")
    return tuple(by_name.values())
