"""Reading an "Index of" page, as nginx, Apache and Python's http.server write it."""

from __future__ import annotations

import html
import re
from typing import NamedTuple
from urllib.parse import unquote, urljoin

from dsfetch.sources.listing import BadListingError, check_count

# Apache's title can be replaced by a HEADER file. Its sorting links or its parent link then remain.
_APACHES_LIST = re.compile(r'<a href="\?C=[NMSD];O=[AD]|> ?Parent Directory</a>')
_SIGN = re.compile(
    r"<(?:title|h1)>\s*(?:Index of|Directory listing for) /|" + _APACHES_LIST.pattern, re.IGNORECASE
)
_LINK = re.compile(
    r"""(?P<item><li>)?<a\s(?=[^<>]*+>)[^<>]{0,200}?(?<=\s)href=(?P<mark>["']?)(?P<href>[^<>]*?)"""
    r"""(?P=mark)(?:\s[^<>]*+)?>(?=(?P<text>[^<]{0,4000})</a>(?:"""
    r"(?:\s*</td>\s*<td[^<>]{0,80}>)?\s*(?P<date>\d{2,4}-\w{2,3}-\d{2,4} \d\d:\d\d)"
    r"(?: +(?P<size>\d{1,18})\r\n)?"  # nginx's. Apache's are rounded.
    r")?|)",
    re.IGNORECASE,
)
_END_OF_LIST = re.compile(r"</(?:pre|table|ul)>", re.IGNORECASE)
_ESCAPE = re.compile(r"&#?\w+;")


class Link(NamedTuple):
    """To a file or a folder that is directly in the page's folder."""

    name: str  # a folder's ends in a slash
    size: int | None
    is_a_row: bool  # of the list. Any other may be in a README, and lead nowhere


def is_an_index(page: str) -> bool:
    return bool(_SIGN.search(page))


def title_of(page: str) -> str:
    found = re.search(r"(?i)<title>([^<]{0,300})", page)
    return " ".join(html.unescape(found[1]).split())[:100] if found else ""


def links_in(page: str, url: str) -> list[Link]:
    """By name, and each once. Names come from the links, since their text may be cut."""
    links: dict[str, Link] = {}
    start = _APACHES_LIST.search(page)
    folder, last_row_end = _decoded(url), start.end() if start else 0
    for found in _LINK.finditer(page):
        href = re.split("[?#]", _unescaped(found["href"]).strip(), maxsplit=1)[0]
        if not (name := _name_in(href, url)):
            if found["date"] and not folder.startswith(_decoded(urljoin(url, href))):
                raise BadListingError(f"has a link that leaves its folder: {href!r:.200}")
            continue
        is_a_row = bool(found["date"] or (found["item"] and _shows(found["text"] or "", name)))
        if is_a_row:
            last_row_end = found.end()
        if is_a_row or name not in links:
            links[name] = Link(name, int(found["size"]) if found["size"] else None, is_a_row)
            check_count(len(links))
    # A README may stand in for the page's own end.
    has_an_end = last_row_end and _END_OF_LIST.search(page, last_row_end)
    if not (has_an_end or page[-200:].rstrip().lower().endswith("</html>")):
        raise BadListingError(f"is cut short, at {url}")
    return sorted(links.values())


def _name_in(href: str, url: str) -> str:
    """Nothing for a link to any other place."""
    if "/" in href[:-1] or ":" in href or href == "/":
        try:
            target = urljoin(url, href)
        except ValueError:
            return ""
        *parents, last = target.removesuffix("/").split("/")
        if _decoded("/".join(parents) + "/") != _decoded(url):
            return ""
        href = last + "/" * target.endswith("/")
    bare = _decoded(href.removesuffix("/"))
    return "" if bare in ("", ".", "..") or "/" in bare else bare + "/" * href.endswith("/")


def _shows(text: str, name: str) -> bool:
    """Only ASCII is compared, as a page may state the wrong encoding."""
    return re.sub(r"(?a)\W", "", _unescaped(text)) == re.sub(r"(?a)\W", "", name)


def _unescaped(text: str) -> str:
    """With no semicolon, `a&copy` is a name, and not a sign."""
    return _ESCAPE.sub(lambda found: html.unescape(found[0]), text) if "&" in text else text


def _decoded(text: str) -> str:
    return unquote(text, errors="surrogateescape")
