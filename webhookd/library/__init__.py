"""Built-in policies, and the helpers that they share with yours. Each function returns a `Policy`."""

from webhookd.kube.quantity import parse_quantity
from webhookd.library.cel_policy import cel
from webhookd.library.compute import default_resources, required_resources
from webhookd.library.deletion import protect_deletion
from webhookd.library.image_reference import Image, parse_image
from webhookd.library.images import allowed_registries, pinned_images, rewrite_registry
from webhookd.library.injection import inject_container
from webhookd.library.labels import default_labels, required_labels
from webhookd.library.pod_security_standards import pod_security

__all__ = [
    "Image",
    "allowed_registries",
    "cel",
    "default_labels",
    "default_resources",
    "inject_container",
    "parse_image",
    "parse_quantity",
    "pinned_images",
    "pod_security",
    "protect_deletion",
    "required_labels",
    "required_resources",
    "rewrite_registry",
]
