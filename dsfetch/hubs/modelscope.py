"""ModelScope: datasets and models. It names a commit only for each file."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote, urlencode

from dsfetch.hubs.address import Address, Asker, Listing, Said, refusal
from dsfetch.hubs.listing import MOST_FILES, BadListingError, data_in, listed_file, pages
from dsfetch.model import FileSpec

NAME = "ModelScope"
LOGIN = "Set MODELSCOPE_API_TOKEN."
EXAMPLE = "modelscope://iic/nlp_structbert_word-segmentation_chinese-base"
ORIGIN = "https://modelscope.cn"

_NAME = r"[\w.-]+/[\w.-]+"
_ADDRESS = re.compile(rf"modelscope://(?:(datasets|models)/)?({_NAME})(?:@([^/]+))?(?:/(.*))?")
_PAGE = re.compile(
    rf"https?://(?:www\.)?modelscope\.cn/(datasets|models)/({_NAME})"
    r"(?:/(?:tree|file/view)/([^/?#]+)(?:/([^?#]*))?|/(?:files|summary|dataPeview)?/?)?(?:[?#].*)?"
)
_PAGE_SIZE = 200
_SILENT_LIMIT = 3000  # a model's listing stops here, and does not say so
_TRIES = 4


def parse(text: str) -> Address | None:
    if not (found := _ADDRESS.fullmatch(text) or _PAGE.fullmatch(unquote(text))):
        return None
    kind, name, revision, path = found.groups("")
    service: Any = sys.modules[__name__]
    revision = "" if revision == "master" else unquote(revision)
    repository = f"{kind or 'models'}/{name}"
    return Address(service, repository, revision, path.strip("/"), "/file/view/" in text)


def spell(address: Address) -> str:
    revision = f"@{quote(address.revision, safe='')}" * bool(address.revision)
    return f"modelscope://{address.repository.removeprefix('models/')}{revision}"


def resolve(address: Address, asker: Asker) -> Listing:
    is_a_dataset = address.repository.startswith("datasets/")
    items = list((_dataset_items if is_a_dataset else _model_items)(address, asker))
    files = [_file_in(item, address) for item in items if item["Type"] == "blob"]
    return Listing(
        address,
        "",
        files,
        homepage=f"{ORIGIN}/{address.repository}",
        needs_login=bool(files) and asker.needs_login(files[0].urls[-1]),
    )


def _dataset_items(address: Address, asker: Asker) -> Iterator[Any]:
    def read(number: int) -> tuple[list[Any], bool]:
        url = _url(address, "tree", Recursive="True", PageNumber=number + 1, PageSize=_PAGE_SIZE)
        for attempt in range(_TRIES):  # a later page is sometimes refused for no reason
            if (said := asker.json(url)).status != 403 or not number:
                break
            time.sleep(attempt / 2)
        else:
            raise BadListingError(f"is cut short: its page {number + 1} was refused")
        items = _items_in(said, address, may_be_empty=number > 0)
        return items, len(items) >= _PAGE_SIZE

    return pages(read, lambda item: item["Path"])


def _model_items(address: Address, asker: Asker) -> Iterator[Any]:
    items = _items_in(asker.json(_url(address, "files", Recursive="True")), address)
    if len(items) < _SILENT_LIMIT:
        yield from items
        return
    folders, count = [""], 0
    for folder in folders:
        root = {"Root": folder} if folder else {}
        said = asker.json(_url(address, "files", Recursive="False", **root))
        items = _items_in(said, address, may_be_empty=True)
        if len(items) >= _SILENT_LIMIT:
            raise BadListingError(f"is cut short: {folder or 'its top folder'} has too many files")
        count += len(items)
        if count > MOST_FILES or any(item["Path"].rpartition("/")[0] != folder for item in items):
            raise BadListingError("has folders without end")
        folders += (item["Path"] for item in items if item["Type"] == "tree")
        yield from items


def _items_in(said: Said, address: Address, *, may_be_empty: bool = False) -> list[Any]:
    items = data_in(said, address._replace(revision=""))["Data"]["Files"]
    if items is None and not may_be_empty:
        raise refusal("revision", address._replace(revision=address.revision or "master"))
    return list(items or ())


def _file_in(item: Any, address: Address) -> FileSpec:
    """By its own last commit first, which cannot change."""
    revisions = dict.fromkeys(filter(None, (item.get("Revision"), address.revision or "master")))
    base = f"{ORIGIN}/api/v1/{quote(address.repository)}/repo?"
    urls = (base + urlencode({"Revision": one, "FilePath": item["Path"]}) for one in revisions)
    return listed_file(item["Path"], item["Size"], "sha256", item.get("Sha256"), *urls)


def _url(address: Address, route: str, **fields: object) -> str:
    query = urlencode({"Revision": address.revision or "master", **fields})
    return f"{ORIGIN}/api/v1/{quote(address.repository)}/repo/{route}?{query}"
