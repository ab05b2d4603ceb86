"""Who a client is, and how it sees the server. Only a proxy on this machine may speak for one."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address

from aiohttp import web

from dsfetch.fetching.relay import is_dsfetch

_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?", re.ASCII)
_PREFIX = re.compile(r"(/[\w.~%-]+)*/?", re.ASCII)


def address_of(request: web.BaseRequest) -> str:
    if named := _told(request, "For"):
        with suppress(ValueError):
            return str(ip_address(named.partition("%")[0]))
    return request.remote or "unknown"


def if_unchecking(request: web.BaseRequest) -> str | None:
    """Its address; None for dsfetch, which checks each file itself."""
    return None if is_dsfetch(request.headers.get("User-Agent", "")) else address_of(request)


def base_url(request: web.BaseRequest) -> str:
    scheme = "https" if _told(request, "Proto").lower() == "https" else "http"
    hosts = (_told(request, "Host"), request.headers.get("Host", ""))
    host = next(filter(_HOST.fullmatch, hosts), None) or _own_address(request)
    prefix = _told(request, "Prefix")
    return f"{scheme}://{host}{prefix.rstrip('/') if _PREFIX.fullmatch(prefix) else ''}/"


def _told(request: web.BaseRequest, what: str) -> str:
    """A proxy adds its word last. What comes before that may be the client's own claim."""
    values = request.headers.getall(f"X-Forwarded-{what}", None)
    return values[-1].rpartition(",")[2].strip() if values and _is_local(request.remote) else ""


@lru_cache(1024)
def _is_local(address: str | None) -> bool:
    return address is not None and ip_address(address.removeprefix("::ffff:")).is_loopback


def _own_address(request: web.BaseRequest) -> str:
    host, port, *_ = request.get_extra_info("sockname", ("localhost", 80))
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
