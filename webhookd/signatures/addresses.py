"""Telling public addresses from private ones. A registry may redirect to an unlisted host only if it is public."""

import socket
from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Any

_NAT64 = IPv6Network("64:ff9b::/96")
# Azure's platform answers there, though the address looks public.
_AZURE_HOST = ip_address("168.63.129.16")
_INNER_NAMES = ("localhost", "local", "internal", "svc", "arpa")


class NotPublic(OSError):
    pass


def is_public(text: str) -> bool:
    """Text that is not an address in its usual form, such as `2130706433`, is not public."""
    with suppress(ValueError):
        address = ip_address(text)
        if isinstance(address, IPv6Address):
            inside = ip_address(address.packed[12:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
            if inside:
                return is_public(str(inside))
            if address.is_site_local:
                return False
        return address.is_global and not (address.is_multicast or address.is_reserved or address == _AZURE_HOST)
    return False


def looks_public(host: str) -> bool:
    """For use behind a proxy, which resolves names itself."""
    last = host.lower().rstrip(".").rpartition(".")[2]
    is_name = ":" not in host and last[:1].isalpha()
    return "." in host.rstrip(".") and last not in _INNER_NAMES if is_name else is_public(host)


def public_socket(resolved: tuple[Any, ...]) -> socket.socket:
    """It sees the very address that is dialled, so a name cannot resolve to another after the check."""
    family, kind, protocol, _, (address, *_) = resolved
    if not is_public(address):
        raise NotPublic
    return socket.socket(family, kind, protocol)
