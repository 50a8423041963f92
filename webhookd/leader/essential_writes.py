"""The writes that must never wait for webhookd, because no replica could start without them.

They are left out by a match condition, which the API server evaluates with no replica up. docs/security.md follows a
cold start step by step.
"""

import json
from collections.abc import Collection, Iterator

from webhookd.installation.names import REPORT_GROUPS, Installation
from webhookd.kube.resources import ANY, WILDCARD_SKIPS, Resource
from webhookd.policy.options import OWN_CONDITION_PREFIX

API_SERVER_USER = "system:apiserver"
_SYSTEM_NAMESPACES = ["kube-node-lease", "kube-system"]
# Nodes and controllers hold Leases there, and each controller first gets a ServiceAccount and a token.
_SYSTEM_RESOURCES = (("coordination.k8s.io", "leases"), ("", "serviceaccounts"))
_IS_NAMESPACED = "has(request.namespace) && request.namespace != '' && request.resource.resource != 'namespaces'"


def own_conditions(resources: Collection[Resource], installation: Installation) -> list[tuple[str, str]]:
    """Return at most one condition, since a policy may use all the others that the API server allows."""
    exempt = " || ".join(f"({clause})" for clause in _exemptions(resources, installation))
    return [(f"{OWN_CONDITION_PREFIX}not-essential", f"!({exempt})")] if exempt else []


def _exemptions(resources: Collection[Resource], installation: Installation) -> Iterator[str]:
    """A condition costs the API server time on every write, so each entry gets only those that can apply to it."""
    # The API server refills the Service default/kubernetes when it starts. It never writes Pods or workloads.
    if not all(_is_pod_or_workload(resource) for resource in resources):
        yield f"request.userInfo.username == '{API_SERVER_USER}'"
    wildcard = any(resource.plural == ANY for resource in resources)
    if wildcard:
        yield _is_one_of(WILDCARD_SKIPS)
        # The audit's reports must not be refused by the policies that they are about.
        is_report = f"request.resource.group in {json.dumps(REPORT_GROUPS)}"
        yield f"request.userInfo.username == '{installation.username}' && {is_report}"
    if wildcard or any((resource.group, resource.plural) in _SYSTEM_RESOURCES for resource in resources):
        in_system = f"has(request.namespace) && request.namespace in {json.dumps(_SYSTEM_NAMESPACES)}"
        yield f"{in_system} && {_is_one_of(_SYSTEM_RESOURCES)}"
    if not all(resource.namespaced for resource in resources):
        # An upgrade or a rollback must be able to write the chart's cluster-scoped objects.
        groups = json.dumps(["rbac.authorization.k8s.io", "scheduling.k8s.io"])
        names = json.dumps([installation.name + suffix for suffix in ("", "-webhook", "-reports", "-policyreports")])
        yield (
            f"!({_IS_NAMESPACED}) && (request.userInfo.username == '{installation.username}'"
            f" || (request.resource.group in {groups} && has(request.name) && request.name in {names}))"
        )


def _is_pod_or_workload(resource: Resource) -> bool:
    return resource.group in ("apps", "batch", "argoproj.io") or (resource.group, resource.plural) == ("", "pods")


def _is_one_of(resources: Collection[tuple[str, str]]) -> str:
    listed = json.dumps([f"{group}/{plural}" for group, plural in resources])
    return f"request.resource.group + '/' + request.resource.resource in {listed}"
