"""Warning of policies that would keep nodes, system Pods or Argo CD from starting while webhookd is down. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from webhookd.admin.doctor.findings import Finding, risk
from webhookd.admin.survey import Survey
from webhookd.installation.annotations import belongs_to_argo_cd
from webhookd.kube.objects import Object, labels_of
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL, matches_label_selector

# For each resource: what cannot happen while no replica answers.
_NODE_RESOURCES = {
    ("", "nodes"): "a new node cannot register",
    ("", "nodes/status"): "a node cannot report that it is ready",
    ("storage.k8s.io", "csinodes"): "a new node cannot become ready",
    ("certificates.k8s.io", "certificatesigningrequests"): "a node cannot get its certificate",
    ("certificates.k8s.io", "certificatesigningrequests/approval"): "a node cannot get its certificate",
    ("certificates.k8s.io", "certificatesigningrequests/status"): "a node cannot get its certificate",
    ("authentication.k8s.io", "tokenreviews"): "kubelets and API extensions cannot authenticate callers",
    ("authorization.k8s.io", "subjectaccessreviews"): "kubelets and API extensions cannot authorize callers",
}
_POD_START_RESOURCES = (("", "pods"), ("", "pods/binding"), ("", "pods/status"), ("", "serviceaccounts/token"))
_SYSTEM_NAMESPACE = {NAMESPACE_NAME_LABEL: "kube-system"}


class NetworkAgent(NamedTuple):
    daemon_set: Object
    namespace: Object


def provides_network(daemon_set: Object) -> bool:
    """A CNI plugin installs itself in the node's CNI folders, and kube-proxy takes the node's iptables lock."""
    volumes = daemon_set["spec"]["template"]["spec"].get("volumes") or ()
    paths = [(volume.get("hostPath") or {}).get("path", "") for volume in volumes]
    return any("/cni" in path or path.endswith("xtables.lock") for path in paths)


def cold_start_risks(survey: Survey, agents: list[NetworkAgent]) -> Iterator[Finding]:
    for configuration in filter(None, survey.configurations.values()):
        for entry in configuration.get("webhooks") or ():
            if survey.installation.is_policy_entry(entry) and entry["failurePolicy"] == "Fail":
                yield from _entry_risks(entry, agents)
                yield from _argo_cd_risks(entry) if belongs_to_argo_cd(configuration) else ()


def _entry_risks(entry: Object, agents: list[NetworkAgent]) -> Iterator[Finding]:
    for (group, resource), effect in _NODE_RESOURCES.items():
        if _judges(entry, group, resource, "Cluster"):
            yield risk(
                f"a policy is on {resource}, so {effect} while webhookd is down, as after a cluster restart",
                "give that policy `failure_policy: Ignore`, unless it leaves out the cluster's own writes",
            )
    if not any(_judges(entry, *resource, "Namespaced") for resource in _POD_START_RESOURCES):
        return
    if matches_label_selector(entry["namespaceSelector"], _SYSTEM_NAMESPACE):
        yield risk(
            "Pods in kube-system are judged, so the cluster's own cannot be created while webhookd is down",
            "add kube-system to the value excludedNamespaces",
        )
    for daemon_set, namespace in agents:
        name = namespace["metadata"]["name"]
        if matches_label_selector(entry["namespaceSelector"], labels_of(namespace)) and matches_label_selector(
            entry["objectSelector"], labels_of(daemon_set["spec"]["template"])
        ):
            yield risk(
                f"the DaemonSet {name}/{daemon_set['metadata']['name']} provides the Pod network and is judged, "
                "so on new nodes it and webhookd would wait for each other",
                f"add {name} to the value excludedNamespaces",
            )


def _argo_cd_risks(entry: Object) -> Iterator[Finding]:
    if _judges(entry, "argoproj.io", "applications", "Namespaced") and matches_label_selector(
        entry["namespaceSelector"], {NAMESPACE_NAME_LABEL: "argocd"}
    ):
        yield risk(
            "Argo CD's Applications are judged, so Argo CD cannot repair webhookd while webhookd is down",
            "add argocd, or the namespace that holds the Applications, to the value excludedNamespaces",
        )


def _judges(entry: Object, group: str, resource: str, scope: str) -> bool:
    names = {resource} if "/" in resource else {resource, "*"}
    return any(
        {group, "*"} & {*rule["apiGroups"]}
        and names & {*rule["resources"]}
        and {"CREATE", "UPDATE"} & {*rule["operations"]}
        and rule["scope"] in (scope, "*")
        for rule in entry.get("rules") or ()
    )
