"""The entry of a folder on a web server or in a bucket. Its files may change at their URLs."""

from __future__ import annotations

import secrets

from dsfetch.catalog import trust
from dsfetch.catalog.settings import Options
from dsfetch.concurrently import all_answers
from dsfetch.errors import UnavailableError
from dsfetch.model import Entry, FileSpec, first_download_pin
from dsfetch.session import Session
from dsfetch.sources import index_pages, s3
from dsfetch.sources.address import Address, ApiClient
from dsfetch.sources.services import entry_of, list_files
from dsfetch.store.blobs import read_alias
from dsfetch.text import some
from dsfetch.transfer.protocols.body import length_in
from dsfetch.transfer.version_stamps import stamp_in

_RETRIES = 4  # or else one broken page would hold up the command for all of --wait


def is_a_folder(address: Address) -> bool:
    return address.service in (index_pages.SERVICE, s3.SERVICE)


def folder_entry(session: Session, address: Address) -> Entry:
    if session.settings.offline:
        raise UnavailableError(f"{address} cannot be listed offline.", hint="Leave out --offline.")
    has_own_limit = any(session.settings.options.get(k) is not None for k in ("retries", "wait"))
    limits: Options = {} if has_own_limit else {"retries": _RETRIES}
    listing = list_files(address, api := session.api_client(limits))
    files = listing.files
    if address.service is index_pages.SERVICE:
        seen = [at for at, file in enumerate(files) if _was_downloaded(session, file)]
        renewed = all_answers(lambda at: _as_it_is_now(session, api, files[at]), seen)
        for at, file in zip(seen, renewed, strict=True):
            files[at] = file
    entry = entry_of(address, listing, some(api.hosts) or "its bucket")
    notes = f"{entry.notes} {listing.facts['notes']}".strip()
    return entry._replace(notes=notes, manual="", gated=listing.needs_login)


def _was_downloaded(session: Session, file: FileSpec) -> bool:
    return not trust.has_pin(file) and bool(_bytes_of(session, file))


def _as_it_is_now(session: Session, api: ApiClient, file: FileSpec) -> FileSpec:
    """With a new pin, unless its host shows that it is what its first download gave."""
    response = api.head(url := file.urls[0], follow=True)
    stamp = stamp_in(response.headers, length_in(response.headers)) * (response.status == 200)
    stamp = stamp or secrets.token_hex(8)
    now = file._replace(hashes=first_download_pin(url, file.size, stamp=stamp), stamp=stamp)
    return file if _bytes_of(session, now) == _bytes_of(session, file) else now


def _bytes_of(session: Session, file: FileSpec) -> str:
    """The sha256 that its pin stands for."""
    return next(filter(None, (read_alias(root, file.pin.key) for root in session.cache.roots)), "")
