"""Which proxy leads to a server, by the rules of Go programs such as kubectl.

Python's own rules differ: they do not understand a CIDR in NO_PROXY, and they send loopback through the proxy.
"""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit


def proxy_for(server: str, environment: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name) or ""

    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy = variable(f"{url.scheme}_proxy")
    direct = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(pattern.strip(), host, port) for pattern in direct):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(pattern: str, host: str, port: int) -> bool:
    name = pattern.removesuffix(f":{port}").strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False)
    # `example.com` covers itself and its subdomains; `.example.com` and `*.example.com` only the subdomains.
    return name == "*" or (bool(name) and (host == name or host.endswith(f".{name.removeprefix('*').lstrip('.')}")))
