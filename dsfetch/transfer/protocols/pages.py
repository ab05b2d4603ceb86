"""Web pages that arrive in place of a file. Google Drive's lead on to it."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urlencode, urljoin

from dsfetch.transfer.replies import Cause, Fault, Kind

_FOLDERS_TITLE = re.compile(rb"(?i:<title[^<>]{0,80}>)\s*(?:Index of|Directory listing for) /")


def is_of_a_folder(start: bytes) -> bool:
    return bool(_FOLDERS_TITLE.search(start, 0, 1 << 16))


def next_url(page: bytes, url: str, content_type: str) -> str:
    """Where a confirmation page leads. Any other page is a Fault."""
    text = _decoded(page, content_type)
    parsed = _Page()
    parsed.feed(text)
    if parsed.action is not None:
        action = urljoin(url, parsed.action)
        return action + ("&" if "?" in action else "?") + urlencode(parsed.fields)
    if parsed.link:
        is_drive = url.startswith("https://drive.google.com/")
        return urljoin("https://docs.google.com" if is_drive else url, parsed.link)
    if found := re.search(r'"downloadUrl":("https?:(?:[^"\\]|\\u[0-9a-f]{4}|\\/)+")', text):
        return str(json.loads(found[1], strict=False))
    if refusal := " ".join(parsed.refusal.split()):
        raise Fault(Kind.REFUSED, f"refused: {refusal[:300]}")
    if is_of_a_folder(page):
        raise Fault(Kind.INTERCEPTED, "is a folder, not a file", cause=Cause.FOLDER)
    title = " ".join(parsed.title.split())[:100]
    titled = f' titled "{title}"' if title else ""
    raise Fault(
        Kind.INTERCEPTED, f"sent a web page{titled}, not the file (a login or a block page?)"
    )


def _decoded(page: bytes, content_type: str) -> str:
    stated = re.search(
        r"""charset=["']?([\w-]+)""", f"{content_type} {page[:2048].decode('latin-1')}", re.I
    )
    with suppress(LookupError, ValueError):
        return page.decode(stated[1] if stated else "utf-8", "replace")
    return page.decode(errors="replace")


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.action: str | None = None
        self.fields: dict[str, str] = {}
        self.link = ""
        self.refusal = ""
        self.title = ""
        self._inside = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag == "form" and values.get("id") == "download-form":
            self.action, self._inside = values.get("action", ""), tag
        elif self._inside == "form" and values.get("type") == "hidden" and "name" in values:
            self.fields[values["name"]] = values.get("value", "")
        elif tag == "a" and values.get("href", "").startswith("/uc?export=download"):
            self.link = values["href"]
        elif (tag == "title" and not self.title) or (
            tag == "p" and "uc-error-subcaption" in values.get("class", "").split()
        ):
            self._inside = tag

    def handle_endtag(self, tag: str) -> None:
        if tag == self._inside:
            self._inside = ""

    def handle_data(self, data: str) -> None:
        if self._inside == "p":
            self.refusal += data
        elif self._inside == "title":
            self.title += data
