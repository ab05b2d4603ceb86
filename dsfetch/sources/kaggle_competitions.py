"""Kaggle's competitions. They have no versions, and need a login that has accepted their rules."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from dsfetch.concurrently import all_answers
from dsfetch.errors import UnavailableError
from dsfetch.model import FileSpec
from dsfetch.sources.address import Address, ApiClient, HubRefusalError, Listing, Response, Service
from dsfetch.sources.kaggle import LOGIN, ORIGIN, md5_in, size_in
from dsfetch.sources.listing import data_in, listed_file, pages
from dsfetch.transfer.version_stamps import stamp_in

_API = f"{ORIGIN}/api/v1/competitions"
_ADDRESS = re.compile(
    r"kaggle://competitions/(\w[\w.-]*)/?"
    r"|https?://(?:www\.)?kaggle\.com/(?:competitions|c)/(\w[\w.-]*)(?:/[\w/-]*)?(?:[?#].*)?",
    re.ASCII,
)
_PAGE_SIZE = 200
_MOST_SINGLE_FILES = 50  # Kaggle locks out a user who asks for a few hundred, one by one


class _NoAccessError(HubRefusalError, UnavailableError):
    problem = "gated"


def parse(text: str) -> Address | None:
    found = _ADDRESS.fullmatch(text)
    return Address(SERVICE, (found[1] or found[2]).lower()) if found else None


def spell(address: Address) -> str:
    return f"kaggle://competitions/{address.repository}"


def resolve(address: Address, api: ApiClient) -> Listing:
    names = list(itertools.islice(_names(address, api), _MOST_SINGLE_FILES + 1))
    if len(names) > _MOST_SINGLE_FILES:
        url = f"{_API}/data/download-all/{address.repository}"
        files = [_file("archive.zip", url, _stored(address, api, url))._replace(unpack=True)]
    else:
        files = all_answers(lambda name: _single_file(address, api, name), names)
    about = api.json(f"{_API}/get/{address.repository}").data or {}
    return Listing(
        address,
        "",
        files,
        homepage=_rules_page(address),
        title=about.get("title"),
        licence=about.get("licenseName"),
        needs_login=True,
    )


def _names(address: Address, api: ApiClient) -> Iterator[str]:
    token = ""

    def page(_number: int) -> tuple[list[Any], bool]:
        nonlocal token
        url = f"{_API}/data/list/{address.repository}?pageSize={_PAGE_SIZE}"
        response = api.json(f"{url}&pageToken={quote(token, safe='')}" if token else url)
        _check_access(address, response)
        data = data_in(response, address)
        token = data.get("nextPageToken")
        return data.get("files", []), bool(token)

    return (file["name"] for file in pages(page, key=lambda file: file["name"]))


def _single_file(address: Address, api: ApiClient, name: str) -> FileSpec:
    url = f"{_API}/data/download/{address.repository}/{quote(name, safe='')}"
    response = _stored(address, api, url)
    folder, own_name = posixpath.split(name)
    if not unquote(urlsplit(response.url).path).endswith(f"/{own_name}.zip"):
        return _file(name, url, response)
    # Kaggle has zipped it. Only the name in its storage says so.
    return _file(f"{name}.zip", url, response)._replace(unpack=True, subfolder=folder)


def _stored(address: Address, api: ApiClient, url: str) -> Response:
    """Its storage gives the hash and the true size, which its API does not."""
    response = api.headers(url, follow=True)
    _check_access(address, response)
    if response.status not in (206, 416):  # an empty file has no first byte
        data_in(response, address)
    return response


def _file(name: str, url: str, stored: Response) -> FileSpec:
    size = 0 if stored.status == 416 else size_in(stored)
    return listed_file(name, size, "md5", md5_in(stored), url, stamp=stamp_in(stored.headers, size))


def _check_access(address: Address, response: Response) -> None:
    if response.status == 401 or (response.status == 403 and not response.had_login):
        wrong = "Kaggle refused your login. " if response.had_login else ""
        raise _NoAccessError(
            f"{wrong}{address} needs a login that has accepted its rules.",
            hint=f"{LOGIN}\nAccept the rules at {_rules_page(address)}",
        )
    if response.status == 403:
        raise _NoAccessError(
            f"Kaggle does not let your account download {address}.",
            hint=f"Accept its rules at {_rules_page(address)}\nThen run the same command.",
        )


def _rules_page(address: Address) -> str:
    return f"{ORIGIN}/competitions/{address.repository}/rules"


SERVICE = Service("Kaggle", parse, spell, resolve, login=LOGIN)
