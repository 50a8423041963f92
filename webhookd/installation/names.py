"""The names of an installation's objects, labels and entries. Other versions rely on them, so they do not change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

REPORT_GROUPS = ("openreports.io", "wgpolicyk8s.io")  # the API groups of the audit's reports
INSTALLATION_LABEL = "webhookd/name"  # on our Deployments, Pods and reports
NAMESPACE_LABEL = "webhookd/namespace"  # on the configurations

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
    def stored_sets(self) -> str:
        return f"{self.name}-sets"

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

    def policy_entries(self, *configurations: Mapping[str, Any] | None) -> list[dict[str, Any]]:
        """Return every entry of ours but the canary."""
        entries = (entry for found in configurations for entry in (found or {}).get("webhooks") or ())
        return list(filter(self.is_policy_entry, entries))

    def other_entries(self, configuration: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the canary, and the entries that someone else added."""
        return [entry for entry in configuration.get("webhooks") or () if not self.is_policy_entry(entry)]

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


CONFIGURATION_KINDS = {"mutate": "MutatingWebhookConfiguration", "validate": "ValidatingWebhookConfiguration"}


def owner_of(policy_name: str) -> str:
    """Return `verify-images` for `verify-images.pin`. Only such a companion, a policy's own mutator, has a dot."""
    return policy_name.partition(".")[0]
