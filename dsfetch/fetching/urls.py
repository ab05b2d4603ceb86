"""Files that are known only by a URL."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from dsfetch import fs, progress
from dsfetch.access import OPEN
from dsfetch.catalog import trust
from dsfetch.catalog.file_spec import is_url
from dsfetch.catalog.lookup.url_normalisation import url_key
from dsfetch.digest import is_hex, key_of
from dsfetch.errors import DataError, UsageError
from dsfetch.fetching import remembered
from dsfetch.fetching.cache_status import cache_status_of
from dsfetch.fetching.holding import hold, journal
from dsfetch.fetching.http_caching import as_decoded, conditions_for, may_keep, varied_by
from dsfetch.fetching.offline_copies import is_another_file
from dsfetch.fetching.remembered import Copy
from dsfetch.model import UNREGISTERED, Dataset, Entry, FileSpec, Provenance, loose, unregistered
from dsfetch.redaction import has_a_secret, without_secrets
from dsfetch.retention import holds
from dsfetch.retention.holds import Holder
from dsfetch.session import Session
from dsfetch.store.locks import locked
from dsfetch.text import is_web
from dsfetch.transfer.protocols.body import length_in
from dsfetch.transfer.protocols.client import Control, Reply
from dsfetch.transfer.replies import Fault
from dsfetch.transfer.share_links import is_microsoft_file, refuse_if_by_hand
from dsfetch.transfer.urls import direct_link, name_given

if TYPE_CHECKING:
    from dsfetch.catalog.lookup.pin_index import Match
    from dsfetch.transfer.jobs import Job

ASKING_SECONDS = 15  # for a host, where there is a copy or another host to use
_NAMES = "names"
_BRANCH = re.compile(r"main|master|latest|HEAD|gh-pages")
_FIXED_REF = re.compile(r"[0-9a-f]{7,40}|v?\d.*")  # a commit, or a version's tag


def dataset_at_url(session: Session, file: FileSpec) -> Dataset:
    """The file, with a sha256. One that is given with no hash is in the cache afterwards."""
    if not file.hashes:
        with locked(session.cache, f"url {key_of(file.urls)}", f"downloading {file.name}"):
            return _with_no_hash(session, file)
    if name := _given_name(session, file):
        return unregistered(file._replace(name=name))
    if cache_status_of(session, unregistered(file))[file.name]:
        return unregistered(file)
    with journal(session, Holder(UNREGISTERED)):
        found = _by_its_entry(session, file)
        if not found and is_nameless(file.name):
            found = pin_by_download(session, file)
        if found:
            hold(session, unregistered(found))
    return unregistered(found or file)


def as_dataset(file: FileSpec, url: str) -> Dataset:
    """Under the name by which `rm` and `du` know that URL."""
    return Entry(UNREGISTERED, (file,), version=remembered.key_for(url)).whole()


def cached_name_of(session: Session, url: str) -> str:
    holders = (hold.holder for root in session.cache.roots for hold in holds.everything(root))
    held = {holder.version for holder in holders if holder.dataset == UNREGISTERED}
    for key in map(remembered.key_for, (url, direct_link(url))):
        if key in held:
            return f"{UNREGISTERED}@{key}"
    message = f"{without_secrets(url).url} is not in the cache."
    raise UsageError(message, hint=f"`dsfetch du {UNREGISTERED}` lists the URLs that are.")


def may_have_moved(match: Match, url: str) -> bool:
    """A shipped pin gives way to its origin's new bytes, if the URL follows a branch."""
    if not (trust.is_shipped(match.provenance) and trust.has_pin(match.file)):
        return False
    host, *folders = url_key(url).partition("?")[0].split("/")
    if host == "raw.githubusercontent.com" and len(folders) > 3:
        return not _FIXED_REF.fullmatch(folders[2])
    return any(map(_BRANCH.fullmatch, folders))


def _with_no_hash(session: Session, file: FileSpec) -> Dataset:
    url = direct_link(file.urls[0])
    copy, _ = (is_web(url) and remembered.find(session, url)) or (None, None)
    wants_news = session.settings.options.get("update") and not session.settings.offline
    if copy and (wants_news or file.size not in (None, copy.size)):
        copy = None
    with journal(session, Holder(UNREGISTERED)):
        found = None if _has_left_its_pin(session, url, copy) else _by_its_entry(session, file)
        if found is None:
            found = copy and if_current(session, file, url, copy)
            found = found or _download_and_remember(session, file, url)
            progress.warn(
                f"Nothing was verified: no hash was given for {found.name}. To pin it: "
                f"dsfetch get URL --sha256 {found.pin.hex}"
            )
        hold(session, dataset := as_dataset(found, url))
    return dataset


