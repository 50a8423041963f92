"""Requests to the registries of one rule.

Guaranteed, whatever a registry answers: a request goes only to the image's own registry, to a host that the rule
lists, or by HTTPS to a public address. A password goes only to that registry, to Docker Hub's own token server, and to
one that is listed without a wildcard.
"""

import os
import re
import ssl
from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import NamedTuple

import aiohttp
import msgspec
from yarl import URL

from webhookd.errors import LoadError
from webhookd.kube.images import DOCKER_HUB, Image
from webhookd.policy.registries import ImageRule
from webhookd.proxies import proxy_for
from webhookd.signatures.addresses import NotPublic, looks_public, public_socket
from webhookd.signatures.logins import Login, Logins
from webhookd.tracing import client_span
from webhookd.version import __version__

# The size up to which the distribution specification asks registries to take a manifest.
MAX_BODY_BYTES = 4 * 2**20
_MAX_REDIRECTS = 4
_LONGEST_PAUSE_SECONDS = 300
DOCKER_HUB_API, DOCKER_HUB_TOKENS = "registry-1.docker.io", "auth.docker.io"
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


class NotFollowed(Unavailable):
    """The registry pointed to a place that we may not go to, or could not reach."""


class Reply(NamedTuple):
    url: URL
    status: int
    headers: Mapping[str, str]
    body: bytes


