"""ValidatingAdmissionPolicies as loaded: compiled, paired with their bindings, and beside their parameter objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from webhookd.engine.cel_inputs import REVIEW_INPUTS
from webhookd.engine.cel_rules import Rules, compile_item, read_items
from webhookd.errors import LoadError, OptionError, suggest
from webhookd.kube.objects import Object, metadata_of
from webhookd.native.schema import BindingSpec, PolicySpec

# With no binding in the sources, a policy is tried under this one.
ASSUMED_BINDING = "(none)"
_CONTEXT_KINDS = ("Namespace", "CustomResourceDefinition")


class NativePolicy:
    def __init__(self, name: str, spec: PolicySpec, origin: str) -> None:
        """Raises OptionError."""
        self.name, self.spec, self.origin = name, spec, origin
        declared = {**REVIEW_INPUTS, "authorizer": None, **({"params": None} if spec.param_kind else {})}
        self.rules = Rules(spec.variables, spec.validations, declared)
        for index, validation in enumerate(self.rules.validations):
            if validation.field:
                raise OptionError("validations", "unknown key 'field'; only `use: cel` has it", (index, "field"))
        self.conditions = [
            compile_item("matchConditions", index, "expression", item["expression"], declared)
            for index, item in enumerate(read_items("matchConditions", spec.match_conditions, ("name", "expression")))
        ]
        annotations = read_items("auditAnnotations", spec.audit_annotations, ("key", "valueExpression"))
        self.annotations = {
            item["key"]: compile_item(
                "auditAnnotations", index, "valueExpression", item["valueExpression"].strip(), self.rules.declarations
            )
            for index, item in enumerate(annotations)
        }


class NativeBinding(NamedTuple):
    name: str
    spec: BindingSpec
    origin: str


@dataclass(frozen=True, eq=False)
class OtherObject:
    """A parameter object, or a Namespace or a CRD that says something about the cluster."""

    obj: Object
    origin: str


@dataclass(frozen=True)
class NativeSet:
    bound: Sequence[tuple[NativePolicy, NativeBinding]]
    objects: Sequence[Object]
    notes: Sequence[str]
    origin: str  # of the first policy


def native_set(items: Sequence[Any]) -> NativeSet:
    """Raises LoadError."""
    policies = _by_name(item for item in items if isinstance(item, NativePolicy))
    bindings = _by_name(item for item in items if isinstance(item, NativeBinding))
    others = [item for item in items if isinstance(item, OtherObject)]
    for binding in bindings.values():
        if (name := binding.spec.policy_name) not in policies:
            raise LoadError(f"{binding.origin}: the binding is for an unknown policy {name!r}{suggest(name, policies)}")
    if not policies:
        raise LoadError(f"{others[0].origin}: not a policy file, which starts with `policies:` or `exceptions:`")
    kinds = {policy.spec.param_kind.kind for policy in policies.values() if policy.spec.param_kind}
    notes = [
        f"{other.origin}: no policy takes a {other.obj['kind']} as its parameter, so "
        f"{metadata_of(other.obj).get('name')} is not used"
        for other in others
        if other.obj["kind"] not in (*kinds, *_CONTEXT_KINDS)
    ]
    bound = []
    for policy in policies.values():
        own = [binding for binding in bindings.values() if binding.spec.policy_name == policy.name]
        if not own:
            notes.append(f"{policy.origin}: {policy.name} has no binding, so it is tried as if it were bound with Deny")
            own = [NativeBinding(ASSUMED_BINDING, BindingSpec(policy.name, ["Deny"]), policy.origin)]
        bound += [(policy, binding) for binding in own]
    return NativeSet(bound, [other.obj for other in others], notes, bound[0][0].origin)


def _by_name(items: Iterable[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for item in items:
        if (first := found.setdefault(item.name, item)) is not item:
            raise LoadError(f"{item.origin}: two are named {item.name!r}, the other at {first.origin}; rename one")
    return found
