"""Requests to the registries of one rule.

Guaranteed: a request goes only to the image's own registry or to a host that the rule lists, whatever a registry
answers. A password goes only to that registry and to a token server that is listed without a wildcard.
"""

import os
import re
import ssl
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
import msgspec
from yarl import URL

from webhookd.errors import LoadError
from webhookd.kube.images import DOCKER_HUB, Image
from webhookd.policy.registries import ImageRule
from webhookd.proxies import proxy_for
from webhookd.signatures.logins import Logins
from webhookd.version import __version__

# The size up to which the distribution specification asks registries to take a manifest.
MAX_BODY_BYTES = 4 * 2**20
_MAX_REDIRECTS = 4
_CONNECTIONS_PER_HOST = 8
_MAX_AUTHORIZATIONS = 1000
_REDIRECTS = (301, 302, 303, 307, 308)
_ACCEPT = ",".join(
    f"application/vnd.{kind}+json"
    for kind in (
        "oci.image.index.v1",
        "oci.image.manifest.v1",
        "docker.distribution.manifest.list.v2",
        "docker.distribution.manifest.v2",
    )
)
_HEADERS = {"Accept": _ACCEPT, "Accept-Encoding": "identity", "User-Agent": f"webhookd/{__version__}"}
_CHALLENGE_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]+))')


class Unavailable(Exception):
    """The registry gave no answer that says anything about the image. The message is safe to log."""


class Unreachable(Unavailable):
    """No reply came at all, so further requests are of no use."""


