"""Small facts about URLs."""

from __future__ import annotations

import re
from functools import lru_cache
from urllib.parse import urlsplit

PORTS = {"http": 80, "https": 443}
_ORIGIN = re.compile(r"[^:/?#]*:(//[^/?#]*)?")


def host_of(url: str) -> str:
    """A name and a port; nothing for a local file."""
    origin = _ORIGIN.match(url)
    return _host_at(origin[0] if origin else url)


def short_name(host: str) -> str:
    return host.removesuffix(":443").removesuffix(":80") or "this machine"


def local_path(url: str) -> str:
    from urllib.request import url2pathname

    parts = urlsplit(url)
    share = "" if parts.netloc in ("", "localhost") else f"//{parts.netloc}"
    return url2pathname(share + parts.path)


@lru_cache(maxsize=256)
def _host_at(origin: str) -> str:
    parts = urlsplit(origin)
    if parts.scheme == "file":
        return ""
    port = parts.port or PORTS.get(parts.scheme)
    return f"{parts.hostname}:{port}" if port else f"{parts.scheme}://{parts.hostname}"
