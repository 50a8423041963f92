"""Built-in policies, and the helpers that they share with yours. Each function returns a `Policy`."""

from webhookd.kube.images import Image, parse_image
from webhookd.kube.quantity import parse_quantity
from webhookd.library.cel_policy import cel
from webhookd.library.compute import default_resources, required_resources
from webhookd.library.deletion import protect_deletion
from webhookd.library.field_defaults import default_fields
from webhookd.library.hardening import drop_capabilities, no_runtime_sockets, read_only_root, required_probes
from webhookd.library.images import allowed_registries, pinned_images, rewrite_registry
from webhookd.library.ingresses import https_ingress, unique_ingress_hosts
from webhookd.library.injection import inject_container
from webhookd.library.labels import default_labels, required_annotations, required_labels
from webhookd.library.object_rules import no_cluster_admin, no_default_namespace, replica_limits, service_types
from webhookd.library.pod_security_standards import pod_security
from webhookd.library.signed_images import verify_images

__all__ = [
    "Image",
    "allowed_registries",
    "cel",
    "default_fields",
    "default_labels",
    "default_resources",
    "drop_capabilities",
    "https_ingress",
    "inject_container",
    "no_cluster_admin",
    "no_default_namespace",
    "no_runtime_sockets",
    "parse_image",
    "parse_quantity",
    "pinned_images",
    "pod_security",
    "protect_deletion",
    "read_only_root",
    "replica_limits",
    "required_annotations",
    "required_labels",
    "required_probes",
    "required_resources",
    "rewrite_registry",
    "service_types",
    "unique_ingress_hosts",
    "verify_images",
]
