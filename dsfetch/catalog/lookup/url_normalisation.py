"""The different ways to write one file's URL."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import unquote, urlsplit

from dsfetch.redaction import only_harmless

_DRIVE = "drive.google.com"
_GITHUB, _GITHUB_RAW = "github.com", "raw.githubusercontent.com"
_GOOGLE_STORAGE, _TENSORFLOW = "storage.googleapis.com", "download.tensorflow.org"
# Some of their files are the same, under other paths.
_RELATED_SITES = ({_GITHUB, _GITHUB_RAW}, {_GOOGLE_STORAGE, _TENSORFLOW})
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
_RAW_FLAG = re.compile(r"raw=(1|true)", re.IGNORECASE)
_GITHUB_FILE = re.compile(r"/([^/]+/[^/]+)/(raw|blob)/(?:refs/(?:heads|tags)/)?([^/]+/.+)")
_GITHUB_RAW_FILE = re.compile(r"/([^/]+/[^/]+)/()(?:refs/(?:heads|tags)/)?([^/]+/.+)")


def plain_form(url: str) -> str:
    """A file in a GitHub repository, at its shortest raw URL. Any other URL stays as it is."""
    if "github" not in url.lower() or (site := site_in(url)) not in (_GITHUB, _GITHUB_RAW):
        return url
    parts = urlsplit(url)
    fields = parts.query.split("&")
    query = "&".join(field for field in fields if not _RAW_FLAG.fullmatch(field))
    found = (_GITHUB_FILE if site == _GITHUB else _GITHUB_RAW_FILE).fullmatch(parts.path)
    if not found or (found[2] == "blob" and query == parts.query):  # a page about the file
        return url
    return f"https://{_GITHUB_RAW}/{found[1]}/{found[3]}{'?' * bool(query)}{query}"


def url_key(url: str) -> str:
    """The same text for each spelling of a web URL. Empty for any other URL."""
    if not (site := site_in(url := plain_form(url))):
        return ""
    parts = urlsplit(only_harmless(url).url)
    path = unquote(parts.path or "/", errors="backslashreplace")
    if site == _DRIVE and (found := _DRIVE_FILE.match(f"{path}?{parts.query}")):
        return f"{_DRIVE}/file/d/{found[1]}"
    if site == "zenodo.org":
        path = re.sub("^/record/", "/records/", path)
    if site == _GOOGLE_STORAGE and path.startswith(f"/{_TENSORFLOW}/"):
        site, path = _TENSORFLOW, path.removeprefix(f"/{_TENSORFLOW}")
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


def related_sites(site: str) -> set[str]:
    """Each site that may have another spelling of a URL at `site`, and that one itself."""
    return next((sites for sites in _RELATED_SITES if site in sites), {site})


def hosts_of(site: str) -> list[str]:
    """Each host name that gives `site`."""
    name = urlsplit(f"//{site}").hostname or ""
    try:
        return [str(ipaddress.ip_address(name))]
    except ValueError:
        return [name, f"www.{name}", *(host for host in _SAME_HOST if _SAME_HOST[host] == name)]
