"""The specs of a ValidatingAdmissionPolicy and of its binding. An unknown field is an error, as it is for kubectl."""

from typing import Annotated, Any, Literal

import msgspec

_NOT_EMPTY = msgspec.Meta(min_length=1)
Names = Annotated[list[str], _NOT_EMPTY]
Action = Literal["Deny", "Warn", "Audit"]


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Requirement(_Strict):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = []

    def __post_init__(self) -> None:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn take a list of values; Exists and DoesNotExist take none")


class LabelSelector(_Strict):
    match_labels: dict[str, str] = {}
    match_expressions: list[Requirement] = []


class ResourceRule(_Strict):
    api_groups: Names
    api_versions: Names
    resources: Names
    operations: Annotated[list[Literal["CREATE", "UPDATE", "DELETE", "CONNECT", "*"]], _NOT_EMPTY]
    resource_names: list[str] = []
    scope: Literal["Cluster", "Namespaced", "*"] = "*"


class MatchResources(_Strict):
    resource_rules: list[ResourceRule] = []
    exclude_resource_rules: list[ResourceRule] = []
    namespace_selector: LabelSelector = msgspec.field(default_factory=LabelSelector)
    object_selector: LabelSelector = msgspec.field(default_factory=LabelSelector)
    match_policy: Literal["Exact", "Equivalent"] = "Equivalent"


class ParamKind(_Strict):
    api_version: str
    kind: str


class ParamRef(_Strict):
    parameter_not_found_action: Literal["Allow", "Deny"]
    name: str = ""
    namespace: str = ""
    selector: LabelSelector | None = None

    def __post_init__(self) -> None:
        if bool(self.name) == (self.selector is not None):
            raise ValueError("give either name or selector")


class PolicySpec(_Strict):
    match_constraints: MatchResources
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    param_kind: ParamKind | None = None
    # These are checked as they are compiled.
    match_conditions: list[Any] = []
    variables: list[Any] = []
    validations: list[Any] = []
    audit_annotations: list[Any] = []

    def __post_init__(self) -> None:
        if not self.match_constraints.resource_rules:
            raise ValueError("add matchConstraints.resourceRules")
        if not (self.validations or self.audit_annotations):
            raise ValueError("add validations or auditAnnotations")


class BindingSpec(_Strict):
    policy_name: str
    validation_actions: Annotated[list[Action], _NOT_EMPTY]
    param_ref: ParamRef | None = None
    match_resources: MatchResources = msgspec.field(default_factory=MatchResources)

    def __post_init__(self) -> None:
        if {"Deny", "Warn"} <= set(self.validation_actions):
            raise ValueError("validationActions cannot hold both Deny and Warn; remove one")
