"""Any other DOI: doi.org says where it leads."""

from __future__ import annotations

import re
from contextlib import suppress
from urllib.parse import quote, unquote

from dsfetch.errors import UnavailableError, UsageError
from dsfetch.sources import dataverse, figshare, zenodo
from dsfetch.sources.address import Address, ApiClient, HubRefusalError, Listing, Service
from dsfetch.sources.listing import data_in
from dsfetch.text import without_login

_DOI = re.compile(
    r"(?:doi: ?|(https?://(?:dx\.|www\.)?doi\.org/))?(10\.\d{4,9}/\S+)", re.IGNORECASE
)


def parse(text: str) -> Address | None:
    if not (found := _DOI.fullmatch(text)):
        return None
    doi = unquote(found[2]) if found[1] else found[2]
    return zenodo.parse(f"doi:{doi}") or figshare.parse(f"doi:{doi}") or Address(SERVICE, doi)


def spell(address: Address) -> str:
    return f"doi:{address.repository}"


def resolve(address: Address, api: ApiClient) -> Listing:
    doi = address.repository
    values = data_in(api.json(f"https://doi.org/api/handles/{quote(doi)}"), address)["values"]
    page = next(str(value["data"]["value"]) for value in values if value["type"] == "URL")
    if found := zenodo.parse(page) or figshare.parse(page) or dataverse.parse(page):
        return found.service.resolve(found, api)
    # A university may run one of these under its own name.
    with suppress(HubRefusalError, UnavailableError, LookupError, TypeError):
        if "/articles/" in page:
            [article] = api.json(f"{figshare.API}?doi={quote(doi)}").data
            version = re.search(r"\.v(\d+)$", doi)
            found = figshare.address_of(str(int(article["id"])), version[1] if version else "")
        else:
            found = dataverse.address_of("/".join(page.split("/")[:3]), f"doi:{doi}")
        return found.service.resolve(found, api)
    raise UsageError(
        f"{address} leads to {without_login(page)}, which dsfetch cannot list.",
        hint="It knows Zenodo, Figshare and Dataverse. Elsewhere, find the files' own URLs, and "
        "run: dsfetch add NAME URL...",
    )


SERVICE = Service("doi.org", parse, spell, resolve, form="doi:10.5281/zenodo.N")
