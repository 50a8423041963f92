"""The flags of `serve`, checked and resolved once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from webhookd.audit.settings import AuditSettings
from webhookd.errors import WebhookdError
from webhookd.installation.names import Installation
from webhookd.installation.policy_sets import SetRules
from webhookd.kube.resources import ANY, parse_resource
from webhookd.policy.options import check_dns_label
from webhookd.registration.entries import WitnessMode
from webhookd.registration.registering import Placement

Role = Literal["all", "webhook", "leader"]
# Renewal starts with a third left, and certificates count in whole seconds.
_SHORTEST_LEAF_SECONDS = 6


class Target(NamedTuple):
    """What differs from one cluster to the next. It comes from the flags, or from the file of --clusters."""

    sources: list[str]
    port: int
    url: str | None
    kubeconfig: str | None
    context: str | None
    cluster: str = ""


@dataclass(frozen=True, kw_only=True)
class Settings:
    installation: Installation
    clustered: bool
    cluster: str = ""  # its name, if it is one of several
    kubeconfig: str | None
    context: str | None
    host: str
    port: int
    probe_port: int
    role: Role
    webhooks: bool
    registration: bool
    gates: bool
    gate_witness: WitnessMode
    gate_mutators: bool
    gate_native: bool
    sets: SetRules | None
    audit: AuditSettings | None
    namespace_owner: bool
    excluded_namespaces: tuple[str, ...]
    inject: tuple[str, ...]
    tls_dir: Path | None
    client_ca: Path | None
    ca_lifetime: float
    leaf_lifetime: float
    settle_time: float
    drain_time: float
    lease_duration: float

    def __post_init__(self) -> None:
        for holds, problem in (
            (
                self.port != self.probe_port or not self.port,
                f"--port and --probe-port are both {self.port}; change one",
            ),
            (
                self.leaf_lifetime >= _SHORTEST_LEAF_SECONDS,
                f"--leaf-lifetime must be at least {_SHORTEST_LEAF_SECONDS}s",
            ),
            (
                self.leaf_lifetime <= self.ca_lifetime,
                f"--leaf-lifetime ({self.leaf_lifetime:.0f}s) must not exceed --ca-lifetime ({self.ca_lifetime:.0f}s)",
            ),
            (self.ca_lifetime <= 100 * 365 * 86400, "--ca-lifetime must be at most 36500d"),
            (
                self.settle_time < self.ca_lifetime / 3,
                f"--settle-time ({self.settle_time:g}s) must be under a third of "
                f"--ca-lifetime ({self.ca_lifetime:.0f}s), or a CA would end before the next could take over",
            ),
            (self.lease_duration >= 2, "--lease-duration must be at least 2s"),
            (self.clustered or self.role != "leader", "--role leader needs a cluster; give --kubeconfig and --url"),
            (not self.audit or self.audit.interval >= 1, "--audit-interval must be at least 1s"),
            (self.clustered or not self.audit, "--audit needs a cluster; give --kubeconfig and --url"),
            (self.clustered or not self.sets, "--policy-sets needs a cluster; give --kubeconfig and --url"),
            (
                (self.registration and self.webhooks) or not self.sets,
                "--policy-sets needs webhooks and registration on",
            ),
            (self.clustered or not self.inject, "--inject needs a cluster; give --kubeconfig and --url"),
        ):
            if not holds:
                raise WebhookdError(problem)

    @property
    def answers_reviews(self) -> bool:
        return self.webhooks and self.role != "leader"

    @property
    def placement(self) -> Placement | None:
        gating = (self.gates, self.gate_witness, self.gate_mutators, self.gate_native, self.sets)
        is_registered = self.registration and self.clustered
        return Placement(self.installation, self.excluded_namespaces, *gating) if is_registered else None

    @property
    def may_lead(self) -> bool:
        return self.clustered and self.role != "webhook"


def set_rules(tenant_resources: tuple[str, ...] | None, excluded_namespaces: Iterable[str]) -> SetRules:
    for name in tenant_resources or ():
        try:
            resource = parse_resource(name)
        except WebhookdError as error:
            raise WebhookdError(f"--tenant-resources: {error}") from None
        if resource.namespaced is False or resource.subresource or ANY in (resource.plural, resource.group):
            raise WebhookdError(f"--tenant-resources: {name} is not one kind of object in a namespace; remove it")
    return SetRules(tenant_resources, tuple(sorted({*excluded_namespaces})))


def check_names(flag: str, *names: str) -> None:
    for name in names:
        try:
            check_dns_label(name)
        except WebhookdError as error:
            raise WebhookdError(f"{flag}: {error}") from None


def checked_installation(name: str, namespace: str, url: str | None) -> Installation:
    check_names("--name", name)
    check_names("--namespace", namespace)
    try:
        return Installation(name, namespace, None if url is None else checked_url(url))
    except WebhookdError as error:
        raise WebhookdError(f"--url: {error}") from None


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        fine = parts.scheme == "https" and parts.port != 0 and not (parts.query or parts.fragment or parts.username)
    except ValueError:
        fine = False
    if not fine or not re.fullmatch(r"[a-z0-9.:-]+", parts.hostname or "") or parts.path.strip("/"):
        raise WebhookdError("write it as https://HOST:PORT, with no user, path or query")
    return url.rstrip("/")
