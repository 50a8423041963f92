"""`doctor --all`: the faults and risks of any webhook in the cluster, by its entry and its Service. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass

from webhookd.admin.doctor.findings import Finding, risk
from webhookd.kube.objects import Object
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL, matches_label_selector
from webhookd.pki.bundles import authorities_in
from webhookd.registration.planning import GATE_CONDITION
from webhookd.timestamps import format_time

# What a webhook's own Pods need before they can answer.
_NEEDED_TO_START = (("", "pods"), ("apps", "replicasets"), ("", "secrets"), ("coordination.k8s.io", "leases"))
_NODE_LEASES = {"metadata": {"name": "kube-node-lease"}}


@dataclass(frozen=True)
class Backend:
    service: Object | None
    ready_endpoints: int
    namespace: Object | None


def _covers(entry: Object, namespace: Object, group: str, resource: str) -> bool:
    """Whether such writes there wait for this entry, whatever their labels."""
    labels = {**namespace["metadata"].get("labels", {}), NAMESPACE_NAME_LABEL: namespace["metadata"]["name"]}
    # CEL cannot be evaluated here. A condition that names the resource or the namespace is taken to leave it out.
    scoping = (condition for condition in entry.get("matchConditions") or () if condition["name"] != GATE_CONDITION)
    conditions = " ".join(condition["expression"] for condition in scoping)
    return (
        entry["failurePolicy"] == "Fail"
        and matches_label_selector(entry["namespaceSelector"], labels)
        and matches_label_selector(entry["objectSelector"], {})
        and resource not in conditions
        and namespace["metadata"]["name"] not in conditions
        and any(
            {"*", group} & {*rule["apiGroups"]}
            and {"*", "*/*", resource} & {*rule["resources"]}
            and {"*", "CREATE", "UPDATE"} & {*rule["operations"]}
            and rule["scope"] != "Cluster"
            for rule in entry.get("rules") or ()
        )
    )


def covers_namespace(entry: Object, namespace: Object) -> bool:
    return any(_covers(entry, namespace, *needed) for needed in _NEEDED_TO_START)


def audit_entry(configuration: Object, entry: Object, backend: Backend | None, now: float) -> Iterator[Finding]:
    where = f"{configuration['kind'].lower()}/{configuration['metadata']['name']}"
    subject, edit = f"{where}, entry {entry['name']}:", f"`kubectl edit {where}`"
    fails = entry["failurePolicy"] == "Fail"
    effect = "the writes that it matches fail" if fails else "it is silently skipped"
    target = entry["clientConfig"].get("service")
    if backend and target:
        service = f"{target['namespace']}/{target['name']}"
        if backend.service is None:
            yield Finding(
                f"{subject} its Service {service} does not exist, so {effect}",
                f"install it again, or `kubectl delete {where}`",
            )
        elif backend.service["spec"].get("type") == "ExternalName":
            pass  # it has no endpoints to count
        elif not backend.ready_endpoints:
            yield Finding(
                f"{subject} its Service {service} has no ready endpoint, so {effect}",
                f"`kubectl -n {target['namespace']} get pods`",
            )
        elif backend.ready_endpoints == 1 and fails:
            yield risk(
                f"{subject} a single replica stands behind failurePolicy Fail", "run at least two, on different nodes"
            )
        if backend.namespace and covers_namespace(entry, backend.namespace):
            cause = f"{subject} it covers its own namespace, {target['namespace']}, so it cannot start while it is down"
            yield risk(cause, f"leave the namespace out of its namespaceSelector with {edit}")
    authorities = authorities_in(entry["clientConfig"])
    if not authorities and (target or entry["clientConfig"].get("caBundle")):
        yield Finding(f"{subject} its caBundle is empty or unreadable, so {effect}", "restart whatever injects its CA")
    elif authorities and (ends := max(authority.not_after for authority in authorities)) < now:
        yield Finding(
            f"{subject} its caBundle expired at {format_time(ends)}, so {effect}", "renew its CA and its certificate"
        )
    if _covers(entry, _NODE_LEASES, "coordination.k8s.io", "leases"):
        cause = f"{subject} it covers the cluster's Leases, so nodes turn NotReady while it is down"
        yield risk(cause, f"leave kube-node-lease and kube-system out of its namespaceSelector with {edit}")
