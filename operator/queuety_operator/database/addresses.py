"""Finds a pool's database host from the operator's pod, which is in another namespace."""

import socket
from dataclasses import replace
from ipaddress import IPv6Address, ip_address

from queuety.db.address import Address
from queuety.errors import DatabaseUnavailable, SettingsError


def locate(address: Address, namespace: str) -> Address:
    """The address with its host looked up, so that what was checked is what gets connected to."""
    name = qualified(address.host, namespace)
    try:
        found = [str(info[4][0]) for info in socket.getaddrinfo(name, address.port, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        raise DatabaseUnavailable(f"cannot resolve {name}; check the host in the database URL") from None
    if any(map(is_local, found)):
        raise SettingsError(
            f"{address.host} is local to a pod; give the operator its own address in operatorUrlSecretRef"
        )
    return replace(address, via=found[0])


def qualified(host: str, namespace: str) -> str:
    """A short name means a Service beside the pool, as it does to the pool's pods."""
    short = "." not in host and ":" not in host and host.lower() != "localhost"
    return f"{host}.{namespace}.svc" if short else host


def is_local(ip: str) -> bool:
    """Whether it would lead to the operator's own pod or node."""
    address = ip_address(ip)
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return address.is_loopback or address.is_link_local or address.is_unspecified
