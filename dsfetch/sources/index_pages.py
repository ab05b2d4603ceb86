"""A folder on a web server, from its "Index of" page and those of its subfolders."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from dsfetch.catalog.file_spec import is_url
from dsfetch.concurrently import all_answers
from dsfetch.digest import key_of
from dsfetch.errors import UsageError
from dsfetch.model import NOT_LISTED, FileSpec
from dsfetch.redaction import has_a_secret
from dsfetch.sources.address import Address, ApiClient, Listing, Response, Service
from dsfetch.sources.index_html import Link, is_an_index, links_in, title_of
from dsfetch.sources.listing import BadListingError, check_count, check_path, data_in, listed_file
from dsfetch.sources.sums_files import read_sums, warnings_of_absent
from dsfetch.text import printable, without_login
from dsfetch.transfer.share_links import by_hand, is_microsoft_file
from dsfetch.transfer.urls import direct_link

_ADDRESS = re.compile(r"(?i)(https?://[^/?#\s]+)((?:/[^?#]*)?/)(?:\?(?:[CNMSDOFV]=\w[;&]?)+)?")
_AT_A_TIME = 64  # folders. The deepest go first, so a tree with no end soon shows its depth.
_LOOP_DEPTH = 30  # systems follow at least 32 symbolic links in a path
_MOST_HIDDEN = 1000


class NotAFolderError(UsageError):
    """Its URL may be a file's."""


class _Folder(NamedTuple):
    path: str  # empty, or with a last slash
    above: tuple[tuple[str, str], ...] = ()  # each parent's path, and the key of its links
    is_a_row: bool = True


def parse(text: str) -> Address | None:
    if not (found := _ADDRESS.fullmatch(text)) or not is_url(text):
        return None
    if has_a_secret(text) or by_hand(text) or is_microsoft_file(text) or direct_link(text) != text:
        return None
    path = quote(found[2], safe="/%:@!$&'()*+,;=", errors="surrogateescape")
    return Address(SERVICE, found[1].lower() + path)


def resolve(address: Address, api: ApiClient) -> Listing:
    site = _Site(_url_of(address, api), address, api)
    files, doubtful = site.walk()
    files += site.those_that_exist(doubtful)
    sums = read_sums(files, site.read)
    # Servers hide some files, such as README and those that start with a dot.
    absent = sums.pins.keys() - {file.name for file in files}
    absent = {name for name in absent if not name.startswith(tuple(site.closed))}
    if len(absent) <= _MOST_HIDDEN:
        files += (hidden := site.those_that_exist(sorted(absent)))
        absent -= {file.name for file in hidden}
    files = list(map(sums.pinned, files))
    files += [
        listed_file(path + NOT_LISTED, None, "", None, site.url(path)) for path in site.closed
    ]
    reasons = [f"{printable(path)} {why}." for path, why in sorted(site.closed.items())[:3]]
    facts = {"notes": " ".join(filter(None, [sums.note, *reasons]))}
    return Listing(
        address,
        "",
        files,
        str(address),
        needs_login=site.had_login,
        facts=facts,
        left_out=warnings_of_absent(absent),
    )


def is_a_page(response: Response) -> bool:
    return "html" in response.headers.get("content-type", "").lower()


def redirect_in(response: Response, url: str) -> str:
    is_moved = 300 <= response.status < 400 and "location" in response.headers
    return urljoin(url, response.headers["location"]) if is_moved else ""


def is_same_place(url: str, target: str) -> bool:
    """Or that place by https."""
    old, new = urlsplit(url), urlsplit(target)
    is_same_host = old.netloc.lower() == new.netloc.lower() and old.scheme == new.scheme
    is_upgrade = (old.scheme, new.scheme) == ("http", "https") and old.hostname == new.hostname
    return (is_same_host or is_upgrade) and unquote(old.path) == unquote(new.path) and not new.query