def _has_left_its_pin(session: Session, url: str, copy: Copy | None) -> bool:
    match = listed_at(session, url)
    if not (match and may_have_moved(match, url)):
        return False
    blob = session.blobs.find(match.file.pin)
    if copy:
        has_left = not blob or blob.sha256 != copy.sha256
    else:
        size = blob.path.stat().st_size if blob else match.file.size
        reply = None if size is None else _head_of(session, url, {})
        is_a_file = (
            reply and reply.status == 200 and "html" not in reply.headers.get("content-type", "")
        )
        has_left = bool(is_a_file and reply and length_in(reply.headers) not in (None, size))
    if has_left:
        progress.warn(moved_on(url, match))
    return has_left


def moved_on(url: str, match: Match) -> str:
    return (
        f"{without_secrets(url).url} follows a branch, and no longer holds the file that "
        f"{match.entry.full_name} pins. Its new file is used, and is not verified."
    )


def if_current(session: Session, file: FileSpec, url: str, copy: Copy) -> FileSpec | None:
    """The remembered file, unless its host has another now."""
    if copy.is_imported:
        progress.note(f"{copy.url} is the file that was imported for it, {copy.age} ago.")
    elif reply := _head_of(session, url, conditions_for(copy.headers)):
        if not copy.is_confirmed_by(reply.url, reply.status, reply.headers):
            return None
        with suppress(OSError):
            remembered.save_typed(session, remembered.confirmed(copy))
    else:
        why = "You are offline" if session.settings.offline else "Its host cannot be reached"
        progress.note(f"{why}, so this is the copy of {copy.url} from {copy.age} ago.")
    name = name_from(file, copy.headers)
    return file._replace(name=name, hashes={"sha256": copy.sha256}, size=copy.size)


def answers(session: Session, url: str) -> bool:
    return _head_of(session, url, {}) is not None


def _head_of(session: Session, url: str, conditions: Mapping[str, str]) -> Reply | None:
    """None if no host answers soon. The reply's body is not read."""
    routes = [] if session.settings.offline else session.mirrors.with_no_pin(url)
    for route in (route for route in routes if is_web(route.url)):
        asking = route._replace(headers=tuple(conditions.items()))
        try:
            with (control := Control()).within(ASKING_SECONDS):
                reply = session.web.ask(asking, None, control, follow=True, anonymously=False)
                reply.close()
        except Fault as fault:
            progress.detail(f"{without_secrets(route.url).url}: {fault.reason}")
        else:
            # A mirror may just lack the file.
            if reply.status < (500 if route.url == url else 400) and reply.status != 429:
                return reply
    return None


def _download_and_remember(session: Session, file: FileSpec, url: str) -> FileSpec:
    file, job = _download(session, file)
    if job and (copy := copy_from(job, url, file.name)):
        remembered.save_typed(session, copy)
    return file


def copy_from(job: Job, url: str, name: str) -> Copy | None:
    """What to remember of a download that had no pin. None if it is not to be remembered."""
    is_open = job.access == OPEN and not has_a_secret(url)
    if not (job.digest and job.url and is_open and may_keep(job.headers)):
        return None
    headers = as_decoded(job.headers, name)
    return remembered.fetched_copy(url, job.digest, source=job.url, reply=headers, request={})


def listed_at(
    session: Session, url: str, headers: Mapping[str, str] = {}, *, renewing: str = ""
) -> Match | None:
    """The file that a URL stands for, in a request with these `headers`.

    While the entry `renewing` is recorded, neither it nor the project's other recordings count.

    A bundle may be a stranger's. Its entries count only offline, for files that are cached, and
    never in place of the project's entry, or of another whose file is here and cannot move.
    """

    def is_renewed(match: Match) -> bool:
        is_recording = bool(match.file.headers) or loose(match.entry.name) == loose(renewing)
        return bool(renewing) and is_recording and match.provenance is Provenance.PROJECT

    found = session.pins.at_url(url, offline=session.settings.offline)
    fitting = (m for m in found if m.file.vary == varied_by(dict(m.file.vary), headers))
    matches = [match for match in fitting if not is_renewed(match)]
    if not matches or matches[0].provenance is Provenance.PROJECT:
        return next(iter(matches), None)
    bundled = [
        match
        for match in matches
        if match.provenance is Provenance.BUNDLE
        and not is_another_file(session, match.file, matches[0].file)
    ]
    usable = [*bundled, matches[0]] if may_have_moved(matches[0], url) else [matches[0], *bundled]
    return next((m for m in usable if any(session.blobs.candidates(m.file.pin))), matches[0])


