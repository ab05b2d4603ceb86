"""Hugging Face: datasets and models."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from dsfetch.catalog.lookup.url_normalisation import site_in
from dsfetch.digest import FIRST_DOWNLOAD, is_hex
from dsfetch.errors import UnavailableError
from dsfetch.model import FileSpec
from dsfetch.sources.address import Address, ApiClient, Listing, Problem, Response, Service, refusal
from dsfetch.sources.listing import BadListingError, data_in, listed_file, pages

_HOST = "huggingface.co"
ORIGIN = f"https://{_HOST}"
PAGE_SIZE = 1000
ONLY_THE_COMMIT = "?expand=sha&expand=gated&expand=private"  # a description without the files

_MOST_HOPS = 3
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
_FILE_URL = re.compile(rf"{re.escape(ORIGIN)}/[^?#]+?/resolve/[0-9a-f]{{40}}/([^?#]+)")
_PROBLEMS: dict[str, Problem] = {
    "GatedRepo": "gated",
    "RepoNotFound": "missing",
    "RevisionNotFound": "revision",
}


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
    revision = "" if revision == "main" else unquote(revision)
    return Address(SERVICE, f"{kind or 'models'}/{name}", revision, path.strip("/"))


def spell(address: Address) -> str:
    revision = f"@{quote(address.revision, safe='')}" * bool(address.revision)
    return f"hf://{address.repository.removeprefix('models/')}{revision}"


def info_url(address: Address, query: str = "?blobs=true") -> str:
    revision = quote(address.revision or "main", safe="")
    return f"{ORIGIN}/api/{address.repository}/revision/{revision}{query}"


def tree_url(address: Address) -> str:
    return f"{ORIGIN}/api/{address.repository}/tree/{address.revision}?recursive=true"


def file_url(address: Address, name: str) -> str:
    path = quote(name, errors="replace")
    return f"{_homepage(address)}/resolve/{address.revision or 'main'}/{path}"


def true_name(file: FileSpec) -> str:
    """The Hub's name for an entry's file. Where that is not safe, only its URL has it."""
    url = file.urls[0] if file.urls else ""
    found = "%" in url and _FILE_URL.fullmatch(url)
    return unquote(found[1]) if found else file.name


def as_listed(file: FileSpec) -> FileSpec:
    return file if (name := true_name(file)) == file.name else file._replace(name=name)


def resolve(address: Address, api: ApiClient) -> Listing:
    return with_files(describe(address, api, "?blobs=true"), api)


def describe(address: Address, api: ApiClient, query: str = "") -> Listing:
    """In one request: all of a listing but its files."""
    info = _data_in(api.json(info_url(address, query)), address)
    if not is_hex(commit := info["sha"], "sha1"):
        raise BadListingError("names no commit")
    licences = [tag[8:] for tag in info.get("tags") or () if str(tag).startswith("license:")]
    own_name = _repository_in(info, address)
    return Listing(
        address._replace(revision=commit),
        commit[:12],
        [],
        homepage=_homepage(address),
        licence=", ".join(licences),
        needs_login=bool(info.get("gated") or info.get("private")),
        facts=info,
        other_names=(own_name,) if own_name not in ("", address.repository) else (),
    )


def with_files(listing: Listing, api: ApiClient) -> Listing:
    """This takes a request for each `PAGE_SIZE` files."""
    pinned = listing.address
    urls = [tree_url(pinned)]

    def read(number: int) -> tuple[list[Any], bool]:
        items = _data_in(response := api.json(urls[number]), pinned)
        if found := re.search(r'<([^>]*)>\s*;\s*rel="?next', response.headers.get("link", "")):
            # A mirror's link names the origin, and any link could name any host.
            query = urlsplit(urljoin(urls[0], found[1])).query
            urls.append(f"{urls[0].partition('?')[0]}?{query}")
        return items, bool(found)

    items = pages(read, lambda item: item["path"])
    files = [file_in(item, pinned) for item in items if item["type"] == "file"]
    _compare(files, [file_in(item, pinned) for item in listing.facts.get("siblings") or ()])
    return listing._replace(files=_unmasked(files, pinned, api))


def describe_file(address: Address, head: Callable[[str], Response]) -> FileSpec | None:
    """One file of a commit, asked for as the Hub's own client does. None if it is absent."""
    url = file_url(address, name := address.path)
    response = head(url)
    for _ in range(_MOST_HOPS):  # the Hub redirects a small file, or an old name, to itself
        target = urljoin(url, location := response.headers.get("location", ""))
        if not location or "x-linked-size" in response.headers or site_in(target) != _HOST:
            break
        response = head(urlsplit(target)._replace(scheme="https", netloc=_HOST).geturl())
    headers = response.headers
    if headers.get("x-error-code") == "EntryNotFound":
        return None
    _raise_any_refusal(response, address)
    value = headers.get("x-linked-etag", headers.get("etag", "")).removeprefix("W/").strip('"')
    own_size = headers.get("content-length", "") if response.status == 200 else ""
    size = headers.get("x-linked-size", own_size)
    algorithm = "git_sha1" if is_hex(value, "sha1") else "sha256"
    # Without the commit, the reply may be a web server's own, whose ETag is no hash of ours.
    is_the_hubs = headers.get("x-repo-commit") == address.revision
    if not (is_the_hubs and size.isdecimal() and is_hex(value, algorithm)):
        raise BadListingError(f"gives no hash or size for {name}")
    return listed_file(name, int(size), algorithm, value, url)


