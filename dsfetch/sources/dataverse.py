"""Datasets on any Dataverse server. A repository is the server's URL, a space and a DOI."""

from __future__ import annotations

import posixpath
import re
from typing import Any
from urllib.parse import parse_qs, quote

from dsfetch.digest import FIRST_DOWNLOAD
from dsfetch.model import FileSpec, first_download_pin
from dsfetch.sources.address import Address, ApiClient, Listing, Service, refusal
from dsfetch.sources.listing import BadListingError, check_count, data_in, listed_file, pages
from dsfetch.text import some

_PAGE = re.compile(r"(https?://[^/@\s]+)/(dataset\.xhtml|citation|file\.xhtml)\?([^#]+).*")
_ORIGINAL = re.compile(r"/api/access/datafile/\d+\?format=original$")
_PAGE_SIZE = 1000
_SUFFIXES = {
    "csv": ".csv",
    "stata": ".dta",
    "spss-sav": ".sav",
    "rlang": ".RData",
    "sheet": ".xlsx",
}


def parse(text: str) -> Address | None:
    if not (found := _PAGE.fullmatch(text)):
        return None
    fields = {name: values[0] for name, values in parse_qs(found[3]).items()}
    if not (identifier := fields.get("persistentId")):
        return None
    version = (
        fields.get("version", "") if re.fullmatch(r"\d+\.\d+", fields.get("version", "")) else ""
    )
    is_of_a_file = found[2] == "file.xhtml"  # a file's DOI means the same bytes in each version
    return address_of(found[1], identifier, "" if is_of_a_file else version)


def address_of(server: str, identifier: str, version: str = "") -> Address:
    return Address(SERVICE, f"{server} {identifier}", version)


def spell(address: Address) -> str:
    server, _, identifier = address.repository.partition(" ")
    version = f"&version={address.revision}" * bool(address.revision)
    return f"{server}/dataset.xhtml?persistentId={quote(identifier, safe=':/')}{version}"


def resolve(address: Address, api: ApiClient) -> Listing:
    server, _, identifier = address.repository.partition(" ")
    response = api.json(_url_of("datasets", server, identifier))
    if response.status in (400, 404) and (one := _one_file(address, api)):
        return one
    dataset = data_in(response, address._replace(revision=""))["data"]
    latest = dataset["latestVersion"]
    newest = f"{int(latest['versionNumber'])}.{int(latest['versionMinorNumber'])}"
    version = address.revision or newest
    base = f"{server}/api/datasets/{int(dataset['id'])}/versions/{version}/files"
    offset = 0

    def read(number: int) -> tuple[list[Any], bool]:
        nonlocal offset
        page = data_in(api.json(f"{base}?limit={_PAGE_SIZE}&offset={offset}"), address)
        offset += len(page["data"])
        check_count(page.get("totalCount", 0))
        if not page["data"] and offset < page.get("totalCount", 0):
            raise BadListingError(f"is cut short: it has {offset} of {page['totalCount']} files")
        return page["data"], offset < page.get("totalCount", 0)

    is_at_hand = version == newest and "files" in latest
    items = latest["files"] if is_at_hand else list(pages(read, lambda i: i["dataFile"]["id"]))
    left_out = []
    if closed := [str(item["label"]) for item in items if item.get("restricted")]:
        if len(closed) == len(items):
            raise refusal("gated", address)
        left_out = [f"Left out of {identifier}, as they need a login: {some(closed)}."]
    fields = latest.get("metadataBlocks", {}).get("citation", {}).get("fields", ())
    licence = latest.get("license")
    return Listing(
        address._replace(revision=version),
        version,
        [_file_in(item, server) for item in items if not item.get("restricted")],
        left_out=left_out,
        homepage=spell(address._replace(revision="")),
        title=next((field["value"] for field in fields if field["typeName"] == "title"), ""),
        licence=licence.get("name") if isinstance(licence, dict) else licence != "NONE" and licence,
    )


def if_hash_is_false(file: FileSpec) -> FileSpec | None:
    """A table, with no pin. For some, Dataverse states the hash of a form that it has made."""
    is_a_table = file.urls and _ORIGINAL.search(file.urls[0]) and file.size is not None
    if not is_a_table or FIRST_DOWNLOAD in file.hashes:
        return None
    return file._replace(hashes=first_download_pin(file.urls[0], file.size))


def _one_file(address: Address, api: ApiClient) -> Listing | None:
    """If the DOI is a file's own."""
    server, _, identifier = address.repository.partition(" ")
    if (response := api.json(_url_of("files", server, identifier))).status == 200:
        item = response.data["data"]
    elif not (item := _in_parent(server, identifier, api)):
        return None
    if item.get("restricted"):
        raise refusal("gated", address)
    file = _file_in(item, server)
    page = f"{server}/file.xhtml?persistentId={quote(identifier, safe=':/')}"
    return Listing(address._replace(revision=""), "", [file], homepage=page, title=file.name)


def _in_parent(server: str, identifier: str, api: ApiClient) -> Any:
    """An older server describes no single file. There, its DOI may be its dataset's and more."""
    if "/" not in (parent := identifier.rpartition("/")[0]):
        return None
    if (response := api.json(_url_of("datasets", server, parent))).status != 200:
        return None
    items, wanted = response.data["data"]["latestVersion"]["files"], identifier.lower()
    return next((i for i in items if i["dataFile"].get("persistentId", "").lower() == wanted), None)


def _url_of(kind: str, server: str, identifier: str) -> str:
    return f"{server}/api/{kind}/:persistentId?persistentId={quote(identifier, safe=':/')}"


def _file_in(item: Any, server: str) -> FileSpec:
    file, name = item["dataFile"], item["label"]
    url, size = f"{server}/api/access/datafile/{int(file['id'])}", file["filesize"]
    if kind := file.get("originalFileFormat"):  # the checksum is of the upload, not of its .tab
        url, size = f"{url}?format=original", file.get("originalFileSize")
        suffix = next((suffix for word, suffix in _SUFFIXES.items() if word in kind), None)
        name = file.get("originalFileName") or (
            posixpath.splitext(name)[0] + suffix if suffix else name
        )
    checksum = file.get("checksum") or {"type": "md5", "value": file.get("md5")}
    algorithm = checksum["type"].lower().replace("-", "")
    folder = (item.get("directoryLabel") or "").strip("/")
    path = f"{folder}/{name}" if folder else name
    return listed_file(path, None if size == -1 else size, algorithm, checksum["value"], url)


SERVICE = Service("Dataverse", parse, spell, resolve, example="doi:10.7910/DVN/RLMYMR")
