"""Backstops, which let a good write go on while a reinvoking mutator has no replica.

Such a mutator cannot have a gate, since the API server never reinvokes a webhook that it skipped. So its entry fails
open, and a validating entry with a gate, the backstop, refuses any write that the mutator would still change.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from webhookd.installation.stored_entries import BACKSTOP, GUARDED
from webhookd.kube.builtin_resources import CREATE_SUBRESOURCES
from webhookd.kube.resources import ANY, Resource
from webhookd.kube.storing import JOB_LABELS
from webhookd.policy.definition import Policy
from webhookd.policy.gate_checks import Check, GateChecks
from webhookd.registration.deriving import LIMITS, spared
from webhookd.registration.entries import Binding, Entry, Guarded, marker_for
from webhookd.registration.safe_terms import Unprovable

# The API server fills these in after the mutators, so that a backstop cannot tell whether they were absent.
_FILLED_LATER = {
    "pods": ("qosClass", "phase"),
    "services": ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "nodePort", "healthCheckNodePort"),
    "jobs": ("selector",),
    "namespaces": ("finalizers",),
    "persistentvolumeclaims": ("dataSource", "dataSourceRef"),
    "certificatesigningrequests": ("username", "groups", "extra"),
}
# The built-ins read these too, but in ways for which it makes no difference.
_FILLED_LATER_FOR_USERS = {"pods": ("appArmorProfile", "matchExpressions"), "jobs": ("labels",)}
# These do not count as reading such a field: a key in a map literal, and a label that is asked for by name.
_HARMLESS = re.compile(r"""["']\w+["']\s*:|\blabels("\])?\[\?"[^"]+"\]""")
_ALWAYS_FILLED_LATER = ("uid", "creationTimestamp", "generation")
_READS_NAME = re.compile(r"\b(request|metadata)\b[\W]*name\b")
_HAS_OWN_NAME = "request.operation != 'CREATE' || !object.?metadata.?generateName.hasValue()"


def with_backstops(entries: Sequence[Entry]) -> tuple[tuple[Entry, ...], dict[str, Guarded]]:
    """Return the entries with their backstops after them, and what is guarded, by key."""
    marked, backstops, guarded = list[Entry](), list[Entry](), dict[str, Guarded]()
    mutators = [binding for entry in entries if entry.shared.verb == "mutate" for binding in entry.bindings]
    for entry in entries:
        if not (entry.shared.reinvoke and entry.shared.failure_policy == "Fail"):
            marked.append(entry)
            continue
        later = mutators[mutators.index(entry.bindings[-1]) + 1 :]
        reasons = {one.policy.name: why for one in entry.bindings if (why := _why_no_backstop(one, later))}
        kept = tuple(
            replace(one, policy=as_backstop(one.policy)) for one in entry.bindings if one.policy.name not in reasons
        )
        held = frozenset(
            (reading.group, reading.rule_name, operation)
            for binding in entry.bindings
            for resource, operations in (binding.rules if binding.policy.name in reasons else ())
            for reading in resource.readings
            for operation in operations
        )
        guarded[entry.key] = Guarded(held, reasons)
        marked.append(replace(entry, marker=marker_for(GUARDED, entry.bindings)) if kept else entry)
        backstops += [Entry(entry.shared, kept, marker=marker_for(BACKSTOP, kept))] if kept else []
    return (*marked, *backstops), guarded


def as_backstop(policy: Policy) -> Policy:
    """Return the validator whose gate is the backstop's. Unlike a mutator's, that gate can apply a dated exception."""
    options, gate = replace(policy.options, reinvoke=False, allow_existing=True), policy.body.gate
    # A mutator sees no generated name, and a backstop does.
    if _READS_NAME.search(_gate_text(policy)):
        if options.gate:
            options = replace(options, gate=f"!({_HAS_OWN_NAME}) || (\n{options.gate}\n)")
        elif isinstance(gate, GateChecks) and gate.checks:
            gate = gate._replace(checks=(*gate.checks, Check(_HAS_OWN_NAME)))
    return replace(policy, mutates=False, options=options, body=replace(policy.body, gate=gate))


def overlap(one: Binding, other: Binding) -> bool:
    """Whether both may be called for one write."""

    def may_be_same(first: Resource, second: Resource) -> bool:
        return ANY in (first.plural, second.plural) or first.rule_name == second.rule_name

    return any(
        may_be_same(resource, its_resource) and not {*operations}.isdisjoint(its_operations)
        for resource, operations in one.rules
        for its_resource, its_operations in other.rules
    )


def reads_object(conditions: Iterable[tuple[str, str]]) -> bool:
    return any(re.search(r"\bobject\b", expression) for _, expression in conditions)


def may_write(policy: Policy, labels: Iterable[str]) -> bool:
    written = policy.body.writes_labels if policy.body.is_from_library else (ANY,)
    return any(label in written or ANY in written for label in labels)


def _why_no_backstop(binding: Binding, later: Sequence[Binding]) -> str:
    policy = binding.policy
    try:
        spared(as_backstop(policy), LIMITS[0])
    except Unprovable as why:
        return str(why)
    plurals = {resource.plural for resource, _ in binding.rules}
    for field in _read_too_late(policy, plurals):
        return f"it reads {field}, which the API server fills in before a backstop could look; set `reinvoke: false`"
    if any(resource.subresource in CREATE_SUBRESOURCES for resource, _ in binding.rules):
        return "the API server changes that subresource before a backstop could look; set `reinvoke: false`"
    selected_by = [requirement.key for requirement in policy.match.object_selector.requirements]
    for other in (one.policy for one in later if one.mode == "enforce" and overlap(binding, one)):
        if may_write(other, selected_by) or reads_object(policy.match.conditions):
            return f"{other.name} may change whether it is selected; list it after {other.name}"
    return ""


def _read_too_late(policy: Policy, plurals: set[str]) -> list[str]:
    match, is_users = policy.match, policy.body.reads_anything or not policy.body.is_from_library
    selectors = [match.object_selector, *(exemption.labels for exemption in match.exemptions)]
    keys = [requirement.key for selector in selectors for requirement in selector.requirements]
    text = " ".join([_gate_text(policy), *(expression for _, expression in match.conditions), *keys])
    tables = [_FILLED_LATER, *([_FILLED_LATER_FOR_USERS] if is_users or reads_object(match.conditions) else [])]
    filled = {field for table in tables for plural in table if plurals & {plural, ANY} for field in table[plural]}
    read = {*filled, *_ALWAYS_FILLED_LATER} & {*re.findall(r"\w+", _HARMLESS.sub("", text))}
    return sorted([*read, *(label for label in JOB_LABELS if plurals & {"jobs", ANY} and label in text)])


def _gate_text(policy: Policy) -> str:
    if isinstance(policy.options.gate, str) or isinstance(gate := policy.body.gate, str):
        return str(policy.options.gate)
    return " ".join([*(check.passes for check in gate.checks), *(text for _, text in gate.variables)])
