"""Where a server may fetch from for its clients: the patterns of `serve --allow-host`."""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from dsfetch.errors import UsageError
from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.urls import PORTS, encoded

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
_NAME = re.compile(r"[a-z0-9_*?-]+(\.[a-z0-9_*?-]+)*")
_WITH_A_PORT = re.compile(r"(\[.*\]|[^:]*):(\d{1,5}|\*)")
_START_OF_IPV4 = re.compile(r"((?:\d{1,3}\.){1,3})\*(?:\.\*)*")
_GLOBAL_IPV6, _NAT64 = ipaddress.ip_network("2000::/3"), ipaddress.ip_network("64:ff9b::/96")
_OF_GITHUB, _OF_THE_HUB = (
    ("*.githubusercontent.com", "*.github.com"),
    ("*.hf.co", "*.huggingface.co"),
)
# These sites keep their files on other hosts of their own, to which they redirect.
_FILE_HOSTS = {
    **dict.fromkeys(("github.com", "api.github.com"), _OF_GITHUB),
    **dict.fromkeys(("huggingface.co", "hf.co"), ("huggingface.co", *_OF_THE_HUB)),
}


class NotAllowed(Fault):
    def __init__(self, what: str, pattern: str) -> None:
        """`pattern` would allow it."""
        reason = f"it does not fetch from {what}. Its admin can add: --allow-host {pattern}"
        super().__init__(Kind.REFUSED, reason)


class _Pattern(NamedTuple):
    hosts: str | Network
    port: int | None

    @property
    def domain(self) -> str:
        """The end that all its names share."""
        return re.sub(r".*[*?][^.]*\.?", "", str(self.hosts))

    @property
    def is_wide(self) -> bool:
        """As `*` and `*.org` are. Anyone can have such a name, and point it anywhere."""
        return self.domain != str(self.hosts) and "." not in self.domain


class AllowedHosts:
    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        self._parsed = list(map(_parse, self.patterns))

    @property
    def domains(self) -> set[str]:
        """Each allowed host is in one of these domains or networks. The empty one has all."""
        return {pattern.domain for pattern in self._parsed}

    def allows(self, url: str) -> bool:
        try:
            self.check(url)
        except Fault:
            return False
        return True

    def check(self, url: str, *, redirected_from: str = "") -> None:
        host, port = _place_of(url)
        own = _FILE_HOSTS.get(_place_of(redirected_from)[0], ()) if redirected_from else ()
        if port == PORTS["https"] and any(fnmatchcase(host, glob) for glob in own):
            return
        if (address := _address_in(host)) is None:
            if not self._naming(host, port):
                raise NotAllowed(host, host)
        elif not (self._lists(address, port) or (_is_public(address) and self._has_all(port))):
            raise NotAllowed(str(address), str(address))

    def among(self, host: str, found: list[Any]) -> list[Any]:
        """Those results of `getaddrinfo` that may be dialled. There must be no second lookup."""
        if usable := [one for one in found if self._may_dial(*one[4][:2])]:
            return usable
        raise NotAllowed(f"{host}, which has a private address", found[0][4][0])

    def check_for_a_proxy(self, host: str, port: int) -> None:
        """A proxy looks the name up itself, so the admin must have vouched for its domain."""
        host = host.removesuffix(".")
        if (address := _address_in(host)) is not None or _is_localhost(host):
            if not self._may_dial(text := str(address or "127.0.0.1"), port):
                raise NotAllowed(f"{host}, which has a private address", text)
        elif (found := self._naming(host, port)) and all(one.is_wide for one in found):
            raise NotAllowed(f"{host}, whose address only its proxy can see", host)

    def _may_dial(self, text: str, port: int) -> bool:
        address = _unwrapped(ipaddress.ip_address(text.partition("%")[0]))
        return _is_public(address) or self._lists(address, port)

    def _at(self, port: int) -> list[_Pattern]:
        return [pattern for pattern in self._parsed if pattern.port in (None, port)]

    def _naming(self, host: str, port: int) -> list[_Pattern]:
        return [
            pattern
            for pattern in self._at(port)
            if isinstance(pattern.hosts, str) and fnmatchcase(host, pattern.hosts)
            if not (pattern.is_wide and _is_localhost(host))
        ]

    def _lists(self, address: Address, port: int) -> bool:
        return any(not isinstance(p.hosts, str) and address in p.hosts for p in self._at(port))

    def _has_all(self, port: int) -> bool:
        return any(pattern.hosts == "*" for pattern in self._at(port))


def _parse(text: str) -> _Pattern:
    hosts, port = text.strip().lower(), None
    if found := _WITH_A_PORT.fullmatch(hosts):
        hosts, port = found[1], None if found[2] == "*" else int(found[2])
    hosts = hosts.strip("[]").removesuffix(".")
    if found := _START_OF_IPV4.fullmatch(hosts):
        count = found[1].count(".")
        hosts = f"{found[1]}{'0.' * (3 - count)}0/{8 * count}"
    with suppress(ValueError):
        return _Pattern(ipaddress.ip_network(hosts, strict=False), port)
    with suppress(ValueError):
        if _NAME.fullmatch(name := hosts.encode("idna").decode()) and _address_in(name) is None:
            return _Pattern(name, port)
    raise UsageError(
        f"--allow-host {text!r} is not a host.",
        hint="Give a name with no https:// and no path, such as example.org or '*.example.org', "
        "or an address, such as 10.1.2.3 or 10.1.0.0/16. For several, repeat the flag.",
    )


def _place_of(url: str) -> tuple[str, int]:
    """From the URL as it is sent, so that what is checked is what is dialled."""
    parts = urlsplit(encoded(url))
    host = (parts.hostname or "").removesuffix(".")
    is_a_host = re.fullmatch(r"[\w-]+(\.[\w-]+)*|[0-9a-f.]*:[0-9a-f:.]+", host, re.ASCII)
    if parts.scheme not in PORTS or not is_a_host:
        raise Fault(Kind.REFUSED, "its URL, or one that it redirects to, is not valid")
    return host, parts.port or PORTS[parts.scheme]


def _address_in(host: str) -> Address | None:
    """Also in the old spellings that resolvers take, such as 0x7f.1 and 2130706433."""
    with suppress(ValueError):
        return _unwrapped(ipaddress.ip_address(host))
    with suppress(OSError):
        return ipaddress.IPv4Address(socket.inet_aton(host))
    return None


def _unwrapped(address: Address) -> Address:
    """Some IPv6 addresses lead to the IPv4 address inside them."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: Address) -> bool:
    is_routed = address.version == 4 or address in _GLOBAL_IPV6
    return is_routed and address.is_global and not address.is_multicast


def _is_localhost(host: str) -> bool:
    return f".{host}".endswith(".localhost")
