"""The flags of the background audit."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from webhookd.errors import LoadError, WebhookdError
from webhookd.kube.resources import Resource, parse_resource

FormatName = Literal["openreports", "wgpolicy"]


class AuditSettings(NamedTuple):
    interval: float
    resources: tuple[Resource, ...]
    format: FormatName


def audit_settings(interval: float, names: Sequence[str], report_format: FormatName) -> AuditSettings:
    try:
        resources = tuple(map(parse_resource, names))
    except LoadError as error:
        raise WebhookdError(f"--audit-resources: {error}") from None
    if not resources or any(resource.subresource for resource in resources):
        raise WebhookdError("--audit-resources: name what is stored, such as pods,deployments")
    return AuditSettings(interval, resources, report_format)
