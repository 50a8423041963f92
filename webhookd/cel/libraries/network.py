"""IP addresses and CIDRs. As in Kubernetes, zones and IPv4 addresses written as IPv6 are refused."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from webhookd.cel.errors import CelError
from webhookd.cel.overloads import function, method
from webhookd.cel.values import Opaque

_LONGEST_ADDRESS = 45
_PREFIX_LENGTH = re.compile(r"0|[1-9][0-9]{0,2}")


@dataclass(frozen=True, slots=True)
class IP(Opaque):
    type_name = "net.IP"
    address: IPv4Address | IPv6Address


@dataclass(frozen=True, slots=True)
class CIDR(Opaque):
    """It keeps the host's bits, as in 10.0.0.1/8."""

    type_name = "net.CIDR"
    address: IPv4Address | IPv6Address
    bits: int

    @property
    def network(self) -> IPv4Network | IPv6Network:
        return ip_network((self.address, self.bits), strict=False)


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text) if len(text) <= _LONGEST_ADDRESS and "%" not in text else None
    except ValueError:
        return None
    return None if isinstance(address, IPv6Address) and address.ipv4_mapped is not None else address


def _cidr(text: str) -> CIDR | None:
    written, _, bits = text.partition("/")
    address = _address(written)
    if address is None or not _PREFIX_LENGTH.fullmatch(bits) or int(bits) > address.max_prefixlen:
        return None
    return CIDR(address, int(bits))


@function("ip")
def parse_ip(text: str) -> IP:
    if (address := _address(text)) is None:
        raise CelError(f"{text[:100]!r} is not an IP address")
    return IP(address)


@function("cidr")
def parse_cidr(text: str) -> CIDR:
    if (cidr := _cidr(text)) is None:
        raise CelError(f"{text[:100]!r} is not a CIDR")
    return cidr


@function("isIP")
def is_ip(text: str) -> bool:
    return _address(text) is not None


@function("isCIDR")
def is_cidr(text: str) -> bool:
    return _cidr(text) is not None


@function("ip.isCanonical")
def is_canonical(text: str) -> bool:
    return str(parse_ip(text).address) == text


@function("string")
def string_of(value: IP | CIDR) -> str:
    return f"{value.address}/{value.bits}" if isinstance(value, CIDR) else str(value.address)


@method("family")
def family(ip: IP) -> int:
    return ip.address.version


@method("isUnspecified")
def is_unspecified(ip: IP) -> bool:
    return ip.address.is_unspecified


@method("isLoopback")
def is_loopback(ip: IP) -> bool:
    return ip.address.is_loopback


@method("isLinkLocalUnicast")
def is_link_local_unicast(ip: IP) -> bool:
    return ip.address.is_link_local


@method("isLinkLocalMulticast")
def is_link_local_multicast(ip: IP) -> bool:
    packed = ip.address.packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 0xFF and packed[1] & 0x0F == 2


@method("isGlobalUnicast")
def is_global_unicast(ip: IP) -> bool:
    """Private addresses count too, as in Go."""
    address = ip.address
    special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    return not special and address.packed != b"\xff" * 4


@method("containsIP")
def contains_ip(cidr: CIDR, ip: IP | str) -> bool:
    return (parse_ip(ip) if isinstance(ip, str) else ip).address in cidr.network


@method("containsCIDR")
def contains_cidr(cidr: CIDR, other: CIDR | str) -> bool:
    inner = parse_cidr(other) if isinstance(other, str) else other
    return cidr.bits <= inner.bits and inner.address in cidr.network


@method("ip")
def ip_of(cidr: CIDR) -> IP:
    return IP(cidr.address)


@method("masked")
def masked(cidr: CIDR) -> CIDR:
    return CIDR(cidr.network.network_address, cidr.bits)


@method("prefixLength")
def prefix_length(cidr: CIDR) -> int:
    return cidr.bits
