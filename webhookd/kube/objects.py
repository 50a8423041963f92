"""Kubernetes objects, which stay plain dicts so that fields we do not know survive."""

from collections.abc import Mapping
from typing import Any

import msgspec

Object = dict[str, Any]
CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"  # and then the name of a container


class GroupVersionResource(msgspec.Struct, frozen=True, gc=False):
    group: str = ""
    version: str = ""
    resource: str = ""


class GroupVersionKind(msgspec.Struct, frozen=True, gc=False):
    group: str = ""
    version: str = ""
    kind: str = ""


def is_kind(obj: Mapping[str, Any], api_version: str, kind: str) -> bool:
    return obj.get("kind") == kind and obj.get("apiVersion") == api_version


def metadata_of(obj: Any) -> dict[str, Any]:
    metadata = obj.get("metadata") if obj else None
    return metadata if isinstance(metadata, dict) else {}


def labels_of(obj: Any) -> dict[str, str]:
    labels = metadata_of(obj).get("labels")
    return labels if isinstance(labels, dict) else {}


def annotations_of(obj: Mapping[str, Any] | None) -> dict[str, str]:
    annotations = metadata_of(obj).get("annotations")
    return annotations if isinstance(annotations, dict) else {}


def mappings_in(parent: Any, field: str) -> list[dict[str, Any]]:
    items = parent.get(field) if isinstance(parent, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def generated_name(prefix: str, suffix: str = "xxxxx") -> str:
    """The API server cuts `generateName` short, so that the name fits in 63 characters."""
    return prefix[:58] + suffix


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value