class _Request(NamedTuple):
    method: str
    url: URL
    form: dict[str, str] | None = None  # it holds a secret, so a redirect is not followed
    most_bytes: int = MAX_BODY_BYTES


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class RegistryClient:
    def __init__(self, rule: ImageRule) -> None:
        """Raises LoadError."""
        self._rule = rule
        self._logins = Logins(rule.dockerconfigjson)
        self._tls = ssl.create_default_context()
        # Python 3.13 refuses a CA with no key usage, such as the one that Harbor's guide makes. Go takes it.
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if rule.ca_file:
            try:
                self._tls.load_verify_locations(rule.ca_file)
            except OSError as error:
                problem = "holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
                raise LoadError(f"caFile: {rule.ca_file}: {problem}; mount the registry's CA there") from None
        self._sessions: dict[bool, aiohttp.ClientSession] = {}  # by whether it dials only public addresses
        self._paused_until: dict[str, float] = {}  # by registry
        self._authorizations: dict[str, str] = {}  # by repository

    async def aclose(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def url_of(self, image: Image, path: str) -> URL:
        host = DOCKER_HUB_API if image.registry == DOCKER_HUB else image.registry
        try:
            return URL(f"{'http' if self._rule.plain_http else 'https'}://{host}/v2/{image.repository}/{path}")
        except ValueError:
            raise Unavailable(f"{host} is not an address") from None

    async def fetch(self, image: Image, url: URL, method: str = "GET", most_bytes: int = MAX_BODY_BYTES) -> Reply:
        """Log in if the registry asks for that. Raises Unavailable."""
        if (left := self._paused_until.get(image.registry, 0) - monotonic()) > 0:
            raise Unreachable(f"{image.registry} answered 429, and is left alone for {left:.0f} s more")
        own = self.url_of(image, "")
        follow = partial(self._follow, _Request(method, url, most_bytes=most_bytes), own)
        reply = await follow(self._authorizations.get(image.name))
        if reply.status == 403 and self._authorizations.pop(image.name, ""):
            reply = await follow(None)  # the login may have expired
        if reply.status == 401 and _origin(reply.url) == _origin(own):
            authorization = await self._log_in(image, own, reply.headers.get("WWW-Authenticate", ""))
            if len(self._authorizations) >= _MAX_AUTHORIZATIONS:
                self._authorizations.clear()
            self._authorizations[image.name] = authorization
            reply = await follow(authorization)
        return self._heeding(image, reply)

    def _heeding(self, image: Image, reply: Reply) -> Reply:
        if reply.status == 429 and re.fullmatch(r"[0-9]{1,9}", seconds := reply.headers.get("Retry-After", "")):
            self._paused_until[image.registry] = monotonic() + min(int(seconds), _LONGEST_PAUSE_SECONDS)
        return reply

    async def _log_in(self, image: Image, own: URL, challenge: str) -> str:
        login = self._logins.login_for(image.name)
        if not challenge.lower().startswith("bearer"):
            if not login.basic:
                raise Unavailable(f"{image.registry} wants a password; give it under `dockerconfigjson`")
            return login.basic
        given = {key.lower(): quoted or bare for key, quoted, bare in _CHALLENGE_PARAMETER.findall(challenge)}
        realm = joined(own, given.get("realm", ""))
        # The scope is our own, so that a registry cannot have us fetch a token for anything else.
        query = {"service": given.get("service", ""), "scope": f"repository:{image.repository}:pull"}
        is_hubs = image.registry == DOCKER_HUB and _origin(realm) == ("https", DOCKER_HUB_TOKENS)
        is_trusted = is_hubs or _origin(realm) == _origin(own) or self._is_listed(realm, wildcards=False)
        shown = login if is_trusted else Login()
        if shown.refresh_token:
            form = {"grant_type": "refresh_token", "refresh_token": shown.refresh_token, "client_id": "webhookd"}
            reply = await self._follow(_Request("POST", realm, form | query), own, None, realm)
        else:
            reply = await self._follow(_Request("GET", realm.update_query(query)), own, shown.basic, realm)
        if reply.status in (401, 403) and shown != login:
            raise Unavailable(f"{_host_of(realm)} answered {reply.status}; to send it the login, list it under `hosts`")
        try:
            found = msgspec.json.decode(expect_success(self._heeding(image, reply)).body, type=_Token)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            found = _Token()
        if not re.fullmatch(r"[!-~]{1,16384}", token := found.token or found.access_token):
            raise Unavailable(f"{_host_of(realm)} sent no token")
        return f"Bearer {token}"

    async def _follow(
        self, request: _Request, own: URL, authorization: str | None, trusted: URL | None = None
    ) -> Reply:
        """Follow redirects. Only the origin of `trusted`, by default the registry's, gets the authorization."""
        for _ in range(_MAX_REDIRECTS + 1):
            url, is_own = request.url, _origin(request.url) == _origin(own)
            is_known = is_own or self._is_listed(url, wildcards=True)
            if url.scheme != "https" and not (url.scheme == "http" and self._rule.plain_http and is_known):
                raise NotFollowed(f"{_host_of(own)} points to {_host_of(url)} without HTTPS")
            shown = authorization if _origin(url) == _origin(trusted or own) else None
            try:
                reply = await self._send(request, shown, only_public=not is_known)
            except NotPublic:
                raise NotFollowed(
                    f"{_host_of(own)} points to {_host_of(url)}, which was not contacted, since its address is not "
                    "public; if you trust it, list it under `hosts`"
                ) from None
            except Unreachable as failure:
                # The registry itself answers, so a signature may still be found in another place.
                raise failure if is_own else Unavailable(str(failure)) from None
            if reply.status not in _REDIRECTS or request.form:
                return reply
            request = request._replace(url=joined(url, reply.headers.get("Location", "")))
        raise Unavailable(f"{_host_of(own)} redirects more than {_MAX_REDIRECTS} times")

    def _is_listed(self, url: URL, *, wildcards: bool) -> bool:
        names = (_host_of(url), f"{url.host_subcomponent}:{url.port}")
        return any(
            name == host or (wildcards and host.startswith("*.") and name.endswith(host[1:]))
            for host in self._rule.hosts
            for name in names
        )

    def _session(self, *, only_public: bool) -> aiohttp.ClientSession:
        if only_public not in self._sessions:
            self._sessions[only_public] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    ssl=self._tls,
                    limit=0,
                    limit_per_host=_CONNECTIONS_PER_HOST,
                    socket_factory=public_socket if only_public else None,
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers=_HEADERS,
                auto_decompress=False,  # the limit on sizes must count what is in memory
            )
        return self._sessions[only_public]

    async def _send(self, request: _Request, authorization: str | None, *, only_public: bool) -> Reply:
        """Raises NotPublic and Unavailable."""
        method, url, form, most_bytes = request
        proxy, headers = proxy_for(str(url), os.environ), {"Authorization": authorization} if authorization else {}
        if only_public and proxy and not looks_public(url.raw_host or ""):
            raise NotPublic
        session = self._session(only_public=only_public and not proxy)
        try:
            with client_span(f"registry {method}", _host_of(url)):
                sent = session.request(method, url, headers=headers, data=form, allow_redirects=False, proxy=proxy)
                async with sent as reply:
                    body = bytearray()
                    async for chunk in reply.content.iter_any():
                        body += chunk
                        if len(body) > most_bytes:
                            raise Unavailable(f"{_host_of(url)} sent more than {most_bytes // 2**20} MiB")
                    return Reply(url, reply.status, reply.headers, bytes(body))
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", "")
            fix = "it does not fit `caFile`" if self._rule.ca_file else "give its CA under `caFile`"
            raise Unreachable(f"the certificate of {_host_of(url)} is not trusted ({reason}); {fix}") from None
        except aiohttp.ClientSSLError:
            raise Unreachable(f"TLS with {_host_of(url)} failed; if it serves only HTTP, set `plainHttp`") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if isinstance(error.__cause__, NotPublic):
                raise NotPublic from None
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
