"""Translating Kyverno's ValidatingPolicy, which is like a ValidatingAdmissionPolicy joined with its binding."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Literal

import msgspec

from webhookd.errors import LoadError
from webhookd.field_paths import follow
from webhookd.importing.classic import Webhook
from webhookd.importing.drafts import (
    Draft,
    Expression,
    Piece,
    Validation,
    bracketed,
    copied_rules,
    drafts_of,
    preview_option,
)
from webhookd.importing.exactness import LeftOut, Strict, differs, shaped
from webhookd.importing.logic import Logic, all_of, any_of, negated
from webhookd.importing.places import matches_any
from webhookd.kube.builtin_resources import BY_PLURAL, OWN_GROUPS
from webhookd.kube.objects import Object, metadata_of, without_nulls
from webhookd.kube.resources import parse_resource


class _Rule(Strict):
    api_groups: list[str]
    api_versions: list[str]
    resources: list[str]
    operations: list[Literal["CREATE", "UPDATE", "DELETE", "CONNECT", "*"]]
    resource_names: list[str] = []
    scope: Literal["*", "Namespaced", "Cluster"] = "*"


class _Match(Strict):
    resource_rules: list[_Rule]
    exclude_resource_rules: list[_Rule] = []
    namespace_selector: dict[str, Any] = {}
    object_selector: dict[str, Any] = {}
    match_policy: Literal["Equivalent"] = "Equivalent"


class _Spec(Strict):
    match_constraints: _Match
    validations: list[Validation]
    variables: list[Expression] = []
    match_conditions: list[Expression] = []
    validation_actions: list[Literal["Deny", "Audit", "Warn"]] = []
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    webhook_configuration: Webhook = msgspec.field(default_factory=Webhook)
    audit_annotations: list[Any] = []
    evaluation: dict[str, Any] = {}
    autogen: dict[str, Any] = {}


def from_validating_policy(obj: Object, excepted: Sequence[Sequence[str]], workloads: str) -> list[Draft]:
    """`excepted` has the conditions of each of its PolicyExceptions."""
    evaluation = follow(obj, "spec.evaluation")[1]
    if follow(evaluation, "mode")[1] not in (None, "Kubernetes") or follow(evaluation, "admission.enabled")[1] is False:
        raise LeftOut("it does not run at admission", "mode: audit")
    spec, metadata = shaped(without_nulls(obj.get("spec") or {}), _Spec, "spec"), metadata_of(obj)
    match, actions = spec.match_constraints, spec.validation_actions or ["Deny"]
    if spec.audit_annotations:
        differs("its auditAnnotations are dropped")
    options: Object = {
        "use": "cel",
        "mode": "enforce" if "Deny" in actions else "warn" if "Warn" in actions else "audit",
    }
    if obj["kind"].startswith("Namespaced"):
        if not metadata.get("namespace"):
            raise LeftOut("it has no namespace", "add metadata.namespace")
        options["namespaces"] = [metadata["namespace"]]
    selectors = {"namespaceSelector": match.namespace_selector, "objectSelector": match.object_selector}
    options |= {key: selector for key, selector in selectors.items() if any(selector.values())}
    options |= {"failurePolicy": "Ignore"} if spec.failure_policy == "Ignore" else {}
    options |= {"timeoutSeconds": seconds} if (seconds := spec.webhook_configuration.timeout_seconds) else {}
    options |= {"audit": False} if follow(spec.evaluation, "background.enabled")[1] is False else {}
    conditions = [one.expression for one in spec.match_conditions]
    conditions += (f"!({' && '.join(map(bracketed, listed)) or 'true'})" for listed in excepted)
    pieces = []
    for resource, operation in dict.fromkeys(write for rule in match.resource_rules for write in _writes_of(rule)):
        included, excluded = (
            any_of(*(_covers(rule, resource, operation) for rule in rules))
            for rules in (match.resource_rules, match.exclude_resource_rules)
        )
        is_outside = "namespaces" in options and parse_resource(resource).namespaced is False
        if (applies := all_of(included, negated(excluded), not is_outside)) is not False:
            is_previewed = resource == "pods" and operation != "DELETE"
            preview = preview_option(_is_generated(spec), workloads) if is_previewed else {}
            rules = copied_rules(applies, conditions, spec.variables, spec.validations)
            pieces.append(Piece(resource, operation, options | preview | {"with": rules}))
    return drafts_of(metadata["name"], pieces)


def _is_generated(spec: _Spec) -> bool:
    """Whether Kyverno copies it to the controllers of Pods."""
    match, controllers = spec.match_constraints, follow(spec.autogen, "podControllers.controllers")[1]
    is_narrowed = any(match.namespace_selector.values()) or any(match.object_selector.values())
    only_pods = [(one.api_groups, one.api_versions, one.resources, one.resource_names) for one in match.resource_rules]
    if is_narrowed or match.exclude_resource_rules or only_pods != [([""], ["v1"], ["pods"], [])] or controllers == []:
        return False
    if controllers:
        differs("every kind of workload is judged, and not only the controllers that it lists")
    return True


def _writes_of(rule: _Rule) -> Iterator[tuple[str, str]]:
    for group, version, name in product(rule.api_groups, rule.api_versions, rule.resources):
        plural, slash, subresource = name.partition("/")
        if "*" in name or group == "*":
            raise LeftOut("it matches resources by a wildcard", 'list them; `resources: ["*"]` covers namespaced ones')
        built_in = BY_PLURAL.get((group, plural))
        if group in OWN_GROUPS and not (built_in and version in ("*", *built_in.versions)):
            continue  # a rule is every combination of its lists, and most of those do not exist
        is_usual = built_in and version in ("*", built_in.version) and parse_resource(plural).group == group
        named = plural if is_usual else ".".join(part for part in (plural, version, group) if part not in ("", "*"))
        try:
            resource = parse_resource(named := named + slash + subresource)
        except LoadError as error:
            raise LeftOut(str(error)) from None
        yield from ((named, one) for one in resource.possible_operations if {"*", one} & {*rule.operations})


def _covers(rule: _Rule, named: str, operation: str) -> Logic:
    resource = parse_resource(named)
    wanted = (resource.group, rule.api_groups), (operation, rule.operations), (resource.rule_name, rule.resources)
    if not all({"*", one} & {*listed} for one, listed in wanted):
        return False
    if rule.scope != "*" and resource.namespaced is None:
        differs(f"{named} are taken to have the scope {rule.scope}")
    elif rule.scope != "*" and resource.namespaced != (rule.scope == "Namespaced"):
        return False
    return not rule.resource_names or matches_any('request.?name.orValue("")', rule.resource_names)