class Reply(NamedTuple):
    url: URL
    status: int
    headers: Mapping[str, str]
    body: bytes


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class RegistryClient:
    def __init__(self, rule: ImageRule) -> None:
        """Raises LoadError."""
        self._rule = rule
        self._logins = Logins(rule.dockerconfigjson)
        self._tls = ssl.create_default_context()
        if rule.ca_file:
            try:
                self._tls.load_verify_locations(rule.ca_file)
            except OSError as error:
                problem = "holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
                raise LoadError(f"caFile: {rule.ca_file}: {problem}; mount the registry's CA there") from None
        self._session: aiohttp.ClientSession | None = None
        self._authorizations: dict[str, str] = {}  # by repository

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    def url_of(self, image: Image, path: str) -> URL:
        host = "registry-1.docker.io" if image.registry == DOCKER_HUB else image.registry
        try:
            return URL(f"{'http' if self._rule.plain_http else 'https'}://{host}/v2/{image.repository}/{path}")
        except ValueError:
            raise Unavailable(f"{host} is not an address") from None

    async def fetch(self, image: Image, url: URL, method: str = "GET") -> Reply:
        """Log in if the registry asks for that. Raises Unavailable."""
        own = self.url_of(image, "")
        reply = await self._follow(method, url, own, own, self._authorizations.get(image.name))
        if reply.status == 403 and self._authorizations.pop(image.name, ""):
            reply = await self._follow(method, url, own, own, None)  # the login may have expired
        if reply.status == 401 and _origin(reply.url) == _origin(own):
            authorization = await self._log_in(image, own, reply.headers.get("WWW-Authenticate", ""))
            if len(self._authorizations) >= _MAX_AUTHORIZATIONS:
                self._authorizations.clear()
            self._authorizations[image.name] = authorization
            reply = await self._follow(method, url, own, own, authorization)
        return reply

    async def _log_in(self, image: Image, own: URL, challenge: str) -> str:
        basic = self._logins.header_for(image.name)
        if not challenge.lower().startswith("bearer"):
            if not basic:
                raise Unavailable(f"{image.registry} wants a password; give it under `dockerconfigjson`")
            return basic
        given = {key.lower(): quoted or bare for key, quoted, bare in _CHALLENGE_PARAMETER.findall(challenge)}
        realm = joined(own, given.get("realm", ""))
        # The scope is our own, so that a registry cannot have us fetch a token for anything else.
        query = {"service": given.get("service", ""), "scope": f"repository:{image.repository}:pull"}
        may_have_password = _origin(realm) == _origin(own) or self._is_listed(realm, wildcards=False)
        reply = await self._follow("GET", realm.update_query(query), own, realm, basic if may_have_password else None)
        try:
            found = msgspec.json.decode(expect_success(reply).body, type=_Token)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            found = _Token()
        if not re.fullmatch(r"[!-~]{1,16384}", token := found.token or found.access_token):
            raise Unavailable(f"{_host_of(realm)} sent no token")
        return f"Bearer {token}"

    async def _follow(self, method: str, url: URL, own: URL, trusted: URL, authorization: str | None) -> Reply:
        """Follow redirects. Only the origin of `trusted` gets the authorization."""
        for _ in range(_MAX_REDIRECTS + 1):
            if url.scheme != "https" and not (url.scheme == "http" and self._rule.plain_http):
                raise Unavailable(f"{_host_of(own)} points to {_host_of(url)} without HTTPS")
            if _origin(url) != _origin(own) and not self._is_listed(url, wildcards=True):
                raise Unavailable(
                    f"{_host_of(own)} points to {_host_of(url)}, which was not contacted; "
                    "if you trust it, list it under `hosts`"
                )
            reply = await self._send(method, url, authorization if _origin(url) == _origin(trusted) else None)
            if reply.status not in _REDIRECTS:
                return reply
            url = joined(url, reply.headers.get("Location", ""))
        raise Unavailable(f"{_host_of(own)} redirects more than {_MAX_REDIRECTS} times")

    def _is_listed(self, url: URL, *, wildcards: bool) -> bool:
        names = (_host_of(url), f"{url.host_subcomponent}:{url.port}")
        return any(
            name == host or (wildcards and host.startswith("*.") and name.endswith(host[1:]))
            for host in self._rule.hosts
            for name in names
        )

    async def _send(self, method: str, url: URL, authorization: str | None) -> Reply:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0, limit_per_host=_CONNECTIONS_PER_HOST),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=_HEADERS,
            auto_decompress=False,  # the limit on sizes must count what is in memory
        )
        headers = {"Authorization": authorization} if authorization else {}
        try:
            proxy = proxy_for(str(url), os.environ)
            async with self._session.request(method, url, headers=headers, allow_redirects=False, proxy=proxy) as reply:
                body = bytearray()
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > MAX_BODY_BYTES:
                        raise Unavailable(f"{_host_of(url)} sent more than {MAX_BODY_BYTES // 2**20} MiB")
                return Reply(url, reply.status, reply.headers, bytes(body))
        except aiohttp.ClientConnectorCertificateError:
            raise Unreachable(
                f"the certificate of {_host_of(url)} is not trusted; give its CA under `caFile`"
            ) from None
        except aiohttp.ClientSSLError:
            raise Unreachable(f"TLS with {_host_of(url)} failed; if it serves only HTTP, set `plainHttp`") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Not the error's text, which may quote a URL with a token in it.
            raise Unreachable(f"{_host_of(url)} could not be reached ({type(error).__name__})") from None


def expect_success(reply: Reply) -> Reply:
    if reply.status != 200:
        advice = "; check the image's name, and the login in `dockerconfigjson`" if reply.status in (401, 403) else ""
        raise Unavailable(f"{_host_of(reply.url)} answered {reply.status}{advice}")
    return reply


def joined(base: URL, reference: str) -> URL:
    """Read a URL that a registry sent. It is kept as it was encoded, since a signed one must not change."""
    try:
        url = base.join(URL(reference, encoded=True)).with_user(None)
        if reference and reference.isascii() and url.host and url.port:
            return url
    except (ValueError, IndexError):
        pass
    raise Unavailable(f"{_host_of(base)} points to something that is not a URL")


def _origin(url: URL) -> tuple[str, str]:
    return url.scheme, _host_of(url)


def _host_of(url: URL) -> str:
    return (url.host_port_subcomponent or "").lower()[:300]
