"""URLs, read as Go reads them. Python's own parser accepts much that Go refuses."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, unquote_plus, unquote_to_bytes

from webhookd.cel.errors import CelError
from webhookd.cel.libraries.formatting import go_quote
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import function, method
from webhookd.cel.values import Opaque

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2}).{0,2}", re.DOTALL)
# In a host, only a percent sign and what is beyond ASCII may be escaped.
_BAD_HOST_ESCAPE = re.compile(r"%(?!25|[89a-fA-F][0-9a-fA-F]).{0,2}", re.DOTALL)
_BAD_IN_HOST = re.compile(r"[ #/?@\\^`{|}]")
_USER = re.compile(r"[A-Za-z0-9\-._:~!$&'()*+,;=%@]*")
_PORT = re.compile(r":([0-9]*)\Z")
_ESCAPED_PATH = re.compile(r"[A-Za-z0-9\-._~!$&'()*+,;=:@\[\]%/]*")


@dataclass(frozen=True, slots=True)
class URL(Opaque):
    type_name = "kubernetes.URL"
    scheme: str
    user: str = ""
    host: str = ""
    path: str = ""  # escaped
    query: str = ""
    rest: str = ""  # the fragment, or what follows a scheme such as mailto:


def request_problem(text: str) -> str | None:
    """Return why it is neither an absolute URL nor an absolute path, in Go's words."""
    try:
        _parse(text, as_request=True)
    except ValueError as error:
        return f"parse {go_quote(text)}: {error}"
    return None


def _parse(text: str, *, as_request: bool, fragment: str = "") -> URL:
    if _CONTROL.search(text):
        raise ValueError("net/url: invalid control character in URL")
    if not text or text[0] == ":":
        raise ValueError("missing protocol scheme" if text else "empty url")
    if text == "*":
        return URL("", path=text)
    scheme = match[1].lower() if (match := _SCHEME.match(text)) else ""
    path, _, query = text[len(scheme) + 1 if scheme else 0 :].partition("?")
    if not path.startswith("/"):
        if not scheme:
            raise ValueError("invalid URI for request")
        return URL(scheme, query=query, rest=f"{path}#{fragment}")
    user = host = ""
    if path.startswith("//") and (scheme or not (as_request or path.startswith("///"))):
        authority, slash, path = path[2:].partition("/")
        user, _, host = authority.rpartition("@")
        host, path = _host(host), slash + path
        if not _USER.fullmatch(user):
            raise ValueError("net/url: invalid userinfo")
    for part in (user, path, fragment):
        _refuse(_BAD_ESCAPE, part)
    escaped = path if _ESCAPED_PATH.fullmatch(path) else quote(unquote_to_bytes(path), safe="$&+,/:;=@")
    return URL(scheme, user, host, escaped, query, fragment)


def _host(written: str) -> str:
    if written.startswith("["):
        if "]" not in written:
            raise ValueError("missing ']' in host")
        port = written.rpartition("]")[2]
    else:
        port = written[written.rfind(":") :] if ":" in written else ""
    if port and not _PORT.fullmatch(port):
        raise ValueError(f"invalid port {go_quote(port)} after host")
    _refuse(_BAD_HOST_ESCAPE, written)
    if bad := _BAD_IN_HOST.search(written):
        raise ValueError(f"invalid character {go_quote(bad[0])} in host name")
    return unquote(written)


def _refuse(bad_escape: re.Pattern[str], part: str) -> None:
    if bad := bad_escape.search(part):
        raise ValueError(f"invalid URL escape {go_quote(bad[0])}")


@function("isURL")
def is_url(meter: Meter, text: str) -> bool:
    meter.spend(5 + len(text) // 12)
    return request_problem(text) is None


@function("url")
def parse(meter: Meter, text: str) -> URL:
    meter.spend(5 + len(text) // 12)
    before, _, fragment = text.partition("#")
    try:
        _parse(text, as_request=True)
        return _parse(before, as_request=False, fragment=fragment)
    except ValueError as error:
        raise CelError(
            f"URL parse error during conversion from string: parse {go_quote(text[:300])}: {error}"
        ) from None


@method("getScheme")
def scheme_of(url: URL) -> str:
    return url.scheme


@method("getHost")
def host_of(url: URL) -> str:
    return url.host


@method("getHostname")
def hostname_of(meter: Meter, url: URL) -> str:
    meter.spend_on_text(len(url.host))
    name = _PORT.sub("", url.host)
    return name[1:-1] if name.startswith("[") and name.endswith("]") else name


@method("getPort")
def port_of(meter: Meter, url: URL) -> str:
    meter.spend_on_text(len(url.host))
    return match[1] if (match := _PORT.search(url.host)) else ""


@method("getEscapedPath")
def path_of(url: URL) -> str:
    return url.path


@method("getQuery")
def query_of(meter: Meter, url: URL) -> dict[str, list[str]]:
    meter.spend_on_text(len(url.query))
    values: dict[str, list[str]] = {}
    for pair in url.query.split("&"):
        meter.spend(2)
        if pair and ";" not in pair and not _BAD_ESCAPE.search(pair):
            key, _, value = pair.partition("=")
            values.setdefault(unquote_plus(key), []).append(unquote_plus(value))
    return values
