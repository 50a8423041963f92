"""Finding the API server's address and our credentials, in a kubeconfig or in the Pod, and renewing them."""

import asyncio
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kubernetes_asyncio.client import ApiClient, Configuration
from kubernetes_asyncio.config import load_incluster_config, load_kube_config_from_dict
from multidict import CIMultiDict

from webhookd.cluster.exec_plugin import run_plugin
from webhookd.cluster.kubeconfig import ChosenContext, choose_context
from webhookd.errors import WebhookdError
from webhookd.installation.pod import SERVICE_ACCOUNT_FOLDER, in_pod
from webhookd.proxies import proxy_for

# As in client-go. The kubelet replaces a token two minutes before it expires, at the latest.
_TOKEN_FILE_SECONDS = 60
_STATIC_CREDENTIALS = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}


@dataclass(frozen=True)
class Credentials:
    """With neither field set: $KUBECONFIG, then ~/.kube/config, then the Pod's ServiceAccount, as in kubectl."""

    kubeconfig: str | None = None
    context: str | None = None
    pod_only: bool = False

    def files(self) -> list[Path]:
        """Return the kubeconfig files to read, or none if the Pod's ServiceAccount is to be used."""
        if self.pod_only:
            return []
        named = self.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        listed = [named] if self.kubeconfig and os.path.exists(named) else named.split(os.pathsep)
        found = [Path(path) for path in map(os.path.expanduser, listed) if os.path.exists(path)]
        if not found and (self.kubeconfig or self.context or not in_pod()):
            raise WebhookdError(f"the kubeconfig {named} does not exist; name one with --kubeconfig")
        return found


class Login:
    """One API server, and credentials for it that can be renewed. The server never changes."""

    def __init__(self, credentials: Credentials) -> None:
        self._files = credentials.files()
        self._chosen = choose_context(self._files, credentials.context) if self._files else None
        self._renewing = asyncio.Lock()
        # Its own, since the retries of a plugin that hangs would take every thread of the shared pool.
        self._plugin_thread = ThreadPoolExecutor(1)
        self.loaded_at = 0.0
        self._expires_at = math.inf
        self.impersonation = _impersonation_headers(self._chosen.user if self._chosen else {})
        self.configuration = Configuration()
        # Python 3.13 refuses the CAs of many older clusters for lacking extensions; the chain is still verified.
        self.configuration.disable_strict_ssl_verification = True
        # Otherwise aiohttp would choose the proxy by its own rules, and send the password in ~/.netrc.
        self.configuration.trust_env = False

    @property
    def description(self) -> str:
        who = f"the context {self._chosen.name}" if self._chosen else "this Pod's ServiceAccount"
        return f"{who} ({self.configuration.host})"

    @property
    def namespace(self) -> str | None:
        return self._chosen.namespace if self._chosen else (SERVICE_ACCOUNT_FOLDER / "namespace").read_text().strip()

    async def authorization(self) -> str:
        header = (await self.configuration.get_api_key_with_prefix("BearerToken") or "").strip()
        if not header.isprintable():
            raise WebhookdError("the token holds a line break or a control character; correct it")
        return header

    def api_client(self) -> ApiClient:
        """Return a new client, with the certificates as they are now. It does not impersonate."""
        try:
            return ApiClient(self.configuration)
        except OSError as error:
            raise WebhookdError(f"the certificates in the kubeconfig cannot be used: {error.strerror}") from None

    def client_for_tasks(self) -> ApiClient:
        if len(self.impersonation) > len(set(self.impersonation)):
            raise WebhookdError("a leader task's client can impersonate only one group; shorten `as-groups`")
        api = self.api_client()
        for header, value in self.impersonation.items():
            api.set_default_header(header, value)
        return api

    async def load(self) -> None:
        """Read the credentials, or read them again. Callers that ask at the same time share one reading."""
        asked_at = time.monotonic()
        async with self._renewing:
            if self.loaded_at > asked_at:
                return
            if self._chosen:
                await self._load_context(self._chosen)
            else:
                self._load_service_account()
            self.configuration.proxy = self._proxy()
            self.loaded_at = time.monotonic()

    def _load_service_account(self) -> None:
        try:
            load_incluster_config(self.configuration)
        except Exception as error:
            raise WebhookdError(f"the Pod's ServiceAccount cannot be read: {error}") from None

    async def _load_context(self, first: ChosenContext) -> None:
        current = choose_context(self._files, first.name)
        if current.cluster["server"] != first.cluster["server"]:
            raise WebhookdError(f"the context {first.name} now names another server; start again to use it")
        user, expires_at = dict(current.user), math.inf
        plugin = user.pop("exec", None)
        if plugin and not _STATIC_CREDENTIALS & user.keys():
            user, expires_at = await asyncio.wrap_future(
                self._plugin_thread.submit(run_plugin, plugin, current.cluster)
            )
        elif "tokenFile" in user:
            expires_at = time.time() + _TOKEN_FILE_SECONDS
            if os.path.exists(user["tokenFile"]) and os.path.getsize(user["tokenFile"]):
                user.pop("token", None)  # the file wins in kubectl, and the token in the library
        alone = {
            "clusters": [{"name": "chosen", "cluster": current.cluster}],
            "users": [{"name": "chosen", "user": user}],
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        }
        try:
            await load_kube_config_from_dict(alone, "chosen", self.configuration)
        except Exception as error:
            raise WebhookdError(f"the context {first.name} cannot be used: {_without_secrets(error)}") from None
        self._expires_at = expires_at
        self.configuration.refresh_api_key_hook = self._renew_if_expired

    async def _renew_if_expired(self, _: Configuration) -> None:
        if time.time() >= self._expires_at:
            await self.load()

    def _proxy(self) -> str | None:
        named = self._chosen.cluster.get("proxy-url") if self._chosen else None
        try:
            proxy = named or proxy_for(str(self.configuration.host), os.environ)
        except ValueError:
            raise WebhookdError(f"{self.description} has a server that is not a URL; correct it") from None
        if proxy and not str(proxy).startswith(("http://", "https://")):
            raise WebhookdError("only an http:// or https:// proxy is supported; change proxy-url or HTTPS_PROXY")
        return proxy


def _impersonation_headers(user: dict[str, Any]) -> CIMultiDict[str]:
    try:
        headers = [
            (f"Impersonate-{what}", user[key]) for key, what in (("as", "User"), ("as-uid", "Uid")) if key in user
        ]
        headers += (("Impersonate-Group", group) for group in user.get("as-groups", ()))
        for key, values in user.get("as-user-extra", {}).items():
            headers += ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)
        if all(value.isprintable() for _, value in headers):
            return CIMultiDict(headers)
    except (TypeError, AttributeError):
        pass
    raise WebhookdError("the kubeconfig's `as` fields must hold plain text; check them with `kubectl config view`")


def _without_secrets(error: Exception) -> str:
    """The library quotes the kubeconfig in its messages, tokens included."""
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}; check the path and its permissions"
    cause = str(error).partition("{")[0].strip() if type(error).__name__ == "ConfigException" else "a field is invalid"
    return f"{cause}; check it with `kubectl config view`"
