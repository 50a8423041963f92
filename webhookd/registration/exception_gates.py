"""An exception as a CEL condition, so that a gate or native mutation can apply it with no replica."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from webhookd.cel.writing import all_hold, glob_source, literal
from webhookd.kube.builtin_resources import SUBRESOURCES_OF_ANOTHER_KIND
from webhookd.kube.selectors import Requirement, Selector
from webhookd.kube.workload_owners import WorkloadName
from webhookd.policy.exemption import Exemption
from webhookd.timestamps import format_time

_SUBRESOURCE = "request.?subResource.orValue('')"
# The API server sets creationTimestamp only on what it stores. On a review or a binding it is the client's.
_HAS_CLOCK = (
    f"request.operation == 'CREATE' && {_SUBRESOURCE} == '' && request.kind.kind != 'Binding' && "
    "!(request.kind.group in ['authentication.k8s.io', 'authorization.k8s.io'])"
)


def why_not_in_gate(exemption: Exemption, *, mutates: bool) -> str:
    if exemption.tenant:
        return "a tenant wrote it; only the writes that it excepts are affected, until the platform takes it over"
    if exemption.is_narrow:
        return "it covers only some containers, images or controls"
    if exemption.namespace_selector:
        return "a gate sees no Namespace"
    return "a mutator's gate has no clock" if exemption.expires is not None and mutates else ""


def surely_covers(exemption: Exemption, *, mutates: bool) -> str | None:
    if why_not_in_gate(exemption, mutates=mutates):
        return None
    criteria = []
    if exemption.expires is not None:
        # Both times are cut to whole seconds, and in this format the earlier one sorts first.
        ends = literal(format_time(int(exemption.expires)))
        criteria.append(f"{_HAS_CLOCK} && object.metadata.creationTimestamp < {ends}")
    if exemption.namespaces:
        criteria.append(_matches("request.?namespace.orValue('')", exemption.namespaces))
    if exemption.names:
        criteria.append(_is_named(exemption.names))
    if writers := _writers(exemption):
        criteria.append(writers)
    if exemption.labels:
        labelled = (
            " && ".join(meets(root, one) for one in exemption.labels.requirements) for root in ("object", "oldObject")
        )
        either = "request.operation != 'DELETE' && {} || request.operation == 'DELETE' && {}".format(*labelled)
        criteria.append(f"!({_SUBRESOURCE} in {literal(SUBRESOURCES_OF_ANOTHER_KIND)}) && ({either})")
    if exemption.workloads:
        criteria.append(" || ".join(f"({text})" for one in exemption.workloads for text in _belongs_to(one)))
    return all_hold(criteria)


def may_cover_new(exemption: Exemption) -> str:
    """For a new object, whatever the date: false only where the exception surely does not apply."""

    def exact(patterns: tuple[str, ...]) -> tuple[str, ...]:
        return ("*",) if any("[" in pattern for pattern in patterns) else patterns

    fields = ("namespaces", "names", "users", "groups", "service_accounts")
    widened: dict[str, Any] = {field: exact(getattr(exemption, field)) for field in fields}
    criteria = [surely_covers_new(replace(exemption, workloads=(), **widened))]
    if exemption.workloads:
        names = "object.metadata.?ownerReferences.orValue([]).map(owner, owner.name) + [request.?name.orValue('')]"
        starts = " || ".join(f"name.startsWith({literal(workload.name[:200])})" for workload in exemption.workloads)
        criteria.append(f"({names}).exists(name, {starts})")
    return all_hold(criteria)


def surely_covers_new(exemption: Exemption) -> str:
    """Like `surely_covers`, where the Namespace is known as `itsNamespace`, and whatever the date."""
    criteria = [surely_covers(replace(exemption, expires=None, namespace_selector=Selector()), mutates=True) or "false"]
    criteria += (meets("itsNamespace", one) for one in exemption.namespace_selector.requirements)
    return all_hold(criteria)


def _matches(text: str, patterns: Sequence[str]) -> str:
    """A pattern with a set in brackets is left to a replica."""
    exact = [pattern for pattern in patterns if not re.search(r"[*?[]", pattern)]
    wild = [glob_source(pattern) for pattern in patterns if pattern not in exact and "[" not in pattern]
    alternatives = [f"{text} in {literal(exact)}"] if exact else []
    alternatives += [f"{text}.matches({literal('^(' + '|'.join(wild) + ')$')})"] if wild else []
    return f"({' || '.join(alternatives) or 'false'})"


def _escaped(text: str) -> str:
    return re.sub(r"[\\.+()|\]{}^$]", r"\\\g<0>", text)


def _is_named(patterns: Sequence[str]) -> str:
    """The request's name counts if it has one, then the object's, and last its generateName."""
    asked, own, start = "request.?name", "object.?metadata.?name", "object.?metadata.?generateName"
    asked, own, start = (f"{text}.orValue('')" for text in (asked, own, start))
    by_object = f"{own} != '' && {_matches(own, patterns)} || {own} == '' && {_matches(start, patterns)}"
    is_unnamed = f"{asked} == '' && request.operation == 'CREATE'"
    return f"{asked} != '' && {_matches(asked, patterns)} || {is_unnamed} && ({by_object})"


def _writers(exemption: Exemption) -> str:
    users = exemption.usernames
    alternatives = [_matches("request.userInfo.username", users)] if users else []
    if exemption.groups:
        alternatives.append(f"request.userInfo.groups.exists(group, {_matches('group', exemption.groups)})")
    return " || ".join(alternatives)


def meets(root: str, requirement: Requirement) -> str:
    label = f"{root}.?metadata.?labels[?{literal(requirement.key)}]"
    is_listed = f" && {label}.orValue('') in {literal(requirement.values)}" if requirement.values else ""
    return f"{'' if requirement.operator in ('In', 'Exists') else '!'}({label}.hasValue(){is_listed})"


def _belongs_to(workload: WorkloadName) -> list[str]:
    """The workload itself, and what its controllers create for it or keep under it."""

    def is_for(resource: tuple[str, str]) -> str:
        return "request.resource.group == {} && request.resource.resource == {}".format(*map(literal, resource))

    alternatives = [f"{is_for(workload.resources[0])} && request.name == {literal(workload.name)}"]
    for resource in workload.resources[1:]:
        owner, name = workload.owner_of(resource), "owner.name"
        is_ours = f"{name}.matches({literal(f'^{_escaped(owner.name)}{owner.suffix}$')})"
        is_ours += f" && size({name}) <= 253" if owner.suffix else ""  # a controller cuts a longer name short
        is_kept = (
            "request.operation == 'UPDATE' && object.metadata.ownerReferences == oldObject.metadata.ownerReferences"
        )
        if owner.hash_label:
            new, old = (f"{root}.metadata.labels[{literal(owner.hash_label)}]" for root in ("object", "oldObject"))
            is_ours += f" && {name} == {literal(owner.name + '-')} + {new}"
            is_kept += f" && {new} == {old}"
        is_made = f"request.operation == 'CREATE' && request.userInfo.username in {literal(owner.writers)}"
        api_version = f"^{_escaped(owner.group)}/[^/]*$" if owner.group else "^[^/]*$"
        is_ours += f" && owner.kind == {literal(owner.kind)} && owner.apiVersion.matches({literal(api_version)})"
        alternatives.append(
            f"{is_for(resource)} && !({_SUBRESOURCE} in {literal(SUBRESOURCES_OF_ANOTHER_KIND)}) && "
            f"({is_made} || {is_kept}) && size(object.metadata.ownerReferences) == 1 && "
            f"[object.metadata.ownerReferences[0]].all(owner, owner.controller && {is_ours})"
        )
    return alternatives
