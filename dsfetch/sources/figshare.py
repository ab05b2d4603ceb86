"""Figshare's articles."""

from __future__ import annotations

import re
from typing import Any

from dsfetch.model import FileSpec
from dsfetch.sources.address import Address, ApiClient, Listing, Service, refusal
from dsfetch.sources.listing import BadListingError, data_in, listed_file, pages
from dsfetch.text import some

API = "https://api.figshare.com/v2/articles"

_DOI = re.compile(r"doi:10\.6084/m9\.figshare\.(\d{1,12})(?:\.v(\d{1,6}))?", re.IGNORECASE)
_PAGE = re.compile(
    r"https?://(?:[\w-]+\.)*figshare\.com/articles/(?:[^/]+/){1,2}?(\d{4,12})(?:/(\d{1,3}))?/?(?:[?#].*)?"
)
_PAGE_SIZE = 1000


def parse(text: str) -> Address | None:
    found = _DOI.fullmatch(text) or _PAGE.fullmatch(text)
    return address_of(found[1], found[2] or "") if found else None


def address_of(number: str, version: str) -> Address:
    return Address(SERVICE, number, version)


def spell(address: Address) -> str:
    version = f".v{address.revision}" * bool(address.revision)
    return f"doi:10.6084/m9.figshare.{address.repository}{version}"


def resolve(address: Address, api: ApiClient) -> Listing:
    url = f"{API}/{address.repository}" + f"/versions/{address.revision}" * bool(address.revision)
    article = data_in(api.json(url), address)
    items = article.get("files") or []
    if not items and (article.get("is_embargoed") or article.get("is_confidential")):
        raise refusal("gated", address)

    def read(number: int) -> tuple[list[Any], bool]:
        response = api.json(f"{url}/files?page={number + 1}&page_size={_PAGE_SIZE}")
        return data_in(response, address), len(response.data) >= _PAGE_SIZE

    if _size_of(items) < (article.get("size") or 0):  # an article may show only its first files
        listed = list(pages(read, lambda item: item["id"]))
        if _size_of(listed) != article["size"]:
            raise BadListingError("is cut short: its files do not add up to its size")
        items = listed
    links = [str(item["name"]) for item in items if item.get("is_link_only")]
    version = str(int(article["version"]))
    return Listing(
        address._replace(revision=version),
        version,
        _files_in(items, article.get("folder_structure") or {}),
        left_out=[f"Left out of {address}, as they are only links: {some(links)}."] * bool(links),
        homepage=article.get("figshare_url") or "",
        title=article.get("title"),
        licence=(article.get("license") or {}).get("name"),
    )


def _size_of(items: list[Any]) -> int:
    return sum(item["size"] for item in items)


def _files_in(items: list[Any], folders: dict[str, str]) -> list[FileSpec]:
    files: dict[str, FileSpec] = {}
    for item in (item for item in items if not item.get("is_link_only")):
        number = int(item["id"])
        name = f"{folders.get(str(number), '')}/{item['name']}".removeprefix("/")
        name = f"{number}/{name}" if name in files else name  # Figshare allows a name twice
        md5 = item.get("computed_md5") or item.get("supplied_md5")
        # Its `download_url` may be the browser's, which answers with a puzzle.
        url = f"https://ndownloader.figshare.com/files/{number}"
        files[name] = listed_file(name, item["size"], "md5", md5, url)
    return list(files.values())


SERVICE = Service("Figshare", parse, spell, resolve, example="doi:10.6084/m9.figshare.14763051.v1")
