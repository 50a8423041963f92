"""The names of one installation's cluster objects. Everything here is a stored format."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from webhookd.errors import Problem
from webhookd.timestamps import parse_time

# On both configurations.
STATE = "webhookd/state"
MESSAGE = "webhookd/message"
FINGERPRINT = "webhookd/fingerprint"  # on the Lease too, where it is the holder's
PAUSED = "webhookd/paused"
PUBLISHED = "webhookd/published"
EXPRESSIONS = "webhookd/expressions"
# On the Lease: the holder's LeaderReport, as JSON.
REPORT = "webhookd/report"
# On the Secret.
LEAF_EXPIRY = "webhookd/leaf-expiry"
DROPPED = "webhookd/dropped"
ROTATE = "webhookd/rotate"
REVOKE = "webhookd/revoke"
# On the Lease, inside a dry run only: as a label it selects the canary, as an annotation it holds the nonce.
CANARY = "webhookd/canary"
# Labels from the chart: the first on Deployments and their Pods, the second on the configurations.
INSTALLATION_LABEL = "webhookd/name"
NAMESPACE_LABEL = "webhookd/namespace"

CONTAINER_NAME = "webhookd"
CANARY_PATH = "/canary"
CONVERT_PATH = "/convert"
SERVICE_PORT = 443
DEFAULT_EXCLUDED_NAMESPACES = ("kube-system", "kube-node-lease")


@dataclass(frozen=True)
class Installation:
    name: str = "webhookd"
    namespace: str = "webhookd"
    url: str | None = None  # set when the API server reaches the replicas without a Service

    @property
    def secret(self) -> str:
        return f"{self.name}-tls"

    @property
    def username(self) -> str:
        return f"system:serviceaccount:{self.namespace}:{self.name}"

    @property
    def host(self) -> str:
        """The name that the API server looks for in our certificate."""
        return (urlsplit(self.url).hostname or "") if self.url else f"{self.name}.{self.namespace}.svc"

    @property
    def canary_entry(self) -> str:
        return self.entry_name("canary")

    def entry_name(self, first_label: str) -> str:
        return f"{first_label}.{self.name}.webhookd"

    def owns(self, entry: Mapping[str, Any]) -> bool:
        return bool(entry["name"].endswith(self.entry_name("")))

    def is_policy_entry(self, entry: Mapping[str, Any]) -> bool:
        return self.owns(entry) and entry["name"] != self.canary_entry

    def is_hand_written(self, entry: Mapping[str, Any], configuration: Mapping[str, Any]) -> bool:
        """Whether it calls us though no leader wrote it."""
        generated = self.owns(entry) and configuration["metadata"]["name"] == self.name
        return self.is_called_by(entry["clientConfig"]) and not generated

    def client_config(self, path: str) -> dict[str, Any]:
        if self.url:
            return {"url": self.url + path}
        return {"service": {"namespace": self.namespace, "name": self.name, "path": path, "port": SERVICE_PORT}}

    def is_called_by(self, client_config: Mapping[str, Any]) -> bool:
        if self.url:
            return bool(f"{client_config.get('url', '')}/".startswith(f"{self.url}/"))
        service = client_config.get("service") or {}
        return (service.get("name"), service.get("namespace")) == (self.name, self.namespace)


def annotations_of(obj: Mapping[str, Any] | None) -> dict[str, str]:
    return (obj["metadata"].get("annotations") or {}) if obj else {}


def belongs_to_argo_cd(obj: Mapping[str, Any]) -> bool:
    managers = {fields.get("manager") for fields in obj["metadata"].get("managedFields") or ()}
    return "argocd.argoproj.io/tracking-id" in annotations_of(obj) or "argocd-controller" in managers


def configuration_problem(subject: str, configuration: Mapping[str, Any] | None) -> Problem | None:
    """Say why the leader cannot put entries in one of our two configurations, and how to fix that."""
    if configuration is None:
        return Problem(f"{subject} does not exist", "`helm upgrade`, `kubectl apply` or a sync creates it")
    # Under Helm 3, a pre-delete hook swaps each configuration for an empty twin, which must stay empty.
    if "helm.sh/hook" in annotations_of(configuration):
        return Problem(
            f"{subject} is marked as Helm's uninstall hook, so it is left empty",
            f"unless an uninstall is under way, run `kubectl annotate {subject} helm.sh/hook-`",
        )
    return None


@dataclass(frozen=True)
class CanaryReply:
    """What a replica says to the leader's probe. It travels as a warning, between any two versions."""

    nonce: str
    fingerprint: str
    identity: str
    can_lead: bool

    def __str__(self) -> str:
        return f"{CANARY} {self.nonce} {self.fingerprint} {self.identity} {'ready' if self.can_lead else '-'}"

    @classmethod
    def parse(cls, warning: str) -> "CanaryReply | None":
        words = warning.removeprefix("canary: ").split()  # the engine puts the policy's name first
        if len(words) < 5 or words[0] != CANARY:
            return None
        return cls(words[1], words[2], words[3], words[4] == "ready")


def paused_until(configuration: Mapping[str, Any] | None) -> float:
    """0 if it is not paused. The annotation holds a time; any other word but `false` means until resumed."""
    written = annotations_of(configuration).get(PAUSED, "false")
    try:
        return 0 if written.lower() == "false" else parse_time(written)
    except ValueError:
        return math.inf


def state_of(configurations: Collection[Mapping[str, Any] | None], now: float) -> str:
    """That of the one that is furthest from enforcing."""
    if any(now < paused_until(each) for each in configurations):
        return "paused"
    states = {annotations_of(each).get(STATE) for each in configurations}
    return "enforcing" if states == {"enforcing"} else "invalid" if "invalid" in states else "waiting"
