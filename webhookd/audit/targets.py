"""Which resources the background audit lists, and which policies it therefore cannot audit."""

from collections.abc import Sequence
from dataclasses import replace

from webhookd.cluster.client import Client
from webhookd.cluster.discovery import Served, expand
from webhookd.engine.policy_set import PolicySet
from webhookd.installation.names import REPORT_GROUPS
from webhookd.kube.resources import ANY, Resource
from webhookd.kube.workloads import find_workload
from webhookd.policy.definition import Policy


async def list_targets(
    client: Client, listed: Sequence[Resource], policy_set: PolicySet, unread_groups: list[str]
) -> list[Served]:
    """Secrets count only if they are listed by name. A group that does not answer is added to the list."""
    found: dict[str, Served] = {}
    for resource in listed:
        # In the version that a policy asks for, which the API server then converts to.
        named = (own for policy in policy_set.policies for own in policy.match.resources if own.version != ANY)
        version = next(
            (own.version for own in named if own.is_named(resource.group, resource.plural)), resource.version
        )
        for served in await expand(client, replace(resource, version=version), unread_groups):
            is_unasked_secret = served.ref.resource == "secrets" and resource.plural == ANY
            if not is_unasked_secret and served.ref.group not in REPORT_GROUPS:
                found.setdefault(served.ref.resource, served)
    return list(found.values())


def judges(policy: Policy, served: Served) -> bool:
    asked = served.resource
    return (
        (not policy.mutates or policy.options.mode == "enforce")
        and policy.options.audit
        and any(
            "CREATE" in operations and resource.matches(asked, "", namespaced=served.namespaced)
            for resource, operations in policy.match.rules
        )
    )


def is_needed(served: Served, policy_set: PolicySet) -> bool:
    """A workload is listed for its template, and because it tells who owns a Pod."""
    is_workload = find_workload(served.resource, policy_set.workloads)
    return any(judges(policy, served) or (is_workload and policy.sees_new_pods) for policy in policy_set.policies)


def not_audited(policy_set: PolicySet, readable: Sequence[Served], forbidden: Sequence[str]) -> dict[str, str]:
    """Return why, for each validator of which some or all goes unaudited."""
    reasons = {}
    for policy in (policy for policy in policy_set.policies if not policy.mutates):
        on_creation = [
            resource
            for resource, operations in policy.match.rules
            if "CREATE" in operations and not resource.subresource
        ]
        missing = [
            str(resource)
            for resource in on_creation
            if resource.plural == ANY
            or not any(resource.matches(served.resource, "", namespaced=served.namespaced) for served in readable)
        ]
        if not policy.options.audit:
            reasons[policy.name] = "it has `audit: false`"
        elif not on_creation:
            reasons[policy.name] = "it judges no CREATE, so it has nothing to say about a stored object"
        elif denied := [name for name in missing if name in forbidden]:
            reasons[policy.name] = f"we may not list {', '.join(denied)}; write it with its group in audit.resources"
        elif missing:
            names = (f"the rest of {name}" if name.startswith(ANY) else name for name in missing)
            reasons[policy.name] = f"audit.resources lacks {', '.join(names)}"
    return reasons
