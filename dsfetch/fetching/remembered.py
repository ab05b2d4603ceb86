"""Remembered URLs: the last copy of a file that has no pin, and how to ask whether it has changed.

`urls/KEY` holds a `Copy` as JSON. Its blob is held under the name `url@KEY`.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from dsfetch import fs
from dsfetch.catalog.lookup.url_normalisation import request_key, site_in, url_key
from dsfetch.digest import Digest, Pin, is_hex, key_of
from dsfetch.fetching import http_caching
from dsfetch.fetching.http_caching import HeaderPairs, Headers
from dsfetch.model import UNREGISTERED, Route
from dsfetch.redaction import is_redacted, only_harmless, without_secrets
from dsfetch.retention import holds, receipts
from dsfetch.retention.leases import mark_used
from dsfetch.retention.own_names import own_files
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.text import human_duration
from dsfetch.transfer.protocols.body import codings_in

FOLDER = "urls"
SITES_FOLDER = "url-sites"  # of the URLs that the user has typed. `run` reads their https too
IMPORTED = "import --url"  # the `place` of such a hold. Its file is an only copy
_ONE_FILE_A_KEY = "raw.githubusercontent.com/"  # whichever of GitHub's spellings led there


class Copy(NamedTuple):
    url: str  # with no secret
    sha256: str
    size: int
    headers: dict[str, str]
    vary: HeaderPairs = ()
    spelling: str = ""  # a hash of the exact URL
    place: str = ""  # a hash of where it came from, after any mirror and redirects
    checked_at: float = 0  # when its host last vouched for it
    is_imported: bool = False  # the user said that it is this URL, so no host is asked
    is_recorded: bool = False  # its recording holds it, and it goes when that does

    @property
    def key(self) -> str:
        return key_for(self.url)

    @property
    def age(self) -> str:
        seconds = max(0, time.time() - self.checked_at)
        return f"{seconds / 86400:.0f} days" if seconds > 2 * 86400 else human_duration(seconds)

    def conditions_at(self, url: str) -> dict[str, str]:
        """An ETag or a date means nothing at another place."""
        return http_caching.conditions_for(self.headers) if self.place == _place(url) else {}

    def is_confirmed_by(self, url: str, status: int, headers: Headers) -> bool:
        is_its_place = self.place == _place(url)
        return is_its_place and http_caching.is_unchanged(self.headers, self.size, status, headers)


def key_for(url: str) -> str:
    return key_of(url_key(url))


def fetched_copy(
    url: str, digest: Digest, *, source: str, reply: Headers, request: Headers
) -> Copy:
    """`source` is the URL that gave the `reply`."""
    headers, vary = http_caching.worth_keeping(reply), http_caching.vary_of(reply, request)
    shown, sha256, size = only_harmless(url).url, digest.sha256, digest.size
    return Copy(shown, sha256, size, headers, vary, _spelling(url), _place(source), time.time())


def imported_copy(url: str, sha256: str, size: int) -> Copy:
    return Copy(only_harmless(url).url, sha256, size, {}, checked_at=time.time(), is_imported=True)


def find(session: Session, url: str, headers: Mapping[str, str] = {}) -> tuple[Copy, Blob] | None:
    """The copy that fits a request with these `headers`."""
    name = key_for(url)
    for root in reversed(session.cache.roots):
        copy = _read(path := root / FOLDER / name)
        if copy is None or not _fits(copy, url, headers):
            continue
        # In a shared cache, another user's word is good only where no host can be asked.
        if copy.is_imported and not (session.settings.offline or _is_this_users(path)):
            continue
        session.lease.add([copy.sha256])
        if blob := session.blobs.find(Pin("sha256", copy.sha256)):
            mark_used(session.cache, blob.sha256)
            return copy, blob
    return None


def save(session: Session, copies: Sequence[Copy]) -> None:
    """Their blobs must be held. A power cut may lose a record, which costs only a download."""
    folder = session.cache.folder(FOLDER)
    for copy in copies:
        path, text = folder / copy.key, json.dumps(copy._asdict())
        if not copy.is_imported and not ((old := _read(path)) and old.sha256 == copy.sha256):
            receipts.note(session.cache, [(copy.sha256, Route(copy.url), "")])
        fs.write_atomically(path, text.encode(), durable=copy.is_imported)


def is_imported(session: Session, url: str) -> bool:
    copy = _read(session.cache.home / FOLDER / key_for(url))
    return bool(copy and copy.is_imported)


def save_typed(session: Session, copy: Copy) -> None:
    save(session, [copy])
    (session.cache.folder(SITES_FOLDER) / site_in(copy.url).encode().hex()).touch()


def confirmed(copy: Copy) -> Copy:
    return copy._replace(checked_at=time.time())


def typed_sites(session: Session) -> set[str]:
    paths = (path for root in session.cache.roots for path in own_files(root, SITES_FOLDER))
    return {bytes.fromhex(path.name).decode(errors="replace") for path in paths}


def everything(root: Path) -> Iterator[Copy]:
    return filter(None, map(_read, own_files(root, FOLDER)))


def needless_records(session: Session) -> list[Path]:
    """Those of URLs that have been removed. A dataset may still have the same bytes."""
    home, sites, found = session.cache.home, set(), []
    held = {h.holder.version for h in holds.everything(home) if h.holder.dataset == UNREGISTERED}
    for path in own_files(home, FOLDER):
        copy = _read(path)
        is_recorded = copy and copy.is_recorded and Blob(home, copy.sha256).path.exists()
        if copy and (path.name in held or is_recorded):
            sites.add(site_in(copy.url).encode().hex())
        elif fs.may(path, os.R_OK):
            found.append(path)
    return found + [path for path in own_files(home, SITES_FOLDER) if path.name not in sites]


def _read(path: Path) -> Copy | None:
    with suppress(OSError, ValueError, TypeError):
        fields = json.loads(path.read_bytes())
        copy = Copy(**{name: fields[name] for name in Copy._fields if name in fields})
        if is_hex(copy.sha256, "sha256"):
            return copy._replace(vary=tuple((name, value) for name, value in copy.vary))
    return None


def _fits(copy: Copy, url: str, headers: Headers) -> bool:
    if copy.is_imported:
        return True
    if http_caching.is_compressed_on_the_way(copy.headers, urlsplit(url).path):
        accepted = headers.get("accept-encoding", "").lower()
        if "range" in headers or not all(coding in accepted for coding in codings_in(copy.headers)):
            return False
    is_its_form = copy.vary == http_caching.varied_by(dict(copy.vary), headers)
    return is_its_form and copy.spelling == _spelling(url)


def _spelling(url: str) -> str:
    """With no pin, nothing says that http and https, or a mirror, give the same bytes."""
    parts, key = urlsplit(url), url_key(url)
    if key.startswith(_ONE_FILE_A_KEY):
        return key_of(parts.scheme, key)
    return key_of(parts.scheme, parts.hostname, request_key(url))


def _place(url: str) -> str:
    """With no signature or ticket, of which a redirect gives a new one each time."""
    address, _, query = without_secrets(url).url.partition("?")
    fields = [field for field in query.split("&") if not is_redacted(f"?{field}")]
    return key_of(request_key(address), fields)


def _is_this_users(path: Path) -> bool:
    return not hasattr(os, "geteuid") or path.stat().st_uid == os.geteuid()
