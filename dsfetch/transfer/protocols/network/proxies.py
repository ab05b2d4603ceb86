"""Which proxy a host is reached through. The variables mean what they mean to curl."""

from __future__ import annotations

import base64
import ipaddress
import os
import sys
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from dsfetch.transfer.faults import Fault, Kind

_PORTS = {
    "http": 80,
    "https": 443,
    **dict.fromkeys(("socks4", "socks4a", "socks5", "socks5h"), 1080),
}


class ProxyServer(NamedTuple):
    scheme: str
    host: str
    port: int
    user: str
    password: str

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    @property
    def headers(self) -> dict[str, str]:
        login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        return {"Proxy-Authorization": f"Basic {login}"} if self.user else {}

    def __repr__(self) -> str:
        return "ProxyServer(...)"  # keeps the password out of tracebacks


def proxy_for(scheme: str, host: str, port: int) -> ProxyServer | None:
    for variable in (f"{scheme}_proxy", "all_proxy"):
        if url := _variable(variable):
            return None if is_excluded(host, port) else _parse(url, variable.upper())
    if sys.platform in ("win32", "darwin") and not is_excluded(host, port):
        from urllib.request import getproxies, proxy_bypass

        if (url := getproxies().get(scheme, "")) and not proxy_bypass(host):
            return _parse(url, "the system's proxy setting")
    return None


def _variable(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _parse(url: str, origin: str) -> ProxyServer:
    scheme, _, rest = url.partition("://") if "://" in url else ("http", "", url)
    login, _, address = rest.rpartition("@")  # people seldom escape a `#` or `/` in a password
    user, _, password = login.partition(":")
    if (scheme := scheme.lower()) not in _PORTS:
        reason = f"{origin} starts with {scheme}://; write socks5h://, http:// or https://"
        raise Fault(Kind.REFUSED, reason)
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname:
            port = parts.port or _PORTS[scheme]
            return ProxyServer(scheme, parts.hostname, port, unquote(user), unquote(password))
    raise Fault(Kind.REFUSED, f"{origin} is not valid; write it as http://USER:PASSWORD@HOST:PORT")


def is_excluded(host: str, port: int) -> bool:
    for item in _variable("no_proxy").lower().replace(",", " ").split():
        name = item.removesuffix(f":{port}").lstrip("*.").strip("[]")
        if item == "*" or host == name or host.endswith(f".{name}"):
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False):
                return True
    return False
