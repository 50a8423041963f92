"""Requests to the API server. Each has a timeout, and each failure is an ApiError."""

import asyncio
import re
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, cast

import aiohttp
import msgspec
from kubernetes_asyncio.client import ApiClient
from kubernetes_asyncio.config import ConfigException
from multidict import CIMultiDict

from webhookd.cluster.api_errors import ApiError, error_from_response
from webhookd.cluster.bodies import decode_body
from webhookd.cluster.credentials import Credentials, Login
from webhookd.cluster.references import Ref
from webhookd.errors import WebhookdError
from webhookd.kube.objects import Object
from webhookd.version import __version__

TIMEOUT_SECONDS = 5
# 250 Pods are about 2 MB, which decode in a few milliseconds: reviews do not notice a page.
PAGE_SIZE = 250
MERGE_PATCH = "application/merge-patch+json"
_WARNING = re.compile(r'299 - "((?:[^"\\]|\\.)*)"')


class Client:
    def __init__(self, login: Login) -> None:
        self.login = login
        self._api, self._api_made_at = login.api_client(), login.loaded_at
        self._users = Counter({self._api: 0})  # the requests in flight on each client that is still open
        self._clock_offset = 0.0

    def now(self) -> float:
        """The time by the API server's clock, which is the one that judges our certificates."""
        return time.time() + self._clock_offset

    async def get(self, ref: Ref, timeout: float = TIMEOUT_SECONDS) -> Object | None:
        try:
            return await self.request("GET", ref, timeout=timeout)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(
        self,
        ref: Ref,
        query: Mapping[str, str] | None = None,
        timeout: float = 30,
        page_size: int = PAGE_SIZE,
        *,
        outlives_snapshot: bool = False,
    ) -> AsyncIterator[Object]:
        """With `outlives_snapshot`, a slow reader goes on among newer objects once etcd has dropped the old ones."""
        token = ""
        while True:
            try:
                page = await self.request(
                    "GET", ref, query={**(query or {}), "limit": str(page_size), "continue": token}, timeout=timeout
                )
            except ApiError as error:
                if not (outlives_snapshot and error.rest_token not in ("", token)):
                    raise
                token = error.rest_token
                continue
            # The items of a list do not say what they are.
            about = {"apiVersion": ref.api_version, "kind": page["kind"].removesuffix("List")}
            page["items"] = [about | item for item in page.get("items") or ()]
            yield page
            if not (token := page["metadata"].get("continue")):
                return

    async def list_all(self, ref: Ref, query: Mapping[str, str] | None = None) -> list[Object]:
        return [item async for page in self.pages(ref, query, TIMEOUT_SECONDS) for item in page["items"]]

    async def create(self, ref: Ref, obj: Object, timeout: float = TIMEOUT_SECONDS) -> Object:
        """Use server-side apply, since RBAC by name never matches a POST. The version makes it fail if one exists."""
        metadata = {**obj["metadata"], "name": ref.name, "resourceVersion": "1"}
        body = _without_nulls({**obj, "apiVersion": ref.api_version, "metadata": metadata})
        return await self.request("PATCH", ref, body=body, content_type="application/apply-patch+yaml", timeout=timeout)

    async def patch(
        self, ref: Ref, read: Object, patch: Object, *, dry_run: bool = False, timeout: float = TIMEOUT_SECONDS
    ) -> Object:
        """A merge patch that lands only if the object is still the one that was `read`. It never creates."""
        guard = {key: read["metadata"][key] for key in ("uid", "resourceVersion")}
        body = {**patch, "metadata": {**patch.get("metadata", {}), **guard}}
        query = {"dryRun": "All"} if dry_run else {}
        return await self.request("PATCH", ref, body=body, query=query, content_type=MERGE_PATCH, timeout=timeout)

    async def warnings_of_dry_run(self, ref: Ref, patch: Object, timeout: float) -> list[str]:
        options: dict[str, Any] = {"body": patch, "query": {"dryRun": "All"}, "content_type": MERGE_PATCH}
        async with self.respond("PATCH", ref, timeout=timeout, **options) as response:
            await response.read()
            return _WARNING.findall(",".join(response.headers.getall("Warning", ())))

    async def request(self, method: str, ref: Ref, **options: Any) -> Object:
        async with self.respond(method, ref, **options) as response:
            return decode_body(await response.read())

    @asynccontextmanager
    async def respond(
        self,
        method: str,
        ref: Ref,
        *,
        body: Object | None = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        timeout: float = TIMEOUT_SECONDS,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The timeout covers the retries and reading the body."""
        query = {**(query or {}), **({} if method == "GET" else {"fieldManager": "webhookd"})}
        try:
            async with asyncio.timeout(timeout), AsyncExitStack() as stack:
                response = await self._send(stack, method, ref, body, query, content_type)
                if response.status >= 300:
                    raise error_from_response(response.status, await response.read(), ref)
                yield response
        except (TimeoutError, aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            failure = ApiError(0, f"the API server at {self.login.configuration.host} {_describe(error)}")
            failure.timed_out = isinstance(error, TimeoutError)
            raise failure from None

    async def _send(
        self,
        stack: AsyncExitStack,
        method: str,
        ref: Ref,
        body: Object | None,
        query: Mapping[str, str],
        content_type: str,
    ) -> aiohttp.ClientResponse:
        login, reloaded = self.login, False
        while True:
            headers = CIMultiDict(login.impersonation)
            headers.update(
                {"Content-Type": content_type, "Accept": "application/json", "User-Agent": f"webhookd/{__version__}"}
            )
            try:
                if authorization := await login.authorization():
                    headers["Authorization"] = authorization
                api = await stack.enter_async_context(self._borrow_api())
            except (WebhookdError, ConfigException) as error:
                raise ApiError(0, f"our credentials cannot be used: {error}") from None
            # `call_api` would drop all but one Impersonate-Group. Preloading would log the body, CA key included.
            url = f"{login.configuration.host}{ref.path}"
            sending = api.request(method, url, dict(query), cast(Any, headers), body=body, _preload_content=False)
            response: aiohttp.ClientResponse = await stack.enter_async_context(await sending)
            self._note_clock(response.headers.get("Date", ""))
            if response.status == 429:
                response.release()
                retry_after = response.headers.get("Retry-After", "")
                await asyncio.sleep(max(1, int(retry_after)) if retry_after.isdecimal() else 1)
            elif response.status == 401 and not reloaded:
                response.release()
                reloaded = True
                with suppress(WebhookdError):  # then the 401 itself is reported
                    await login.load()
            else:
                return response

    @asynccontextmanager
    async def _borrow_api(self) -> AsyncIterator[ApiClient]:
        """The library reads certificates only once, so new credentials get a new client. The old one ends its work."""
        if self._api_made_at != self.login.loaded_at:
            self._api, self._api_made_at = self.login.api_client(), self.login.loaded_at
        self._users[api := self._api] += 1
        try:
            yield api
        finally:
            self._users[api] -= 1
            await self.close(unless=self._api)

    async def close(self, unless: ApiClient | None = None) -> None:
        for api, users in list(self._users.items()):
            if (unless is None or not (users or api is unless)) and self._users.pop(api, None) is not None:
                await api.close()

    def _note_clock(self, date: str) -> None:
        with suppress(ValueError):
            offset = parsedate_to_datetime(date).timestamp() - time.time()
            # The header has whole seconds and may be a request old, so a small offset is noise.
            self._clock_offset = offset if abs(offset) > 2 * TIMEOUT_SECONDS else 0.0


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[Client]:
    login = Login(credentials)
    await login.load()
    client = Client(login)
    try:
        yield client
    finally:
        await client.close()


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "did not answer in time"
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return "cannot be reached through the proxy; check proxy-url, HTTPS_PROXY and NO_PROXY"
    if isinstance(error, ssl.SSLError):
        return "has a certificate that the kubeconfig does not trust"
    return "cannot be reached" if isinstance(error, aiohttp.ClientConnectorError) else "broke off its answer"
