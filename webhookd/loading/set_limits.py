"""The limits on a policy or an exception in a set. A tenant's PolicySet has stricter ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from webhookd.documents.parser import Document
from webhookd.installation.policy_sets import SetRules
from webhookd.kube.resources import Resource, parse_resource
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL, Requirement, Selector
from webhookd.policy.definition import Policy

# For one set: the bytes of its spec as JSON, its policies and its exceptions.
CLUSTER_CAPS, TENANT_CAPS = (64 * 1024, 100, 500), (16 * 1024, 20, 20)
_NOT_FOR_TENANTS = (
    "namespaces",
    "excludeNamespaces",
    "namespaceSelector",
    "matchConditions",
    "gate",
    "tenantExceptions",
)


def limited(policy: Policy, document: Document, item: dict[str, Any], namespace: str, rules: SetRules) -> Policy:
    """Return it as it may run. Raises LoadError."""
    rule = policy.needs.registries
    if rule and (rule.ca_file or rule.dockerconfigjson or rule.keyless):
        raise document.error(item, "with", "an object cannot name a file; put this policy in a policy file")
    if policy.body.is_from_library and not (policy.body.built_in or policy.body.uses):
        raise document.error(item, "with", "only Python could run this pattern; write it without lookarounds")
    if namespace:
        policy = _for_tenant(policy, document, item, namespace, rules.tenant_resources or ())
    judged = Requirement(NAMESPACE_NAME_LABEL, "NotIn", rules.excluded_namespaces)
    if not Selector((judged, *policy.match.namespace_selector.requirements)).could_match():
        raise document.error(
            item, "use", f"it selects only namespaces that are never judged ({', '.join(judged.values)})"
        )
    return policy


def _for_tenant(
    policy: Policy, document: Document, item: dict[str, Any], namespace: str, listed: Sequence[str]
) -> Policy:
    for key in (key for key in _NOT_FOR_TENANTS if key in item):
        raise document.error(item, key, f"{key}: a PolicySet cannot give it, and covers its own namespace; remove it")
    needs, allowed = policy.needs, [(one.group, one.plural) for one in map(parse_resource, listed)]
    if policy.mutates or needs.caches or needs.registries or needs.rights or policy.match.unselected_rules:
        problem = "a PolicySet takes only validators that read nothing but the object; ask for a ClusterPolicySet"
        raise document.error(item, "use", problem)
    for resource in policy.match.resources:
        if (resource.group, resource.plural) not in allowed or resource.subresource or resource.namespaced is False:
            problem = f"a PolicySet cannot judge {resource}; give `resources` from among {', '.join(listed)}"
            raise document.error(item, "resources", problem)
    if any({*operations} - {"CREATE", "UPDATE"} for _, operations in policy.match.rules):
        raise document.error(item, "operations", "operations: a PolicySet judges only CREATE and UPDATE")
    if policy.options.workloads == "enforce" and ("apps", "deployments") not in allowed:
        raise document.error(item, "workloads", "workloads: a PolicySet cannot refuse workloads here; remove it")
    own = Selector((Requirement(NAMESPACE_NAME_LABEL, "In", (namespace,)),))
    rules = tuple((_namespaced(resource), operations) for resource, operations in policy.match.rules)
    return replace(policy, match=replace(policy.match, rules=rules, namespace_selector=own))


def _namespaced(resource: Resource) -> Resource:
    """A namespace selector does not keep a cluster-scoped object out, and a custom kind's scope is not known."""
    return replace(resource, namespaced=True)


def confine_exception(document: Document, item: dict[str, Any], namespace: str) -> None:
    """Force a tenant's exception into its namespace. Raises LoadError."""
    if "namespaceSelector" in item or item.setdefault("namespaces", [namespace]) not in (namespace, [namespace]):
        key = "namespaceSelector" if "namespaceSelector" in item else "namespaces"
        raise document.error(item, key, f"{key}: a PolicySet's exception covers {namespace} alone; remove it")
    if not item.get("expires"):
        raise document.error(item, "reason", "a PolicySet's exception must end; add `expires`, as in 2030-01-31")
