"""Small policies in Kyverno's and Gatekeeper's formats."""


def matching(*kinds, **more):
    return {"any": [{"resources": ({"kinds": list(kinds)} if kinds else {}) | more}]}


def denying(key, operator, value):
    return {"deny": {"conditions": {"all": [{"key": key, "operator": operator, "value": value}]}}}


def cluster_policy(validate, action="Enforce", name="sample", **more):
    rule = {"name": "rule", "match": matching("Pod"), "validate": validate} | more
    spec = {"validationFailureAction": action, "rules": [rule]}
    return {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": spec}


_PARAMETERS = {"key": {"type": "string"}, "other": {"type": "string", "default": "x-owner"}}
_LABELS = "variables.anyObject.metadata.?labels.orValue({})"
_HAS_LABEL = f"variables.params.key in {_LABELS} || variables.params.other in {_LABELS}"
TEMPLATE = {
    "apiVersion": "templates.gatekeeper.sh/v1",
    "kind": "ConstraintTemplate",
    "metadata": {"name": "labelled"},
    "spec": {
        "crd": {
            "spec": {
                "names": {"kind": "Labelled"},
                "validation": {"openAPIV3Schema": {"type": "object", "properties": _PARAMETERS}},
            }
        },
        "targets": [
            {"code": [{"engine": "K8sNativeValidation", "source": {"validations": [{"expression": _HAS_LABEL}]}}]}
        ],
    },
}
CONSTRAINT = {
    "apiVersion": "constraints.gatekeeper.sh/v1beta1",
    "kind": "Labelled",
    "metadata": {"name": "owned"},
    "spec": {
        "match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}], "excludedNamespaces": ["old-*"]},
        "parameters": {"key": "owner"},
    },
}
