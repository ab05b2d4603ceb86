"""Hugging Face: datasets and models."""

from __future__ import annotations

import re
import sys
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from dsfetch.digest import FIRST_DOWNLOAD, is_hex
from dsfetch.errors import UnavailableError
from dsfetch.hubs.address import Address, Asker, Listing, Problem, Said, refusal
from dsfetch.hubs.listing import BadListingError, data_in, listed_file, pages
from dsfetch.model import FileSpec

NAME = "Hugging Face"
LOGIN = "Set HF_TOKEN, or run `hf auth login`."
EXAMPLE = "hf://hf-internal-testing/tiny-random-gpt2"
ORIGIN = "https://huggingface.co"

_PART = r"\w[\w.-]*"
_REVISION = r"refs/(?:pr|convert)/[^/?#]+|[^/?#]+"
_ADDRESS = re.compile(
    rf"hf://(?:(datasets|models)/)?({_PART}(?:/{_PART})?)(?:@({_REVISION}))?(?:/(.*))?", re.ASCII
)
_PAGE = re.compile(
    r"https?://(?:www\.)?(?:huggingface\.co|hf\.co|hf-mirror\.com)/(?:(datasets)/)?"
    rf"(?!(?:api|spaces|docs|blog|papers|collections|front|models|datasets)(?:[/?#]|$))"
    rf"({_PART}(?:/(?!(?:tree|blob|blame)/){_PART})?)"
    rf"(?:/(tree|blob|blame)/({_REVISION})(?:/([^?#]*))?|/viewer[^?#]*|/)?(?:[?#].*)?",
    re.ASCII,
)
_PROBLEMS: dict[str, Problem] = {
    "GatedRepo": "gated",
    "RepoNotFound": "missing",
    "RevisionNotFound": "revision",
}
_MOST_UNMASKED = 100  # each takes a request


def parse(text: str) -> Address | None:
    """A /resolve/ URL is a file's own, so it stays an ordinary URL."""
    if found := _ADDRESS.fullmatch(text):
        kind, name, revision, path = found.groups("")
        has_no_name = not kind and name.partition("/")[0] in ("datasets", "models", "spaces")
        return None if has_no_name else address_of(kind, name, revision, path)
    if found := _PAGE.fullmatch(text):
        kind, name, view, revision, path = found.groups("")
        address = address_of(kind, name, revision, unquote(path))
        return address._replace(is_a_file_page=view in ("blob", "blame"))
    return None


def address_of(kind: str, name: str, revision: str, path: str = "") -> Address:
    service: Any = sys.modules[__name__]
    revision = "" if revision == "main" else unquote(revision)
    return Address(service, f"{kind or 'models'}/{name}", revision, path.strip("/"))


def spell(address: Address) -> str:
    revision = f"@{quote(address.revision, safe='')}" * bool(address.revision)
    return f"hf://{address.repository.removeprefix('models/')}{revision}"


def info_url(address: Address) -> str:
    revision = quote(address.revision or "main", safe="")
    return f"{ORIGIN}/api/{address.repository}/revision/{revision}?blobs=true"


def tree_url(address: Address) -> str:
    return f"{ORIGIN}/api/{address.repository}/tree/{address.revision}?recursive=true"


def resolve(address: Address, asker: Asker) -> Listing:
    info = _data_in(asker.json(info_url(address)), address)
    if not is_hex(commit := info["sha"], "sha1"):
        raise BadListingError("names no commit")
    pinned = address._replace(revision=commit)
    urls = [tree_url(pinned)]

    def read(number: int) -> tuple[list[Any], bool]:
        items = _data_in(said := asker.json(urls[number]), address)
        if found := re.search(r'<([^>]*)>\s*;\s*rel="?next', said.headers.get("link", "")):
            # A mirror's link names the origin, and any link could name any host.
            query = urlsplit(urljoin(urls[0], found[1])).query
            urls.append(f"{urls[0].partition('?')[0]}?{query}")
        return items, bool(found)

    items = pages(read, lambda item: item["path"])
    files = [file_in(item, pinned) for item in items if item["type"] == "file"]
    _compare(files, [file_in(item, pinned) for item in info.get("siblings") or ()])
    licences = [tag[8:] for tag in info.get("tags") or () if str(tag).startswith("license:")]
    return Listing(
        pinned,
        commit[:12],
        _unmasked(files, pinned, asker),
        homepage=f"{ORIGIN}/{address.repository.removeprefix('models/')}",
        licence=", ".join(licences),
        needs_login=bool(info.get("gated") or info.get("private")),
        facts=info,
    )


def file_in(item: Any, address: Address) -> FileSpec:
    """From the tree, or from the `siblings` of a repository's description."""
    name = item.get("path", item.get("rfilename"))
    base = f"{ORIGIN}/{address.repository.removeprefix('models/')}/resolve"
    url = f"{base}/{address.revision or 'main'}/{quote(str(name), errors='replace')}"
    if lfs := item.get("lfs"):  # its own oid is then only that of a pointer
        return listed_file(name, lfs["size"], "sha256", lfs.get("oid", lfs.get("sha256")), url)
    blob = item.get("oid", item.get("blobId")) if item.get("size") is not None else None
    return listed_file(name, item.get("size"), "git_sha1", blob, url)


def as_redirect_states(file: FileSpec, said: Said) -> FileSpec:
    """A large file's redirect gives its hash and size."""
    size, value = said.headers.get("x-linked-size", ""), said.headers.get("x-linked-etag", "")
    if not (size.isdecimal() and is_hex(value := value.strip('"'), "sha256")):
        return file
    return listed_file(file.name, int(size), "sha256", value, *file.urls)


def _unmasked(files: list[FileSpec], address: Address, asker: Asker) -> list[FileSpec]:
    """A gated repository may hide its hashes in the listing."""
    masked = [at for at, file in enumerate(files) if FIRST_DOWNLOAD in file.hashes]
    for at in masked[:_MOST_UNMASKED]:
        try:
            said = asker.headers(files[at].urls[0], follow=False)
        except UnavailableError:
            break
        if said.status >= 400:
            break
        files[at] = as_redirect_states(files[at], said)
    return files


def _compare(files: list[FileSpec], siblings: list[FileSpec]) -> None:
    """The siblings may be fewer than all the files, but never more."""
    names = {file.name for file in files}
    if absent := next((file.name for file in siblings if file.name not in names), None):
        raise BadListingError(f"is cut short: it lacks {absent}")


def _data_in(said: Said, address: Address) -> Any:
    if problem := _PROBLEMS.get(said.headers.get("x-error-code", "")):
        is_sure = problem != "missing" or said.status == 404
        raise refusal(problem if is_sure else "private", address, had_login=said.had_login)
    return data_in(said, address)
