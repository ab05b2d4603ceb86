"""What a URL says: its host, its local path, and the file behind a link that people share."""

from __future__ import annotations

import re
from functools import lru_cache
from urllib.parse import quote, urljoin, urlsplit, urlunsplit

from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.share_links import as_download

PORTS = {"http": 80, "https": 443}
_ORIGIN = re.compile(r"[^:/?#]*:(//[^/?#]*)?")
_REWRITES = (
    (
        r"https?://(?:drive|docs)\.google\.com/(?:u/\d+/)?(?:file/(?:u/\d+/)?d/|open\?id=)([\w-]+)"
        r"(?:.*?(resourcekey=[\w-]+))?.*",
        lambda found: "&".join(
            filter(None, (f"https://drive.google.com/uc?export=download&id={found[1]}", found[2]))
        ),
    ),
    # The address that a browser shows gives programs a challenge.
    (
        r"https://(?:[\w-]+\.)?figshare\.com/ndownloader/(files/.*)",
        r"https://ndownloader.figshare.com/\1",
    ),
    (r"(https://(?:www\.)?dropbox\.com/.*[?&]dl=)0(&.*)?", r"\g<1>1\2"),
    (r"(https://(?:www\.)?github\.com/[^/]+/[^/]+)/blob/(?!.*[?&]raw=)([^?#]+).*", r"\1/raw/\2"),
    (
        r"(https://(?:huggingface\.co|hf\.co|hf-mirror\.com)/(?:datasets/|spaces/)?[^/]+(?:/[^/]+)??)"
        r"/blob/([^?#]+).*",
        r"\1/resolve/\2",
    ),
)
_PLAIN_URL = re.compile(
    r"https?://[a-z0-9][a-z0-9.-]*(:[1-5]?\d{1,4})?(/[\w~+-][\w.~+-]*)+", re.ASCII
)
_SIGNS = re.compile(r"/blob/|\.google\.com/|dl=0|/ndownloader/")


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


def direct_link(url: str) -> str:
    """A shared link often leads to a page about a file. This is the file's own URL."""
    if _SIGNS.search(url) and "/resolve/" not in url.partition("/blob/")[0]:
        for pattern, replacement in _REWRITES:
            if re.fullmatch(pattern, url):
                return re.sub(pattern, replacement, url, count=1)
    return as_download(url)


def encoded(url: str) -> str:
    """A URL as it is sent: in ASCII, with no login. What is already escaped stays as it is."""
    if _PLAIN_URL.fullmatch(url):
        return url

    def escaped(text: str) -> str:
        text = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", text)
        return quote(text, safe="%/:=&?~+!$,;'@()*[]", errors="surrogateescape")

    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        address = (f"[{host}]" if ":" in host else host) + f":{parts.port}" * bool(parts.port)
        if not host or re.search(r"[\x00-\x20\x7f]", host):
            raise ValueError(host)
    except ValueError as exc:
        raise Fault(Kind.REFUSED, "its URL, or one that it redirects to, is not valid") from exc
    path = (
        urlsplit(urljoin("http://host/", "./" + parts.path[1:])).path
        if "/." in parts.path
        else parts.path
    )
    return urlunsplit((parts.scheme, address, escaped(path or "/"), escaped(parts.query), ""))


def name_given(disposition: str) -> str:
    """The file name in a Content-Disposition header, as its host wrote it."""
    from email.message import Message

    message = Message()
    message["Content-Disposition"] = disposition.encode("latin-1", "replace").decode(
        errors="replace"
    )
    names = [
        value for key, value in message.get_params([], "content-disposition") if key == "filename"
    ]
    if not names:
        return ""
    if isinstance(name := names[-1], tuple):  # the form with an encoding, which comes last
        return name[2].encode("latin-1", "replace").decode(errors="replace")
    return name