def with_short_name(listing: Listing, ask: Callable[[str], Response]) -> Listing:
    """Some repositories once had no owner, as `gpt2`. Only the Hub knows where that name leads."""
    address = listing.address
    kind, *owner, name = address.repository.split("/")
    if not owner or listing.needs_login:  # the name of a private one may be a secret
        return listing
    short = address._replace(repository=f"{kind}/{name}")
    reply = ask(info_url(short, ONLY_THE_COMMIT))
    if reply.status != 200 or not isinstance(reply.data, dict):
        return listing
    if _repository_in(reply.data, short) not in (address.repository, *listing.other_names):
        return listing
    return listing._replace(other_names=(*listing.other_names, short.repository))


def file_in(item: Any, address: Address) -> FileSpec:
    """From the tree, or from the `siblings` of a repository's description."""
    name = item.get("path", item.get("rfilename"))
    url = file_url(address, str(name))
    if lfs := item.get("lfs"):  # its own oid is then only that of a pointer
        return listed_file(name, lfs["size"], "sha256", lfs.get("oid", lfs.get("sha256")), url)
    blob = item.get("oid", item.get("blobId")) if item.get("size") is not None else None
    return listed_file(name, item.get("size"), "git_sha1", blob, url)


def as_redirect_states(file: FileSpec, response: Response) -> FileSpec:
    """A large file's redirect gives its hash and size."""
    size, value = (
        response.headers.get("x-linked-size", ""),
        response.headers.get("x-linked-etag", ""),
    )
    if not (size.isdecimal() and is_hex(value := value.strip('"'), "sha256")):
        return file
    return listed_file(file.name, int(size), "sha256", value, *file.urls)


def _unmasked(files: list[FileSpec], address: Address, api: ApiClient) -> list[FileSpec]:
    """A gated repository may hide its hashes in the listing."""
    masked = [at for at, file in enumerate(files) if FIRST_DOWNLOAD in file.hashes]
    for at in masked:
        try:
            response = api.headers(files[at].urls[0], follow=False)
        except UnavailableError:
            break
        if response.status >= 400:
            break
        files[at] = as_redirect_states(files[at], response)
    return files


def _compare(files: list[FileSpec], siblings: list[FileSpec]) -> None:
    """The siblings may be fewer than all the files, but never more."""
    names = {file.name for file in files}
    if absent := next((file.name for file in siblings if file.name not in names), None):
        raise BadListingError(f"is cut short: it lacks {absent}")


def _homepage(address: Address) -> str:
    return f"{ORIGIN}/{address.repository.removeprefix('models/')}"


def _repository_in(info: Any, asked: Address) -> str:
    """The repository that a description is of. An old name leads to the present one."""
    if not re.fullmatch(rf"{_PART}/{_PART}", name := str(info.get("id")), re.ASCII):
        return ""
    return f"{asked.repository.partition('/')[0]}/{name}"


def _raise_any_refusal(response: Response, address: Address) -> None:
    if problem := _PROBLEMS.get(response.headers.get("x-error-code", "")):
        is_sure = problem != "missing" or response.status == 404
        raise refusal(
            problem if is_sure else "private",
            address,
            had_login=response.had_login,
            said=response.message,
        )


def _data_in(response: Response, address: Address) -> Any:
    _raise_any_refusal(response, address)
    return data_in(response, address)


SERVICE = Service(
    "Hugging Face",
    parse,
    spell,
    resolve,
    form="hf://datasets/OWNER/NAME[@REVISION][/PATH], or hf://OWNER/NAME for a model",
    login="Set HF_TOKEN, or run `hf auth login`. HF_HUB_DISABLE_IMPLICIT_TOKEN must not be set.",
    example="hf://hf-internal-testing/tiny-random-gpt2",
)
