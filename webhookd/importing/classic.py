"""Kyverno's ClusterPolicy and Policy. Each rule becomes a policy, since a PolicyException names rules."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from webhookd.importing.conditions import decide
from webhookd.importing.drafts import (
    Draft,
    Expression,
    Piece,
    Validation,
    copied_rules,
    drafts_of,
    generated_rule,
    preview_option,
)
from webhookd.importing.exactness import LeftOut, Strict, differs, noting_differences, shaped, without_unset
from webhookd.importing.kinds import Kinds
from webhookd.importing.logic import Logic, all_of, negated, written
from webhookd.importing.matching import Filters, Scope, Write, kind_parts
from webhookd.importing.mutating import patch_of
from webhookd.importing.pod_security import pod_security_of
from webhookd.importing.validating import Checks, judged, message_of, subject_of, variables_for, with_context
from webhookd.kube.objects import Object, annotations_of, metadata_of

Action = Literal["Audit", "Enforce", "audit", "enforce"]
_AUTOGEN = "pod-policies.kyverno.io/autogen-controllers"
_NO_MATCH = {
    "generate": ("it generates objects", "a leader task"),
    "verifyImages": ("it verifies images", "verify-images"),
    "manifests": ("it verifies signed manifests", ""),
    "assert": ("it has an assertion tree", "a CEL rule"),
}


class _Override(Strict):
    action: Action
    namespaces: list[str]


class _Cel(Strict):
    expressions: list[Validation]
    variables: list[Expression] = []
    audit_annotations: list[Any] = []
    generate: bool = False  # asks for a ValidatingAdmissionPolicy with the same meaning


class _Validate(Checks):
    message: str = ""
    cel: _Cel | None = None
    pod_security: Any = None
    failure_action: Action | None = None
    failure_action_overrides: list[_Override] | None = None
    allow_existing_violations: bool = True


class _Rule(Strict):
    name: str
    match: Filters
    exclude: Filters = msgspec.field(default_factory=Filters)
    context: list[dict[str, Any]] = []
    preconditions: Any = None
    cel_preconditions: list[Expression] = []
    validate: _Validate | None = None
    mutate: dict[str, Any] | None = None
    skip_background_requests: bool = True
    report_properties: Any = None
    generate: Any = None  # empty, or it was left out before


class Webhook(Strict):
    failure_policy: Literal["Fail", "Ignore"] | None = None
    timeout_seconds: int | None = None
    match_conditions: list[Expression] = []


class _Spec(Strict):
    rules: list[_Rule]
    validation_failure_action: Action = "Audit"
    validation_failure_action_overrides: list[_Override] = []
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    webhook_timeout_seconds: int | None = None
    webhook_configuration: Webhook = msgspec.field(default_factory=Webhook)
    apply_rules: Literal["All", "One"] = "All"
    admission: bool = True
    background: bool = True
    emit_warning: bool = False
    # These concern only features that are left out.
    schema_validation: bool = True
    generate_existing: bool = False
    generate_existing_on_policy_update: bool = False
    mutate_existing_on_policy_update: bool = False
    use_server_side_apply: bool = False


def from_classic(obj: Object, kinds: Kinds, workloads: str) -> list[Draft]:
    given = without_unset(obj.get("spec"))
    for rule in given.get("rules") or () if isinstance(given, dict) else ():
        for part in (rule, rule.get("validate")) if isinstance(rule, dict) else ():
            for key in (key for key in _NO_MATCH if isinstance(part, dict) and _has_content(part.get(key))):
                raise LeftOut(*_NO_MATCH[key])
    spec, metadata = shaped(_without_nulls(given), _Spec, "spec"), metadata_of(obj)
    if not spec.admission or (spec.apply_rules == "One" and spec.rules[1:]):
        raise LeftOut(
            "it stops at its first rule" if spec.admission else "it runs only in the background", "mode: audit"
        )
    if obj["kind"] == "Policy" and not metadata.get("namespace"):
        raise LeftOut("it is a Policy with no namespace", "add metadata.namespace")
    controllers = annotations_of(obj).get(_AUTOGEN) if _can_generate(spec) else "none"
    drafts = []
    for rule in spec.rules:
        scope = Scope(rule.match, rule.exclude, kinds, metadata["namespace"] if obj["kind"] == "Policy" else "")
        pieces = _Translator(spec, rule, scope, controllers, workloads).pieces()
        drafts += drafts_of(
            f"{metadata['name']}-{rule.name}" if spec.rules[1:] else metadata["name"], pieces, rule.name
        )
    return drafts


def _has_content(given: Any) -> bool:
    """An older Kyverno stores empty blocks in every rule."""
    return any(map(_has_content, given.values())) if isinstance(given, dict) else bool(given)


def _without_nulls(given: Any) -> Any:
    """In a pattern, a patch or a condition, null means something."""
    if isinstance(given, list):
        return list(map(_without_nulls, given))
    if not isinstance(given, dict):
        return given
    kept = ("pattern", "anyPattern", "mutate", "preconditions", "conditions", "context")
    return {key: item if key in kept else _without_nulls(item) for key, item in without_unset(given).items()}


def _can_generate(spec: _Spec) -> bool:
    """Whether Kyverno copies the rules on Pods to their controllers."""
    for rule in spec.rules:
        for resources in (one.resources for one in (*rule.match.listed, *rule.exclude.listed)):
            is_mixed = resources.kinds[1:] and any(kind_parts(kind)[2] == "Pod" for kind in resources.kinds)
            if is_mixed or resources.name or resources.names or resources.annotations or resources.selector is not None:
                return False
    return not any("patchesJson6902" in (rule.mutate or {}) for rule in spec.rules)


class _Translator:
    def __init__(self, spec: _Spec, rule: _Rule, scope: Scope, controllers: str | None, workloads: str) -> None:
        self._spec, self._rule, self._scope = spec, rule, scope
        self._controllers, self._workloads = controllers, workloads

    def pieces(self) -> Iterator[Piece]:
        spec, rule, webhook = self._spec, self._rule, self._spec.webhook_configuration
        if bool(rule.validate) == _has_content(rule.mutate):
            raise LeftOut(f"the rule {rule.name} does not have exactly one of validate and mutate")
        common: Object = (
            {"failurePolicy": "Ignore"} if (webhook.failure_policy or spec.failure_policy) == "Ignore" else {}
        )
        common |= (
            {"timeoutSeconds": seconds} if (seconds := webhook.timeout_seconds or spec.webhook_timeout_seconds) else {}
        )
        common |= {"matchConditions": msgspec.to_builtins(webhook.match_conditions)} if webhook.match_conditions else {}
        common |= {} if spec.background or rule.mutate else {"audit": False}
        for write in self._scope.writes():
            options, applies = self._scope.of(write)
            for mode, is_in_mode in self._modes(write) if applies is not False else ():
                here = all_of(applies, is_in_mode)
                item = self._validator(rule.validate, write, here) if rule.validate else self._mutator(write, here)
                if item and here is not False:
                    body = {"with": item.pop("with")}
                    whole = {"use": "", "mode": mode} | options | common | item | body
                    yield Piece(write.kind.resource, write.operation, whole, write.kind[:2])

    def _modes(self, write: Write) -> Iterator[tuple[str, Logic]]:
        """The first that applies counts: the rule's overrides, its action, the policy's overrides, its action."""
        if not (validate := self._rule.validate):
            yield "enforce", True
            return
        spec, left = self._spec, list[Logic]()
        of_all_rules = () if validate.failure_action else spec.validation_failure_action_overrides
        overrides = [*(validate.failure_action_overrides or ()), *of_all_rules]
        for action, names in [*((one.action, one.namespaces) for one in overrides), (None, list[str]())]:
            is_named = not action or (write.kind.namespaced and write.in_namespaces(names))
            mode = (action or validate.failure_action or spec.validation_failure_action).lower()
            yield "warn" if mode == "audit" and spec.emit_warning else mode, all_of(*left, is_named)
            left.append(negated(is_named))

    def _validator(self, validate: _Validate, write: Write, applies: Logic) -> Object | None:
        rule = self._rule
        if (validate.cel or validate.pod_security) and (rule.context or validate.pattern or validate.deny):
            raise LeftOut(f"the rule {rule.name} mixes ways to validate, or has a context beside CEL")
        item: Object | None
        if validate.cel:
            item = self._from_cel(validate.cel, write, applies)
        elif rule.cel_preconditions:
            raise LeftOut(f"the rule {rule.name} has celPreconditions but no CEL")
        elif validate.pod_security:
            item = self._from_pod_security(validate, write, applies)
        else:
            item = self._from_checks(validate, write, applies)
        if item and write.kind.is_pod and write.operation != "DELETE":
            if self._controllers not in (None, "none"):
                differs(f"every kind of workload is judged, and not only {self._controllers}")
            item |= preview_option(self._controllers != "none", self._workloads)
        return item

    def _exact_preconditions(self, write: Write) -> Logic:
        with noting_differences() as found:
            wanted = decide(
                self._rule.preconditions, with_context(self._rule.context, variables_for(write)), "preconditions"
            )
        if found or wanted.fails is not False:
            raise LeftOut(
                "its preconditions may fail, or cannot be said exactly", "cel-patch with `when`, or a CEL rule"
            )
        return wanted.holds

    def _from_cel(self, cel: _Cel, write: Write, applies: Logic) -> Object | None:
        conditions = [one.expression for one in self._rule.cel_preconditions]
        if write.operation == "DELETE" and not self._scope.names_operations and "DELETE" not in str([conditions, cel]):
            differs("deletions are not judged, since it names no operations and `object` is null then")
            return None
        if cel.audit_annotations:
            differs("its auditAnnotations are dropped")
        message = self._rule.validate.message if self._rule.validate else ""
        validations = [msgspec.structs.replace(one, message=one.message or message) for one in cel.expressions]
        if (applies := all_of(applies, self._exact_preconditions(write))) is False:
            return None
        return {"use": "cel", "with": copied_rules(applies, conditions, cel.variables, validations)}

    def _from_pod_security(self, validate: _Validate, write: Write, applies: Logic) -> Object | None:
        if write.operation == "DELETE":
            return None
        if not write.kind.is_pod or all_of(applies, self._exact_preconditions(write)) is not True:
            raise LeftOut("its podSecurity has a scope that no option can say", "pod-security, with exceptions")
        existing = {} if validate.allow_existing_violations else {"allowExisting": False}
        return {"use": "pod-security", **existing, "with": pod_security_of(validate.pod_security)}

    def _from_checks(self, validate: _Validate, write: Write, applies: Logic) -> Object | None:
        rule = self._rule

        def admitted(write: Write) -> tuple[Logic, Logic]:
            scope = with_context(rule.context, variables_for(write))
            holds, fails = judged(validate, rule.preconditions, scope, subject_of(write), write)
            return all_of(negated(fails), holds), fails

        admits, fails = admitted(write)
        message = validate.message or f"the rule {rule.name} is not met"
        if not (parameters := generated_rule(applies, admits, message_of(message, variables_for(write)))):
            return None
        # Kyverno forgives an update if the old object would be refused as a new one, though not for an error.
        forgives = validate.allow_existing_violations and {"CREATE", "UPDATE"} <= {
            write.operation,
            *self._others(write),
        }
        # It finds no match for the old object if the rule has preconditions, or is for certain users.
        forgives = forgives and rule.preconditions is None and not any(one.subjects for one in rule.match.listed)
        if forgives and write.operation != "DELETE":
            as_new, as_update = (admitted(write._replace(operation=one))[0] for one in ("CREATE", "UPDATE"))
            if as_new == as_update and fails is False:
                return {"use": "cel", "allowExisting": True, "with": parameters}
            if True not in (as_new, as_update):
                differs("an update is refused even if the old object broke the rule too")
        return {"use": "cel", "with": parameters}

    def _others(self, write: Write) -> Iterator[str]:
        """Yield the operations on the same resource that the rule matches."""
        for operation in write.kind.operations:
            if self._scope.of(write._replace(operation=operation))[1] is not False:
                yield operation

    def _mutator(self, write: Write, applies: Logic) -> Object | None:
        if write.operation not in ("CREATE", "UPDATE"):
            return None
        steps = patch_of(self._rule.mutate or {}, write.object)
        if (when := all_of(applies, self._exact_preconditions(write))) is False:
            return None
        if write.kind.is_pod and self._controllers != "none":
            differs("Pods are changed, but not their controllers' templates")
        return {"use": "cel-patch", "with": ({} if when is True else {"when": written(when)}) | steps}
