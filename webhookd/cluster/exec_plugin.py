"""Running a kubeconfig's exec plugin. Its standard error is left to the user, since login prompts appear there."""

import base64
import json
import math
import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from webhookd.documents.text import read_text
from webhookd.errors import WebhookdError

# With no terminal, nobody is typing a password.
TIMEOUT_SECONDS = 60
_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")
_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"


class _Variable(msgspec.Struct):
    name: str
    value: str = ""


class _Plugin(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    interactive_mode: str | None = None
    provide_cluster_info: bool = False


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Credential(msgspec.Struct):
    status: _Status


def run_plugin(written: object, cluster: dict[str, Any]) -> tuple[dict[str, str], float]:
    """Return the credentials as the fields of a kubeconfig's user, and when they expire."""
    try:
        plugin = msgspec.convert(written, _Plugin)
    except msgspec.ValidationError as error:
        raise WebhookdError(f"the kubeconfig's `exec` cannot be used: {error}") from None
    subject = f"the kubeconfig's exec plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
    spec = {"interactive": interactive, **({"cluster": _cluster_info(cluster)} if plugin.provide_cluster_info else {})}
    variables = {variable.name: variable.value for variable in plugin.env or ()}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(
        {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    )
    try:
        output = subprocess.check_output(
            [plugin.command, *(plugin.args or ())],
            stdin=None if interactive else subprocess.DEVNULL,
            env=os.environ | variables,
            timeout=None if interactive else TIMEOUT_SECONDS,
        )
        status = msgspec.json.decode(output, type=_Credential).status
    except OSError as error:
        raise WebhookdError(
            f"{subject} cannot be run: {error.strerror}. {plugin.install_hint or 'Install it'}"
        ) from None
    except subprocess.CalledProcessError as error:
        raise WebhookdError(f"{subject} failed with exit code {error.returncode}; see its output above") from None
    except subprocess.TimeoutExpired:
        raise WebhookdError(f"{subject} did not end within {TIMEOUT_SECONDS} s; run it by hand to see why") from None
    except msgspec.DecodeError:
        raise WebhookdError(f"{subject} did not print an ExecCredential; run it by hand to see why") from None
    user = {
        "token": status.token,
        "client-certificate-data": base64.b64encode((status.client_certificate_data or "").encode()).decode(),
        "client-key-data": base64.b64encode((status.client_key_data or "").encode()).decode(),
    }
    expires = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
    return {key: value for key, value in user.items() if value}, expires


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    info = {key: cluster[key] for key in _CLUSTER_FIELDS if key in cluster}
    if "certificate-authority" in cluster:
        authority = read_text(Path(cluster["certificate-authority"])).encode()
        info.setdefault("certificate-authority-data", base64.b64encode(authority).decode())
    for extension in cluster.get("extensions") or ():
        if extension.get("name") == _CONFIG_EXTENSION:
            info["config"] = extension.get("extension")
    return info
