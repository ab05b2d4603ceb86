"""ModelScope: datasets and models. It names a commit only for each file.

Its international site has its own accounts and repositories, so it is a service of its own.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlencode

from dsfetch.errors import UnavailableError, UsageError
from dsfetch.model import FileSpec
from dsfetch.sources.address import Address, ApiClient, Listing, Response, Service, refusal
from dsfetch.sources.listing import (
    BadListingError,
    check_count,
    check_path,
    data_in,
    listed_file,
    pages,
)
from dsfetch.text import some

ORIGIN = "https://modelscope.cn"
_INTERNATIONAL_ORIGIN = "https://www.modelscope.ai"

_NAME = r"[\w.-]+/[\w.-]+"
_ADDRESS = re.compile(rf"modelscope://(?:(datasets|models)/)?({_NAME})(?:@([^/]+))?(?:/(.*))?")
_PAGE = re.compile(
    r"https?://(?:www\.)?modelscope\.(cn|ai)/(datasets|models)/([^/?#]+/[^/?#]+)"
    r"(?:/(?:tree|file/view)/([^/?#]+)(?:/([^?#]*))?|/(?:files|summary|dataPeview)?/?)?(?:[?#].*)?"
)
_PAGE_SIZE = 200
_SILENT_LIMIT = 3000  # a model's listing stops here, and does not say so
_TRIES = 4


def parse(text: str) -> Address | None:
    if found := _ADDRESS.fullmatch(text):
        site, (kind, name, revision, path) = "cn", found.groups("")
        revision = unquote(revision)
    elif found := _PAGE.fullmatch(text):
        site, kind, name, revision, path = map(unquote, found.groups(""))
    if not (found and re.fullmatch(_NAME, name)):
        return None
    revision = "" if revision == "master" else revision
    service, repository = SERVICE if site == "cn" else INTERNATIONAL, f"{kind or 'models'}/{name}"
    return Address(service, repository, revision, path.strip("/"), "/file/view/" in text)


def spell(address: Address) -> str:
    revision = f"@{quote(address.revision, safe='')}" * bool(address.revision)
    return f"modelscope://{address.repository.removeprefix('models/')}{revision}"


def _as_a_page(address: Address) -> str:
    return f"{_homepage(address)}/tree/{quote(address.revision or 'master', safe='')}"


def resolve(address: Address, api: ApiClient) -> Listing:
    is_a_dataset = address.repository.startswith("datasets/")
    items = list((_dataset_items if is_a_dataset else _model_items)(address, api))
    files = [_file_in(item, address) for item in items if item["Type"] == "blob"]
    if is_a_dataset and (outside := _outside_of_git(address, files, api)):
        raise UsageError(
            f"{address} keeps its data outside its repository, where dsfetch cannot get it: "
            f"{some(outside, 3)}.",
            hint=f"Download the data from {_homepage(address)}, or with ModelScope's "
            "MsDataset.load. Then pin it: dsfetch add NAME PATH",
        )
    return Listing(
        address,
        "",
        files,
        homepage=_homepage(address),
        needs_login=bool(files) and api.needs_login(files[0].urls[-1]),
    )


def _outside_of_git(address: Address, files: list[FileSpec], api: ApiClient) -> list[str]:
    """An old dataset has a NAME.json, which names each split's files in ModelScope's own store."""
    by_name = {file.name: file for file in files}
    outside: list[str] = []
    if about := by_name.get(address.repository.rpartition("/")[2] + ".json"):
        with suppress(UnavailableError, AttributeError):  # it may be data, with any form
            subsets = api.json(about.urls[0]).data if (about.size or 0) < 1 << 20 else {}
            splits = (split for subset in subsets.values() for split in subset.values())
            outside += (split["file"] for split in splits if "meta" in split and split.get("file"))
    url = _url(address, "oss/tree/", MaxLimit=10, Recursive="True", FilterDir="True")
    with suppress(UnavailableError, LookupError, TypeError):  # a newer dataset has no such store
        outside += (item["Key"] for item in api.json(url).data["Data"])
    tops = {name.partition("/")[0] for name in by_name}
    return [str(n) for n in dict.fromkeys(outside) if n not in by_name and n not in tops]


def _dataset_items(address: Address, api: ApiClient) -> Iterator[Any]:
    def read(number: int) -> tuple[list[Any], bool]:
        url = _url(
            address, "repo/tree", Recursive="True", PageNumber=number + 1, PageSize=_PAGE_SIZE
        )
        for attempt in range(_TRIES):  # a later page is sometimes refused for no reason
            if (response := api.json(url)).status != 403 or not number:
                break
            time.sleep(attempt / 2)
        else:
            raise BadListingError(f"is cut short: its page {number + 1} was refused")
        items = _items_in(response, address, may_be_empty=number > 0)
        return items, len(items) >= _PAGE_SIZE

    return pages(read, lambda item: item["Path"])


def _model_items(address: Address, api: ApiClient) -> Iterator[Any]:
    items = _items_in(api.json(_url(address, "repo/files", Recursive="True")), address)
    if len(items) < _SILENT_LIMIT:
        yield from items
        return
    folders, count = [""], 0
    for folder in folders:
        root = {"Root": folder} if folder else {}
        response = api.json(_url(address, "repo/files", Recursive="False", **root))
        items = _items_in(response, address, may_be_empty=True)
        if len(items) >= _SILENT_LIMIT:
            raise BadListingError(f"is cut short: {folder or 'its top folder'} has too many files")
        check_count(count := count + len(items))
        if any(item["Path"].rpartition("/")[0] != folder for item in items):
            raise BadListingError("has folders without end")
        for inner in dict.fromkeys(item["Path"] for item in items if item["Type"] == "tree"):
            check_path(inner)
            folders.append(inner)
        yield from items


def _items_in(response: Response, address: Address, *, may_be_empty: bool = False) -> list[Any]:
    items = data_in(response, address._replace(revision=""))["Data"]["Files"]
    if items is None and not may_be_empty:
        raise refusal("revision", address._replace(revision=address.revision or "master"))
    return list(items or ())


def _file_in(item: Any, address: Address) -> FileSpec:
    """By its own last commit first, which cannot change."""
    revisions = dict.fromkeys(filter(None, (item.get("Revision"), address.revision or "master")))
    base = f"{_origin(address)}/api/v1/{quote(address.repository)}/repo?"
    urls = (base + urlencode({"Revision": one, "FilePath": item["Path"]}) for one in revisions)
    return listed_file(item["Path"], item["Size"], "sha256", item.get("Sha256"), *urls)


def _origin(address: Address) -> str:
    return ORIGIN if address.service is SERVICE else _INTERNATIONAL_ORIGIN


def _homepage(address: Address) -> str:
    return f"{_origin(address)}/{address.repository}"


def _url(address: Address, route: str, **fields: object) -> str:
    query = urlencode({"Revision": address.revision or "master", **fields})
    return f"{_origin(address)}/api/v1/{quote(address.repository)}/{route}?{query}"


SERVICE = Service(
    "ModelScope",
    parse,
    spell,
    resolve,
    form="modelscope://datasets/OWNER/NAME[@REVISION][/PATH]",
    login="Set MODELSCOPE_API_TOKEN.",
    example="modelscope://iic/nlp_structbert_word-segmentation_chinese-base",
)
INTERNATIONAL = Service("modelscope.ai", parse, _as_a_page, resolve, login=SERVICE.login)
