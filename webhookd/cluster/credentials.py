"""Finding the API server and who we are to it."""

import base64
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config, load_kube_config

from webhookd.errors import WebhookdError
from webhookd.installation import Installation
from webhookd.pod import SERVICE_ACCOUNT_FOLDER, in_pod


@dataclass(frozen=True)
class Credentials:
    """With neither field set: $KUBECONFIG, then ~/.kube/config, then the Pod's ServiceAccount, as in kubectl."""

    kubeconfig: str | None = None
    context: str | None = None
    pod_only: bool = False

    async def load_into(self, configuration: Configuration) -> str | None:
        """Gives the namespace that they name, if any."""
        files = self.kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
        found = any(Path(file).expanduser().exists() for file in files.split(os.pathsep) if file)
        if self.pod_only or (in_pod() and not found and not self.kubeconfig):
            try:
                load_incluster_config(configuration)
                return (SERVICE_ACCOUNT_FOLDER / "namespace").read_text().strip()
            except Exception as error:
                raise WebhookdError(f"the Pod's ServiceAccount cannot be read: {error}") from None
        if not found:
            raise WebhookdError(f"the kubeconfig {files} does not exist; name one with --kubeconfig")
        try:
            loader = await load_kube_config(files, self.context, configuration, persist_config=False)
        except Exception as error:
            raise WebhookdError(f"the kubeconfig {files} cannot be used: {_without_secrets(error)}") from None
        namespace: str | None = (loader.current_context or {}).get("context", {}).get("namespace")
        return namespace


def _without_secrets(error: Exception) -> str:
    """The parser and the client both quote the file in their messages, tokens included."""
    if isinstance(error, OSError):
        return f"{error.strerror}; check the path and its permissions"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1} is not valid YAML"
    if type(error).__name__ == "ConfigException":
        return f"{str(error).partition('{')[0].strip()}; check it with `kubectl config view`"
    return "it is not a kubeconfig; check it with `kubectl config view`"


def service_account_owner(authorization: str, installation: Installation) -> dict[str, Any] | None:
    """An ownerReference to the installation's ServiceAccount, if that is whose token this is."""
    with suppress(ValueError, LookupError, TypeError):
        claims = json.loads(base64.urlsafe_b64decode(authorization.split(".")[1] + "=="))
        if claims["sub"] == installation.username:
            return {"apiVersion": "v1", "kind": "ServiceAccount", **claims["kubernetes.io"]["serviceaccount"]}
    return None
