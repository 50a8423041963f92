"""Translating a Gatekeeper constraint whose template has CEL. Its parameters become a constant."""

import json
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from webhookd.field_paths import follow
from webhookd.importing.drafts import Draft, Expression, Piece, Validation, copied_rules, drafts_of
from webhookd.importing.exactness import LeftOut, Strict, shaped
from webhookd.importing.kinds import Kind, Kinds
from webhookd.importing.logic import Logic, all_of, negated
from webhookd.importing.matching import Write, selected_by
from webhookd.importing.places import has_wildcard
from webhookd.kube.custom_resources import apply_schema
from webhookd.kube.objects import Object, mappings_in, metadata_of, without_nulls

_MODES = {"deny": "enforce", "warn": "warn", "dryrun": "audit"}


class _Source(Strict):
    validations: list[Validation]
    variables: list[Expression] = []
    match_conditions: list[Expression] = []
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    generate_vap: bool = msgspec.field(default=False, name="generateVAP")


class _Kinds(Strict):
    api_groups: list[str] = []
    kinds: list[str] = []


class _Match(Strict):
    kinds: list[_Kinds] = []
    scope: Literal["*", "Namespaced", "Cluster"] = "*"
    name: str = ""
    namespaces: list[str] = []
    excluded_namespaces: list[str] = []
    label_selector: dict[str, Any] = {}
    namespace_selector: dict[str, Any] = {}
    source: Literal["All", "Original"] = "All"


class _Spec(Strict):
    match: _Match = msgspec.field(default_factory=_Match)
    parameters: Any = None
    enforcement_action: Literal["deny", "warn", "dryrun"] = "deny"


def kind_made_by(template: Object) -> str:
    return str(follow(template, "spec.crd.spec.names.kind")[1])


def from_constraint(obj: Object, template: Object | None, kinds: Kinds) -> list[Draft]:
    if not template:
        raise LeftOut("its ConstraintTemplate was not given", "give both")
    targets = mappings_in(template.get("spec"), "targets")
    engines = {one.get("engine"): one.get("source") for target in targets for one in mappings_in(target, "code")}
    if "K8sNativeValidation" not in engines:
        raise LeftOut("its template is in Rego", "a CEL rule, or Python")
    source = shaped(without_nulls(engines["K8sNativeValidation"]), _Source, "its template's source")
    spec = shaped(without_nulls(obj.get("spec") or {}), _Spec, "spec")
    schema, parameters = follow(template, "spec.crd.spec.validation.openAPIV3Schema")[1], spec.parameters
    if isinstance(parameters, dict) and follow(schema, "type")[1] == "object":
        parameters = apply_schema(parameters, schema, dict)  # the API server fills in its defaults
    if parameters is None and "null" not in str(source):
        parameters = {}  # only a test for null could tell the two apart, and this one can have a gate
    given = {"anyObject": "object", "params": _as_cel(parameters)}
    variables = [Expression(name=name, expression=text) for name, text in given.items()] + source.variables
    conditions, pieces = [one.expression for one in source.match_conditions], list[Piece]()
    operations = [one for target in targets for one in target.get("operations") or ("CREATE", "UPDATE")]
    for kind in _kinds_of(spec.match, kinds):
        options: Object = {"use": "cel", "mode": _MODES[spec.enforcement_action]}
        options |= {"failurePolicy": "Ignore"} if source.failure_policy == "Ignore" else {}
        options |= {"workloads": "off"} if kind.is_pod else {}
        applies = _applies(spec.match, Write(kind, "CREATE"), options)
        item = options | {"with": copied_rules(applies, conditions, variables, source.validations)}
        # Gatekeeper's webhook is called for these two, unless someone has changed it.
        pieces += (Piece(kind.resource, one, item) for one in ("CREATE", "UPDATE") if {"*", one} & {*operations})
    return drafts_of(metadata_of(obj)["name"], pieces)


def _as_cel(parameters: Any) -> str:
    text = json.dumps(parameters, ensure_ascii=False)
    return text if len(text) <= 100 else json.dumps(parameters, ensure_ascii=False, indent=2)


def _kinds_of(match: _Match, kinds: Kinds) -> Iterator[Kind]:
    for listed in match.kinds or [_Kinds()]:
        for name in listed.kinds or ["*"]:
            groups, found = listed.api_groups or ["*"], kinds.find("*", "*", name)
            wanted = [kind for kind in found if {"*", kind.group} & {*groups}]
            if not wanted:
                raise LeftOut(f"no {name} is known in the groups {groups}", "give its CRD, or correct apiGroups")
            yield from (kind for kind in wanted if match.scope in ("*", "Namespaced" if kind.namespaced else "Cluster"))


def _applies(match: _Match, write: Write, options: Object) -> Logic:
    """What an option can say goes there. For Gatekeeper, an object in no namespace is in every list of them."""
    tests = [write.is_named([match.name])] if match.name else []
    if match.label_selector:
        tests.append(selected_by(match.label_selector, write.metadata("labels")))
    is_namespace = write.kind.resource == "namespaces"
    if not (write.kind.namespaced or is_namespace):
        return all_of(*tests)
    if match.namespace_selector and is_namespace:
        tests.append(selected_by(match.namespace_selector, write.metadata("labels")))
    elif match.namespace_selector:
        options["namespaceSelector"] = match.namespace_selector
    for key, names in (("namespaces", match.namespaces), ("excludeNamespaces", match.excluded_namespaces)):
        if names and (is_namespace or has_wildcard("".join(names)) or "namespaces" in options):
            tests.append(write.in_namespaces(names) if key == "namespaces" else negated(write.in_namespaces(names)))
        elif names:
            options[key] = names
    return all_of(*tests)
