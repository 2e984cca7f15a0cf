"""What a request's headers say about where it comes from."""

from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

_ADDED_BY_PROXIES = (
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def host_and_port(address: str) -> tuple[str, int | None]:
    """Of a URL or a Host header. The host is empty if it cannot be read."""
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        return parts.hostname or "", parts.port
    except ValueError:
        return "", None


def is_addressed_to_loopback(headers: Mapping[str, str]) -> bool:
    """False for most proxies, and for a site whose name has been pointed at this machine."""
    if any(name in headers for name in _ADDED_BY_PROXIES):
        return False
    named = [headers.get("host", ""), *filter(None, [headers.get("origin")])]
    return all(is_loopback(host_and_port(address)[0]) for address in named)
