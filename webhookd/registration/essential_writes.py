"""The writes that must never wait for webhookd, because no replica could start without them.

They are left out by a match condition, which the API server evaluates with no replica up.
docs/reference/security.md follows a cold start.
"""

import json
from collections.abc import Collection, Iterator

from webhookd.installation.names import REPORT_GROUPS, Installation
from webhookd.installation.policy_sets import GROUP, PLURALS, TENANT_KIND
from webhookd.kube.resources import ANY, WILDCARD_SKIPS, Resource
from webhookd.policy.options import OWN_CONDITION_PREFIX

API_SERVER_USER = "system:apiserver"
_SYSTEM_NAMESPACES = ["kube-node-lease", "kube-system"]
# Nodes and controllers hold Leases there, and each controller first gets a ServiceAccount and a token.
_SYSTEM_RESOURCES = (("coordination.k8s.io", "leases"), ("", "serviceaccounts"))
_RBAC = "rbac.authorization.k8s.io"
# So that the condition stays far below the API server's cost limit. A longer list is judged.
_MAX_ITEMS = 100
_IS_NAMESPACED = "has(request.namespace) && request.namespace != '' && request.resource.resource != 'namespaces'"


def own_conditions(
    resources: Collection[Resource], installation: Installation, *, has_sets: bool = False
) -> list[tuple[str, str]]:
    """Return at most one condition, since a policy may use all the others that the API server allows."""
    exempt = " || ".join(f"({clause})" for clause in _exemptions(resources, installation, has_sets=has_sets))
    return [(f"{OWN_CONDITION_PREFIX}not-essential", f"!({exempt})")] if exempt else []


def _exemptions(resources: Collection[Resource], installation: Installation, *, has_sets: bool) -> Iterator[str]:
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
        yield f"!({_IS_NAMESPACED}) && request.userInfo.username == '{installation.username}'"
    # A bad set can always be fixed.
    if has_sets and any(resource.group in (ANY, GROUP) for resource in resources):
        yield f"request.resource.group == '{GROUP}'"
    # An upgrade or a rollback must be able to write the chart's cluster-scoped objects.
    for (group, plural), is_ours in _chart_objects(installation, has_sets=has_sets).items():
        if any(resource.is_named(group, plural) for resource in resources):
            yield f"{_is_one_of([(group, plural)])} && [object == null ? oldObject : object].all(o, {is_ours})"


def _chart_objects(installation: Installation, *, has_sets: bool) -> dict[tuple[str, str], str]:
    """For each resource, a condition on `o` that holds only for what the chart could have rendered."""
    name, namespace = installation.name, installation.namespace

    def is_named(*suffixes: str) -> str:
        return f"o.?metadata.?name.orValue('') in {json.dumps([name + suffix for suffix in suffixes])}"

    def each(items: str, condition: str) -> str:
        # The API server sends an empty list as null.
        return f"[{items}.orValue(null)].all(l, l == null || size(l) <= {_MAX_ITEMS} && l.all(i, {condition}))"

    def only(field: str, *allowed: str) -> str:
        return each(f"i.?{field}", f"i in {json.dumps(allowed)}")

    def aggregates_only_to(*labels: str) -> str:
        return each("o.?metadata.?labels", f"!i.contains('aggregate') || i in {json.dumps(labels)}")

    reads = only("verbs", "get", "list", "watch")
    reads_reports = f"{reads} && {only('apiGroups', *REPORT_GROUPS)} && {only('nonResourceURLs')}"
    roles = [
        # The values can give the leader's role any rule, and the replicas' role any right to read.
        f"{is_named('')} && {aggregates_only_to()}",
        f"{is_named('-webhook')} && {aggregates_only_to()} && {each('o.?rules', reads)}",
        f"{is_named('-reports', '-policyreports')} && {aggregates_only_to(f'{_RBAC}/aggregate-to-view')}"
        f" && {each('o.?rules', reads_reports)}",
    ]
    on_sets = f"{only('apiGroups', GROUP)} && {only('resources', PLURALS[TENANT_KIND])} && {only('nonResourceURLs')}"
    for role, rule in (("admin", on_sets), ("view", f"{on_sets} && {reads}")) if has_sets else ():
        aggregates = aggregates_only_to(f"{_RBAC}/aggregate-to-{role}")
        roles.append(f"{is_named(f'-sets-{role}')} && {aggregates} && {each('o.?rules', rule)}")
    is_our_account = (
        f"i.kind == 'ServiceAccount' && i.name == o.metadata.name && i.?namespace.orValue('') == '{namespace}'"
    )
    return {
        (_RBAC, "clusterroles"): f"!has(o.aggregationRule) && ({' || '.join(roles)})",
        (_RBAC, "clusterrolebindings"): (
            f"{is_named('', '-webhook')} && o.roleRef.name == o.metadata.name && {each('o.?subjects', is_our_account)}"
        ),
        ("scheduling.k8s.io", "priorityclasses"): f"{is_named('')} && !o.?globalDefault.orValue(false)",
    }


def _is_pod_or_workload(resource: Resource) -> bool:
    return resource.group in ("apps", "batch", "argoproj.io") or (resource.group, resource.plural) == ("", "pods")


def _is_one_of(resources: Collection[tuple[str, str]]) -> str:
    listed = json.dumps([f"{group}/{plural}" for group, plural in resources])
    return f"request.resource.group + '/' + request.resource.resource in {listed}"