def _url_of(address: Address, api: ApiClient) -> str:
    """Only one byte is asked for, since it may be a large file."""
    response = api.headers(url := str(address), follow=False)
    if (target := redirect_in(response, url)) and is_same_place(url, target):
        response = api.headers(url := target, follow=False)
    if target := redirect_in(response, url):
        raise NotAFolderError(
            f"{address} redirects to {printable(without_login(target).partition('?')[0])}.",
            hint="If that is the folder that you want, give its URL. If it is a login page, save "
            "the files with a browser, and run: dsfetch add NAME PATH",
        )
    if response.status == 403 and not response.had_login:
        raise NotAFolderError(
            f"The server does not list {address} (HTTP 403).",
            hint=f"Give each file's URL: dsfetch add NAME --from FILE\n{SERVICE.login}",
        )
    if response.status in (401, 403, 404, 410):
        data_in(response, address)
    if response.status < 300 and not is_a_page(response):
        raise NotAFolderError(f"{address} is a file, and not a folder.", hint="Use `dsfetch get`.")
    return url


class _Site:
    def __init__(self, base: str, address: Address, api: ApiClient) -> None:
        self.closed: dict[str, str] = {}  # the subfolders that give no list, and what they do
        self.had_login = False
        self._base, self._address, self._api = base, address, api

    def url(self, path: str) -> str:
        return self._base + quote(path, errors="surrogateescape")

    def walk(self) -> tuple[list[FileSpec], list[str]]:
        """The files in the lists, and the paths that only other links name."""
        files, doubtful, count = list[FileSpec](), list[str](), 0
        waiting = [_Folder("")]
        while folders := waiting[-_AT_A_TIME:]:
            del waiting[-_AT_A_TIME:]
            for folder, links in zip(folders, all_answers(self._list, folders), strict=True):
                check_count(count := count + len(links))
                above = (*folder.above, (folder.path, key_of(links)))
                for name, size, is_a_row in links:
                    check_path(path := folder.path + name)
                    if name.endswith("/"):
                        waiting.append(_Folder(path, above, is_a_row))
                    elif is_a_row:
                        files.append(listed_file(path, size, "", None, self.url(path)))
                    else:
                        doubtful.append(path)
        return files, doubtful

    def those_that_exist(self, paths: list[str]) -> list[FileSpec]:
        def exists(path: str) -> bool:
            response = self._api.head(url := self.url(path))
            is_a_folder = is_same_place(url + "/", redirect_in(response, url))
            return response.status not in (404, 410) and not is_a_folder

        found = zip(paths, all_answers(exists, paths), strict=True)
        return [listed_file(path, None, "", None, self.url(path)) for path, yes in found if yes]

    def read(self, file: FileSpec) -> bytes | None:
        response = self._api.page(file.urls[0])
        return response.body if response.status == 200 else None

    def _list(self, folder: _Folder) -> list[Link]:
        response = self._api.page(url := self.url(folder.path), follow=False)
        self.had_login |= response.had_login
        if response.status == 200 and is_an_index(page := response.text):
            self._check_for_a_loop(folder, links := links_in(page, url))
            return links
        if not folder.path:
            raise NotAFolderError(
                f"{self._address} {_in_place_of_a_list(response)}.",
                hint='Give the URL of a file, or of an "Index of" page. For many files, put '
                "their URLs in a text file, and run: dsfetch add NAME --from FILE",
            )
        if folder.is_a_row or response.status not in (404, 410):
            self.closed[folder.path] = _in_place_of_a_list(response)
        return []

    def _check_for_a_loop(self, folder: _Folder, links: list[Link]) -> None:
        """A folder may look like its parent by chance. In a loop, it does so at any depth."""
        key = key_of(links)
        start = next((path for path, its in reversed(folder.above) if its == key), None)
        if start is None:
            return
        step = folder.path.removeprefix(start)
        url = self.url(start + step * max(2, _LOOP_DEPTH // step.count("/")))
        response = self._api.page(url, follow=False)
        is_listed = response.status == 200 and is_an_index(response.text)
        if is_listed and key_of(links_in(response.text, url)) == key:
            raise BadListingError(f"has a loop: {folder.path} leads back to {start or 'its top'}")


def _in_place_of_a_list(response: Response) -> str:
    if 300 <= response.status < 400:
        return "redirects to another place"
    if response.status != 200:
        return f"gives HTTP {response.status}, and no list of files"
    title = printable(title_of(response.text))
    return "is a web page" + f' titled "{title}"' * bool(title) + ", and not a list of files"


SERVICE = Service(
    "its web server",
    parse,
    lambda address: address.repository,
    resolve,
    login="Put a login for its host in ~/.netrc.",
    keeps_old_files=False,
)
