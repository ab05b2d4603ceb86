"""Files that are known only by a URL."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from dsfetch import fs, progress
from dsfetch.catalog.file_spec import is_url
from dsfetch.catalog.registry import Provenance
from dsfetch.digest import is_hex, key_of
from dsfetch.errors import DataError, UsageError
from dsfetch.model import UNREGISTERED, Dataset, FileSpec, loose
from dsfetch.store.holds import Holder
from dsfetch.text import without_login
from dsfetch.workspace.keeping.holding import hold, journal
from dsfetch.workspace.presence import presence
from dsfetch.workspace.session import Session

if TYPE_CHECKING:
    from dsfetch.catalog.lookup.pin_index import Match

_NAMES = "names"


def pinned(session: Session, file: FileSpec) -> FileSpec:
    """The file with a sha256. Where an entry lists its URL, it comes by that entry's mirrors."""
    alone = Dataset(UNREGISTERED, (file,))
    if file.hashes and (name := _given_name(session, file)):
        return file._replace(name=name)
    if file.hashes and presence(session, alone)[file.name]:
        return file
    with journal(session, Holder(UNREGISTERED)):
        found = _by_its_entry(session, file)
        is_unverified = not found and not file.hashes
        if is_unverified or (not found and _is_nameless(file)):
            found = pin_by_download(session, file)
        if found:
            hold(session, Dataset(UNREGISTERED, (found,)))
    file = found or file
    if is_unverified:
        progress.warn(
            f"Nothing was verified: no hash was given for {file.name}. To pin what arrived, add: "
            f"--sha256 {file.pin.hex}"
        )
    return file


def listed_at(session: Session, url: str, *, renewing: str = "") -> Match | None:
    """The file that a URL stands for.

    While the entry `renewing` is recorded, neither it nor the project's other recordings count.

    A bundle may be a stranger's. Its entries count only offline, for files that are cached, and
    never in place of the project's entry, or of another whose file is here.
    """

    def is_renewed(match: Match) -> bool:
        is_recording = bool(match.file.headers) or loose(match.dataset.name) == loose(renewing)
        return bool(renewing) and is_recording and match.provenance is Provenance.PROJECT

    found = session.pins.at_url(url, bundles=session.settings.offline)
    matches = [match for match in found if not is_renewed(match)]
    if not matches or matches[0].provenance is Provenance.PROJECT:
        return next(iter(matches), None)
    usable = (m for m in matches if m is matches[0] or m.provenance is Provenance.BUNDLE)
    return next((m for m in usable if any(session.blobs.candidates(m.file.pin))), matches[0])


def _by_its_entry(session: Session, file: FileSpec) -> FileSpec | None:
    from dsfetch.workspace.downloads import download, tiers_for

    match = next(filter(None, (listed_at(session, url) for url in file.urls)), None)
    if match is None:
        return None
    listed, dataset = match.file, match.dataset
    sizes, hashes = {file.size, listed.size} - {None}, listed.hashes
    if len(sizes) > 1 or (file.hashes and hashes.get("sha256", file.pin.hex) != file.pin.hex):
        return None
    urls = tuple(dict.fromkeys((*file.urls, *listed.urls)))
    listed = listed._replace(urls=urls, hashes={**hashes, **file.hashes}, contents=())
    if not session.blobs.find(listed.pin):
        if not tiers_for(session, dataset, listed):
            return None
        try:
            download(session, dataset, [listed])
        except DataError:
            progress.warn(f"No mirror has {listed.name} as {dataset.full_name} pins it.")
            return None
    if (blob := session.blobs.find(listed.pin)) is None:
        return None
    source = session.registry.source(dataset.full_name)
    whose = "" if match.provenance in (Provenance.MAIN, Provenance.WIDER) else f" in {source}"
    progress.note(f"This URL is {listed.name} of {dataset.full_name}{whose}, and has its pin.")
    return file._replace(hashes={"sha256": blob.sha256}, size=blob.path.stat().st_size)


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
    return FileSpec(name_in(urls[0]), hashes, size, tuple(urls), unpack=False)


def pin_by_download(session: Session, file: FileSpec) -> FileSpec:
    """Store a file, and pin what arrives. Call this inside a `journal`."""
    from dsfetch.transfer.protocols.share_links import name_given
    from dsfetch.workspace.downloads import download

    job = download(session, Dataset(UNREGISTERED, (file,)), [file]).get(file.name)
    if job is None or job.digest is None:  # another process has just stored it
        return file
    file = file._replace(hashes=job.digest.hashes, size=job.digest.size)
    if _is_nameless(file) and (name := _safe(name_given(job.disposition))):
        session.cache.folder(_NAMES)
        fs.write_atomically(_name_path(session, file), name.encode(), durable=False)
        return file._replace(name=name)
    return file


def name_in(url: str) -> str:
    return _safe(unquote(urlsplit(url).path)) or "download"


def _is_nameless(file: FileSpec) -> bool:
    """As for /uc?id=1 or /download.php."""
    return not re.search(r"\.(?!(php|aspx?|cgi|jsp)$)[^.]*[A-Za-z][^.]*$", file.name)


def _given_name(session: Session, file: FileSpec) -> str:
    """The one that its host gave, which is kept so that a cached file needs no request."""
    with suppress(OSError, ValueError):
        return _safe(_name_path(session, file).read_text("utf-8"))
    return ""


def _name_path(session: Session, file: FileSpec) -> Path:
    return session.cache.home / _NAMES / f"{file.pin.hex}-{key_of(file.name)}"


def _safe(path: str) -> str:
    last = re.split(r"[/\\]", path.rstrip("/"))[-1]
    name = re.sub(r'[\x00-\x1f<>:"|?*]', "_", last).strip(". ")
    return name.encode(errors="replace")[-120:].decode(errors="ignore")
