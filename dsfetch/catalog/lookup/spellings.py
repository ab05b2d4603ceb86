"""The different ways to write one file's URL."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import unquote, urlsplit

from dsfetch.catalog.lookup.signatures import split_secrets

_DRIVE = "drive.google.com"
_SAME_HOST = {
    "hf.co": "huggingface.co",
    "hf-mirror.com": "huggingface.co",
    "host.robots.ox.ac.uk": "robots.ox.ac.uk",
    "thor.robots.ox.ac.uk": "robots.ox.ac.uk",
    "docs.google.com": _DRIVE,
    "drive.usercontent.google.com": _DRIVE,
}
_DOWNLOAD_FLAG = re.compile(r"download(=(|1|true|yes))?", re.IGNORECASE)
_DRIVE_FILE = re.compile(
    r"(?:/u/\d+)?/(?:file(?:/u/\d+)?/d/|(?:uc|open|download)\?(?:.*&)?id=)([\w-]+)"
)


def url_key(url: str) -> str:
    """The same text for each spelling of a web URL. Empty for any other URL."""
    if not (site := site_in(url)):
        return ""
    parts = urlsplit(split_secrets(url)[0])
    path = unquote(parts.path or "/", errors="backslashreplace")
    if site == _DRIVE and (found := _DRIVE_FILE.match(f"{path}?{parts.query}")):
        return f"{_DRIVE}/file/d/{found[1]}"
    if site == "zenodo.org":
        path = re.sub("^/record/", "/records/", path)
    fields = (unquote(field) for field in parts.query.split("&") if field)
    query = "&".join(field for field in fields if not _DOWNLOAD_FLAG.fullmatch(field))
    return f"{site}{path}{'?' * bool(query)}{query}"


def request_key(url: str) -> str:
    """Like `url_key`, but a page and its download link stay apart. Secrets are kept too."""
    address = unquote(url.partition("#")[0].partition("://")[2], errors="backslashreplace")
    return f"{site_in(url)}/{address.partition('/')[2]}"


def site_in(url: str) -> str:
    """The same text for each name of a web URL's host, with any unusual port. Empty if none."""
    try:
        parts = urlsplit(url)
        port = "" if parts.port in (None, 80, 443) else f":{parts.port}"
        host = (parts.hostname or "").removesuffix(".").removeprefix("www.")
        host = host if host.isascii() else host.encode("idna").decode()
    except ValueError:
        return ""
    if parts.scheme not in ("http", "https") or not host:
        return ""
    return (f"[{host}]" if ":" in host else _SAME_HOST.get(host, host)) + port


def hosts_of(site: str) -> list[str]:
    """Each host name that gives `site`."""
    name = urlsplit(f"//{site}").hostname or ""
    try:
        return [str(ipaddress.ip_address(name))]
    except ValueError:
        return [name, f"www.{name}", *(host for host in _SAME_HOST if _SAME_HOST[host] == name)]