def _by_its_entry(session: Session, file: FileSpec) -> FileSpec | None:
    from dsfetch.fetching.downloads import download, tiers_for

    match = next(filter(None, (listed_at(session, url) for url in file.urls)), None)
    if match is None:
        return None
    listed, entry = match.file, match.entry
    sizes, hashes = {file.size, listed.size} - {None}, listed.hashes
    if len(sizes) > 1 or (file.hashes and hashes.get("sha256", file.pin.hex) != file.pin.hex):
        return None
    if not (has_pin := trust.has_pin(listed)) and file.hashes:
        return None
    urls = tuple(dict.fromkeys((*file.urls, *listed.urls))) if has_pin else listed.urls
    listed = listed._replace(urls=urls, hashes={**hashes, **file.hashes}, contents=())
    if not session.blobs.find(listed.pin):
        if not tiers_for(session, entry, listed):
            return None
        try:
            download(session, entry.whole(), [listed])
        except DataError:
            if not has_pin:  # the start of its hash has shown damage
                raise
            progress.warn(f"No mirror has {listed.name} as {entry.full_name} pins it.")
            return None
    if (blob := session.blobs.find(listed.pin)) is None:
        return None
    source = session.registry.source(entry.full_name)
    whose = "" if match.provenance in (Provenance.MAIN, Provenance.WIDER) else f" in {source}"
    is_verified = has_pin and match.provenance is not Provenance.BUNDLE
    progress.note(
        f"This URL is {listed.name} of {entry.full_name}{whose}"
        + (", and has its pin." if is_verified else ". Its publisher's hash is not known here.")
    )
    name = name_from(file, dict(listed.headers))
    return file._replace(name=name, hashes={"sha256": blob.sha256}, size=blob.path.stat().st_size)


def file_at(urls: list[str], sha256: str | None, size: int | None = None) -> FileSpec:
    for url in urls or [""]:
        if not is_url(url):
            hint = "Start it with https://, http:// or file://."
            shown = without_secrets(url).url.partition("?")[0]
            raise UsageError(f"{shown!r} is not a URL.", hint=hint)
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
    return _download(session, file)[0]


def _download(session: Session, file: FileSpec) -> tuple[FileSpec, Job | None]:
    from dsfetch.fetching.downloads import download

    if not file.hashes:
        refuse_if_by_hand(file.urls[0])
    job = download(session, unregistered(file), [file]).get(file.name)
    if job is None or job.digest is None:  # another process has just stored it
        return file, None
    file = file._replace(hashes=job.digest.hashes, size=job.digest.size)
    if name := name_given_to(job):
        session.cache.folder(_NAMES)
        fs.write_atomically(_name_path(session, file), name.encode(), durable=False)
        file = file._replace(name=name)
    return file, job


def name_given_to(job: Job) -> str:
    """The name that a host gave to a download whose URL has none."""
    if not is_nameless(job.file.name):
        return ""
    is_shared = is_microsoft_file(job.file.urls[0]) and job.url
    return _safe(name_given(job.disposition)) or (name_in(job.url) if is_shared else "")


def name_in(url: str) -> str:
    return _safe(unquote(urlsplit(without_secrets(url).url).path)) or "download"


def name_from(file: FileSpec, headers: Mapping[str, str]) -> str:
    """The name that a reply gives, if the file's URL has none."""
    given = name_given(headers.get("content-disposition", "")) if is_nameless(file.name) else ""
    return _safe(given) or file.name


def is_nameless(name: str) -> bool:
    """As for /uc?id=1 or /download.php."""
    return not re.search(r"\.(?!(php|aspx?|cgi|jsp)$)[^.]*[A-Za-z][^.]*$", name.rpartition("/")[2])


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
