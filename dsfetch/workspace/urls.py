"""Files that are known only by a URL."""

from __future__ import annotations

import re
from urllib.parse import unquote, urlsplit

from dsfetch import progress
from dsfetch.catalog.file_spec import is_url
from dsfetch.digest import is_hex
from dsfetch.errors import UsageError
from dsfetch.model import UNREGISTERED, Dataset, FileSpec
from dsfetch.store.holds import Holder
from dsfetch.text import without_login
from dsfetch.workspace.keeping.holding import hold, journal
from dsfetch.workspace.session import Session


def pinned(session: Session, file: FileSpec) -> FileSpec:
    if not file.hashes:
        with journal(session, Holder(UNREGISTERED)):
            file = pin_by_download(session, file)
            hold(session, Dataset(UNREGISTERED, (file,)))
        progress.warn(
            f"Nothing was verified: no hash was given for {file.name}. To pin what arrived, add: "
            f"--sha256 {file.pin.hex}"
        )
    return file


def file_at(urls: list[str], sha256: str | None, size: int | None = None) -> FileSpec:
    for url in urls or [""]:
        if not is_url(url):
            hint = "Start it with https://, http:// or file://."
            raise UsageError(f"{without_login(url)!r} is not a URL.", hint=hint)
    hashes = {} if sha256 is None else {"sha256": sha256.strip().lower().removeprefix("sha256:")}
    if hashes and not is_hex(hashes["sha256"], "sha256"):
        raise UsageError(f"{sha256!r} is not a sha256.", hint="It must be 64 hex digits.")
    if not hashes and len(urls) > 1:
        raise UsageError(
            "Several URLs need a hash, to show that they hold the same file.", hint="Add --sha256."
        )
    return FileSpec(_name_in(urls[0]), hashes, size, tuple(urls), unpack=False)


def pin_by_download(session: Session, file: FileSpec) -> FileSpec:
    """Store a file that has no hash, and pin what arrives. Call this inside a `journal`."""
    from dsfetch.workspace.downloads import download

    digest = download(session, Dataset(UNREGISTERED, (file,)), [file])[file.name]
    return file._replace(hashes=digest.hashes, size=digest.size)


def _name_in(url: str) -> str:
    last = re.split(r"[/\\]", unquote(urlsplit(url).path).rstrip("/"))[-1]
    name = re.sub(r'[\x00-\x1f<>:"|?*]', "_", last).strip(". ")
    return name.encode()[-120:].decode(errors="ignore") or "download"
