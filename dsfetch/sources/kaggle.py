"""Kaggle's datasets. Each version is one archive."""

from __future__ import annotations

import base64
import re
from contextlib import suppress

from dsfetch.errors import UnavailableError
from dsfetch.sources.address import Address, ApiClient, Listing, Response, Service, refusal
from dsfetch.sources.listing import BadListingError, data_in, listed_file

LOGIN = "Set KAGGLE_API_TOKEN, or run `kaggle auth login`, or put kaggle.json in ~/.kaggle."
ORIGIN = "https://www.kaggle.com"

_ADDRESS = re.compile(
    r"(?:kaggle://(?:datasets/|(?!competitions/))|https?://(?:www\.)?kaggle\.com/datasets/)([\w.-]+/[\w.-]+)"
    r"(?:(?:@|/versions/)(\d{1,9}))?(?:/(?:data|code|discussion)?/?)?(?:[?#].*)?",
    re.ASCII,
)


def parse(text: str) -> Address | None:
    found = _ADDRESS.fullmatch(text)
    return Address(SERVICE, found[1], found[2] or "") if found else None


def spell(address: Address) -> str:
    return f"kaggle://datasets/{address.repository}" + f"@{address.revision}" * bool(
        address.revision
    )


def resolve(address: Address, api: ApiClient) -> Listing:
    newest, md5, title, licence = _described(address, api)
    version = address.revision or str(newest)
    if not 1 <= int(version) <= int(newest):
        raise refusal("revision", address)
    url = f"{ORIGIN}/api/v1/datasets/download/{address.repository}?datasetVersionNumber={version}"
    md5, size = _as_hex(md5) if int(version) == newest else "", None
    with suppress(UnavailableError):  # its storage says what its API does not
        if (response := api.headers(url, follow=True)).status in (200, 206):
            md5, size = md5_in(response) or md5, size_in(response)
    return Listing(
        address._replace(revision=version),
        version,
        [listed_file("archive.zip", size, "md5", md5, url)._replace(unpack=True)],
        homepage=f"{ORIGIN}/datasets/{address.repository}",
        title=title,
        licence=licence,
        needs_login=api.needs_login(url),
    )


def size_in(stored: Response) -> int | None:
    stated = stored.headers.get("content-range") or stored.headers.get("content-length", "")
    return int(total) if (total := stated.rpartition("/")[2]).isdecimal() else None


def md5_in(stored: Response) -> str:
    stated = re.search(r"md5=([^,\s]+)", stored.headers.get("x-goog-hash", ""))
    return _as_hex(stated[1]) if stated else ""


def _as_hex(md5: str) -> str:
    try:
        return base64.b64decode(md5, validate=True).hex()
    except ValueError as exc:
        raise BadListingError(f"gives an md5 that is not one: {md5!r:.80}") from exc


def _described(address: Address, api: ApiClient) -> tuple[int, str, str, str]:
    """The newest version, its md5 in base64 if that is stated, the title and the licence."""
    with suppress(UnavailableError, LookupError, TypeError, ValueError, AttributeError):
        data = api.json(f"{ORIGIN}/datasets/{address.repository}/croissant/download").data
        [about] = data if isinstance(data, list) else [data]
        archives = [part for part in about["distribution"] if "containedIn" not in part]
        md5 = archives[0].get("md5", "") if len(archives) == 1 else ""
        return int(about["version"]), md5, about["name"], about.get("license", {}).get("name", "")
    response = api.json(f"{ORIGIN}/api/v1/datasets/view/{address.repository}")
    about = data_in(response, address._replace(revision=""))
    return int(about["currentVersionNumber"]), "", about.get("title"), about.get("licenseName")


SERVICE = Service(
    "Kaggle",
    parse,
    spell,
    resolve,
    form="kaggle://datasets/OWNER/NAME[@VERSION], or kaggle://competitions/NAME",
    login=LOGIN,
    example="kaggle://datasets/asinow/car-price-dataset",
)
