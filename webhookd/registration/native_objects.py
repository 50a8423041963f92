"""The MutatingAdmissionPolicy, its bindings and the entry that turns it on, with every default spelt out."""

from collections.abc import Sequence

from webhookd.cel.writing import literal
from webhookd.installation.names import CONFIGURATION_KINDS, Installation
from webhookd.installation.stored_entries import NATIVE
from webhookd.kube.objects import Object
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL
from webhookd.registration.native_plan import NATIVE_RESOURCES, NativePlan

POLICY, BINDING = "MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"
# A label that the leader adds to its Lease inside a dry run. The policy answers by setting it to its digest.
PROBE = "webhookd/native"


def switch_entry(plan: NativePlan, installation: Installation) -> Object:
    """It has no rules. The policy acts only while it is there, so whatever removes our entries stops that too."""
    return {
        "name": installation.entry_name(f"{NATIVE}-{plan.digest}"),
        "admissionReviewVersions": ["v1"],
        "clientConfig": installation.client_config(
            "/".join(["/mutate", plan.digest, *plan.applied, f"{NATIVE}.{plan.digest}"])
        ),
        "matchPolicy": "Equivalent",
        "namespaceSelector": {"matchExpressions": [_namespaces("In", [installation.namespace])]},
        "objectSelector": {},
        "failurePolicy": "Ignore",
        "timeoutSeconds": 1,
        "sideEffects": "None",
        "reinvocationPolicy": "Never",
    }


def native_specs(
    plan: NativePlan, installation: Installation, excluded: Sequence[str]
) -> dict[tuple[str, str], Object]:
    """By kind and name. The probe's binding is last, so that its answer shows that the API server has the others."""
    rules = [_rule(group, plural, "CREATE") for group, plural in NATIVE_RESOURCES if plural in plan.plurals]
    lease = _rule("coordination.k8s.io", "leases", "UPDATE") | {"resourceNames": [installation.name]}
    is_probe = 'request.resource.resource == "leases"'
    is_switched_on = (
        f"params.?webhooks.orValue([]).exists(w, w.name == {literal(switch_entry(plan, installation)['name'])})"
    )
    answer = f'[JSONPatch{{op: "add", path: "/metadata/labels/{PROBE.replace("/", "~1")}", value: "{plan.digest}"}}]'
    # Each step costs a copy of the object, so the probe shares the first.
    steps = [f"{is_probe} ? {answer} :\n{plan.steps[0]}", *plan.steps[1:]]
    policy = {
        "failurePolicy": "Ignore",  # the backstop refuses what it misses
        "reinvocationPolicy": "IfNeeded",
        "paramKind": {"apiVersion": "admissionregistration.k8s.io/v1", "kind": CONFIGURATION_KINDS["mutate"]},
        "matchConstraints": _matching([*rules, lease], {}, {}),
        "matchConditions": [
            {"name": "registered", "expression": f"{is_probe} || {is_switched_on} && ({plan.condition})"}
        ],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": step}} for step in steps],
    }

    def binding(own_rules: list[Object], namespaces: Object, objects: Object) -> Object:
        return {
            "policyName": installation.name,
            "paramRef": {"name": installation.name, "parameterNotFoundAction": "Allow"},
            "matchResources": _matching(own_rules, {"matchExpressions": [namespaces]}, objects),
        }

    is_labelled = {"matchExpressions": [{"key": PROBE, "operator": "Exists"}]}
    return {
        (POLICY, installation.name): policy,
        (BINDING, installation.name): binding(rules, _namespaces("NotIn", [installation.namespace, *excluded]), {}),
        (BINDING, f"{installation.name}-probe"): binding(
            [lease], _namespaces("In", [installation.namespace]), is_labelled
        ),
    }


def _rule(group: str, plural: str, operation: str) -> Object:
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "resources": [plural],
        "operations": [operation],
        "scope": "Namespaced",
    }


def _namespaces(operator: str, names: Sequence[str]) -> Object:
    return {"key": NAMESPACE_NAME_LABEL, "operator": operator, "values": sorted(set(names))}


def _matching(rules: list[Object], namespaces: Object, objects: Object) -> Object:
    return {
        "resourceRules": rules,
        "namespaceSelector": namespaces,
        "objectSelector": objects,
        "matchPolicy": "Equivalent",
    }
