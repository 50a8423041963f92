"""Judging a request by one ValidatingAdmissionPolicy and one binding, with the API server's own messages."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple

from webhookd.admission.review import Review
from webhookd.cel.errors import CelError, Interrupted, TooMuchWork, Unknown
from webhookd.cel.meter import Meter
from webhookd.cel.values import type_name
from webhookd.engine.cel_inputs import Inputs, namespace_input
from webhookd.engine.cel_rules import conditions_hold, error_message
from webhookd.engine.cel_running import TOTAL_UNITS
from webhookd.kube.builtin_resources import EXEMPT_GROUP
from webhookd.kube.objects import Object, labels_of, metadata_of
from webhookd.native.definitions import ASSUMED_BINDING, NativeBinding, NativePolicy
from webhookd.native.matching import all_of, selector_of, selects
from webhookd.native.schema import ParamKind
from webhookd.policy.context import ClusterView

_NEVER_JUDGED = (
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
    "mutatingadmissionpolicies",
    "mutatingadmissionpolicybindings",
)
_LONGEST_SECONDS = 30
_OUT_OF_BUDGET = "validation failed due to running out of cost budget, no further validation rules will be run"
_NOT_FOUND = "no params found for policy binding with `Deny` parameterNotFoundAction"


class Parameters(NamedTuple):
    """The objects of a paramKind that were given. Each that is namespaced has its namespace filled in."""

    objects: list[Object]
    are_namespaced: bool
    kind_is_known: bool = True


@dataclass
class Findings:
    matched: bool = False
    denials: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    audited: list[str] = field(default_factory=list)
    annotations: list[tuple[str, str]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why the API server might say more
    notes: list[str] = field(default_factory=list)
    may_deny: bool = False


async def judge(
    policy: NativePolicy,
    binding: NativeBinding,
    review: Review,
    cluster: ClusterView,
    parameters_of: Callable[[ParamKind], Parameters],
) -> Findings:
    resource = review.attributes.resource
    matches = (policy.spec.match_constraints, binding.spec.match_resources)
    selected = all_of(*[await selects(match, review, cluster) for match in matches])
    if selected is False or (resource.group == EXEMPT_GROUP and resource.resource in _NEVER_JUDGED):
        return Findings()
    run = _Run(policy, binding, review, namespace_input(review, await cluster.namespace(review.attributes.namespace)))
    try:
        if not (chosen := _parameters(policy, binding, review, parameters_of)):
            run.findings.notes.append(
                f"{policy.name} allows it, since the sources hold no parameter for {binding.name}"
            )
        for params in chosen:
            run.evaluate(params)
    except Unknown as unknown:
        run.doubt(unknown)
    except CelError as error:
        run.deny_unless_ignored(f"failed to configure binding: {error}")
    found = run.findings
    # If it may not apply, only a pass is certain.
    if isinstance(selected, Unknown) and (found.denials or found.warnings or found.audited or found.doubts):
        return Findings(matched=True, doubts=[str(selected)], may_deny=found.may_deny or bool(found.denials))
    return found


def _parameters(
    policy: NativePolicy, binding: NativeBinding, review: Review, parameters_of: Callable[[ParamKind], Parameters]
) -> list[Any]:
    if not (kind := policy.spec.param_kind):
        return [None]
    given = parameters_of(kind)
    if not given.kind_is_known:
        raise Unknown(f"its paramKind {kind.kind} in {kind.api_version} is not known; give its CRD, or an object of it")
    if not (wanted := binding.spec.param_ref):
        if binding.name == ASSUMED_BINDING:
            raise Unknown(f"it takes a {kind.kind} as its parameter; give a binding with a paramRef")
        return [None]
    namespace = (wanted.namespace or review.attributes.namespace) if given.are_namespaced else ""
    if given.are_namespaced and not namespace:
        raise CelError("cannot use namespaced paramRef in policy binding that matches cluster-scoped resources")
    if wanted.namespace and not given.are_namespaced:
        raise CelError("paramRef.namespace must not be provided for a cluster-scoped `paramKind`")
    chosen = [
        obj
        for obj in given.objects
        if metadata_of(obj).get("namespace", "") == namespace
        and (
            selector_of(wanted.selector).matches(labels_of(obj))
            if wanted.selector
            else metadata_of(obj).get("name") == wanted.name
        )
    ]
    if not chosen and wanted.parameter_not_found_action == "Deny":
        raise CelError(_NOT_FOUND)
    return chosen


class _Run:
    def __init__(self, policy: NativePolicy, binding: NativeBinding, review: Review, given: dict[str, Any]) -> None:
        self.findings = Findings(matched=True)
        self._policy = policy
        self._actions = binding.spec.validation_actions
        self._review = review
        self._given = given
        self._ignores_errors = policy.spec.failure_policy == "Ignore"

    def evaluate(self, params: Any) -> None:
        rules, meter = self._policy.rules, Meter(TOTAL_UNITS, monotonic() + _LONGEST_SECONDS)
        try:
            # Match conditions are given no Namespace.
            inputs = Inputs(self._review, meter, rules.variables, {"namespaceObject": None, "params": params})
            if not conditions_hold(self._policy.conditions, inputs):
                return
            inputs = Inputs(self._review, meter, rules.variables, {**self._given, "params": params})
            for failed in rules.failures(inputs):
                if isinstance(failed.error, Unknown):
                    self.doubt(failed.error)
                elif not (failed.error and self._ignores_errors):
                    self._act(failed.message)
            self._annotate(inputs)
        except Unknown as unknown:
            self.doubt(unknown)
        except (CelError, Interrupted) as error:
            if not self._ignores_errors:
                self._act(_OUT_OF_BUDGET if isinstance(error, Interrupted) else str(error))

    def doubt(self, unknown: Unknown) -> None:
        self.findings.doubts.append(str(unknown))
        self.findings.may_deny |= "Deny" in self._actions

    def deny_unless_ignored(self, message: str) -> None:
        """Such errors deny whatever the binding's actions are."""
        if not self._ignores_errors:
            self.findings.denials.append(message)

    def _act(self, message: str) -> None:
        found = self.findings
        for action in self._actions:
            {"Deny": found.denials, "Warn": found.warnings, "Audit": found.audited}[action].append(message)

    def _annotate(self, inputs: Inputs) -> None:
        for key, program in self._policy.annotations.items():
            try:
                value = program.evaluate(inputs, inputs.meter)
            except Unknown as unknown:
                self.findings.doubts.append(str(unknown))
                self.findings.may_deny |= not self._ignores_errors  # it may fail, which denies
            except (CelError, TooMuchWork) as error:
                self.deny_unless_ignored(error_message(program, error))
            else:
                if type(value) is str and value.strip():
                    self.findings.annotations.append((key, value.strip()))
                elif not isinstance(value, str | None):
                    self.deny_unless_ignored(f"valueExpression '{program.source}' gives a {type_name(value)}, not text")
