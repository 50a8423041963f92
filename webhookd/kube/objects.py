"""Kubernetes objects, which stay plain dicts so that fields we do not know survive."""

from collections.abc import Mapping
from typing import Any

import msgspec

Object = dict[str, Any]


class GroupVersionResource(msgspec.Struct, frozen=True, gc=False):
    group: str = ""
    version: str = ""
    resource: str = ""


class GroupVersionKind(msgspec.Struct, frozen=True, gc=False):
    group: str = ""
    version: str = ""
    kind: str = ""


def metadata_of(obj: Any) -> dict[str, Any]:
    metadata = obj.get("metadata") if obj else None
    return metadata if isinstance(metadata, dict) else {}


def labels_of(obj: Any) -> dict[str, str]:
    labels = metadata_of(obj).get("labels")
    return labels if isinstance(labels, dict) else {}


def annotations_of(obj: Mapping[str, Any] | None) -> dict[str, str]:
    return (obj["metadata"].get("annotations") or {}) if obj else {}
