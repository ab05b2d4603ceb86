"""Zenodo's records."""

from __future__ import annotations

import re
from typing import Any

from dsfetch.model import FileSpec
from dsfetch.sources.address import Address, ApiClient, Listing, Service, refusal
from dsfetch.sources.listing import BadListingError, data_in, listed_file

ORIGIN = "https://zenodo.org"

_ADDRESS = re.compile(
    r"(?:doi:10\.5281/zenodo\.|https?://(?:www\.)?zenodo\.org/(?:records?/|doi/10\.5281/zenodo\.))"
    r"(\d{1,12})/?(?:[?#].*)?",
    re.IGNORECASE,
)


def parse(text: str) -> Address | None:
    return Address(SERVICE, found[1]) if (found := _ADDRESS.fullmatch(text)) else None


def spell(address: Address) -> str:
    return f"doi:10.5281/zenodo.{address.repository}"


def resolve(address: Address, api: ApiClient) -> Listing:
    """A DOI may stand for all versions. The record that answers is then the newest."""
    url = f"{ORIGIN}/api/records/{address.repository}"
    if (response := api.json(url)).status == 404:
        response = api.json(f"{url}/versions/latest")
    record = data_in(response, address)
    number, about = str(int(record["id"])), record["metadata"]
    is_open = about.get("access_right", "open") == "open"
    is_open = is_open and record.get("access", {}).get("files", "public") == "public"
    files = files_in(record.get("files") or [])
    if not files and not is_open:
        raise refusal("gated", address)
    licences = about.get("rights") or [about.get("license") or {}]
    return Listing(
        address._replace(repository=number),
        number,
        files,
        homepage=f"{ORIGIN}/records/{number}",
        title=about.get("title"),
        licence=", ".join(one["id"] for one in licences if "id" in one),
        needs_login=not is_open,
    )


def files_in(stated: Any) -> list[FileSpec]:
    """From Zenodo's own form, or from one of InvenioRDM's, on which it runs."""
    items = stated if isinstance(stated, list) else stated.get("entries", [])
    items = list(items.values()) if isinstance(items, dict) else items
    if isinstance(stated, dict) and stated.get("count", 0) > len(items):
        raise BadListingError(f"is cut short: it has {len(items)} of {stated['count']} files")
    files = []
    for item in items:
        algorithm, _, value = (item.get("checksum") or "").rpartition(":")
        url = item["links"].get("content") or item["links"]["self"]
        files.append(listed_file(item["key"], item["size"], algorithm or "md5", value, url))
    return files


SERVICE = Service(
    "Zenodo",
    parse,
    spell,
    resolve,
    login="Give its token as a mirror's `token_env`; see the page on hubs.",
    example="doi:10.5281/zenodo.4924875",
)
