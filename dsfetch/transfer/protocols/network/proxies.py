"""Which proxy a host is reached through. The variables mean what they mean to curl."""

from __future__ import annotations

import base64
import ipaddress
import os
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from dsfetch.transfer.replies import Cause, Fault, Kind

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
    setting: str  # the variable that names it

    @property
    def label(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"the proxy in {self.setting} ({self.scheme}://{host}:{self.port})"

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
    proxies = getproxies()
    key = scheme if proxies.get(scheme, "").strip() else "all"
    if not (url := proxies.get(key, "")).strip() or is_excluded(host, port):
        return None
    spellings = (
        name for name in sorted(os.environ, reverse=True) if name.lower() == f"{key}_proxy"
    )
    if variable := next((name for name in spellings if os.environ[name] == url), ""):
        return _parse(url.strip(), variable)
    return None if proxy_bypass(host) else _parse(url, "the system's settings")


def _parse(url: str, setting: str) -> ProxyServer:
    url = url.strip("\"'")  # cmd.exe keeps the quotes of `set`
    scheme, _, rest = url.partition("://") if "://" in url else ("http", "", url)
    login, _, address = rest.rpartition("@")  # people seldom escape a `#` or `/` in a password
    user, _, password = login.partition(":")
    if (scheme := scheme.lower()) not in _PORTS:
        raise _mistake(f"{setting} starts with {scheme}://; write socks5h://, http:// or https://")
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.path.lower().endswith((".pac", "wpad.dat")):
            raise _mistake(f"{setting} names a PAC script; give the proxy that the script names")
        if parts.hostname:
            port = parts.port or _PORTS[scheme]
            login_parts = unquote(user), unquote(password)
            return ProxyServer(scheme, parts.hostname, port, *login_parts, setting)
    raise _mistake(f"{setting} is not valid; write it as http://USER:PASSWORD@HOST:PORT")


def _mistake(reason: str) -> Fault:
    return Fault(Kind.REFUSED, reason, cause=Cause.PROXY_SETTING)


def hosts_excluded() -> list[str]:
    """Those that NO_PROXY names. `*` names none: it says only that there is no proxy."""
    return [item for item in _no_proxy() if item.strip("*.") and not item.endswith("/0")]


def is_excluded(host: str, port: int) -> bool:
    return "*" in (items := _no_proxy()) or is_among(host, port, items)


def _no_proxy() -> list[str]:
    return os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")).replace(",", " ").split()


def is_among(host: str, port: int, items: list[str]) -> bool:
    for item in items:
        name = item.lower().removesuffix(f":{port}").lstrip("*.").strip("[]")
        if host == name or host.endswith(f".{name}"):
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False):
                return True
    return False
