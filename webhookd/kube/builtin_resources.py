"""The resources that Kubernetes itself serves."""

from typing import NamedTuple


class BuiltIn(NamedTuple):
    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool
    subresources: tuple[str, ...]


# Per API version: `Kind`, a `!` if it is cluster-scoped, then its writable subresources.
_TABLE = {
    "v1": """Binding ConfigMap Endpoints Event LimitRange Namespace!/status/finalize Node!/status/proxy
        PersistentVolume!/status PersistentVolumeClaim/status PodTemplate ReplicationController/status/scale
        Pod/status/binding/eviction/ephemeralcontainers/resize/exec/attach/portforward/proxy
        ResourceQuota/status Secret Service/status/proxy ServiceAccount/token""",
    "apps/v1": """ControllerRevision DaemonSet/status Deployment/status/scale ReplicaSet/status/scale
        StatefulSet/status/scale""",
    "batch/v1": "CronJob/status Job/status",
    "autoscaling/v2": "HorizontalPodAutoscaler/status",
    "policy/v1": "PodDisruptionBudget/status",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition!/status",
    "apiregistration.k8s.io/v1": "APIService!/status",
    "certificates.k8s.io/v1": "CertificateSigningRequest!/status/approval",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "events.k8s.io/v1": "Event",
    "flowcontrol.apiserver.k8s.io/v1": "FlowSchema!/status PriorityLevelConfiguration!/status",
    "networking.k8s.io/v1": "Ingress/status IngressClass! IPAddress! NetworkPolicy ServiceCIDR!/status",
    "node.k8s.io/v1": "RuntimeClass!",
    "rbac.authorization.k8s.io/v1": "ClusterRole! ClusterRoleBinding! Role RoleBinding",
    "resource.k8s.io/v1": "DeviceClass! ResourceClaim/status ResourceClaimTemplate ResourceSlice!",
    "scheduling.k8s.io/v1": "PriorityClass!",
    "storage.k8s.io/v1": """CSIDriver! CSINode! CSIStorageCapacity StorageClass! VolumeAttachment!/status
        VolumeAttributesClass!""",
    "admissionregistration.k8s.io/v1": """MutatingWebhookConfiguration! ValidatingWebhookConfiguration!
        ValidatingAdmissionPolicy!/status ValidatingAdmissionPolicyBinding!""",
}

# The API server never sends these to a webhook, so that a broken one can be repaired.
EXEMPT_GROUP = "admissionregistration.k8s.io"
CONNECT_SUBRESOURCES = ("exec", "attach", "portforward", "proxy")
CREATE_SUBRESOURCES = ("binding", "eviction", "token")


def guess_plural(kind: str) -> str:
    word = kind.lower()
    if word == "endpoints":
        return word
    if word.endswith(("s", "x", "ch", "sh")):
        return f"{word}es"
    return f"{word[:-1]}ies" if word.endswith("y") and word[-2:-1] not in "aeiou" else f"{word}s"


def split_api_version(api_version: str) -> tuple[str, str]:
    group, _, version = api_version.rpartition("/")
    return group, version


def _row(api_version: str, text: str) -> BuiltIn:
    marked_kind, *subresources = text.split("/")
    kind = marked_kind.rstrip("!")
    return BuiltIn(*split_api_version(api_version), guess_plural(kind), kind, kind == marked_kind, tuple(subresources))


BUILT_INS = tuple(_row(api_version, text) for api_version, row in _TABLE.items() for text in row.split())
BY_KIND = {(built_in.group, built_in.kind): built_in for built_in in BUILT_INS}
