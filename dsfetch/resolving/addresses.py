"""From an address to a dataset. The first answer is kept in the cache, as an ordinary entry."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from urllib.parse import urlsplit

from dsfetch import progress
from dsfetch.catalog import trust
from dsfetch.catalog.entry import rest_of
from dsfetch.catalog.registry import HUBS_FOLDER
from dsfetch.catalog.settings import Options
from dsfetch.digest import key_of
from dsfetch.errors import DsfetchError, UnavailableError, UsageError
from dsfetch.model import Dataset, Entry, FileSpec, Provenance
from dsfetch.resolving.folder_entries import folder_entry, is_a_folder
from dsfetch.session import Session
from dsfetch.sources import dataverse, huggingface
from dsfetch.sources.address import Address, HubRefusalError
from dsfetch.sources.listing import path_among
from dsfetch.sources.services import entry_of, list_files, name_for, parse_address
from dsfetch.store.locks import locked
from dsfetch.text import nearest, plural, some, total_size, without_login

BRIEFLY: Options = {"retries": 0, "timeout": 5}  # for a question that needs no answer
_ORIGIN = "origin"
_PUBLIC_LISTERS = ("huggingface.co", "hf.co", "hf-mirror.com", "doi.org", "figshare.com")


def dataset_at(session: Session, address: Address) -> Dataset:
    entry = _entry_at(session, address)
    path = path_among(entry.files, address.path)
    if entry.is_part and not any(file.name == path for file in entry.files):
        raise UnavailableError(
            only_a_part(address, entry),
            hint=f"Run the command with a network. For just those files, use {entry.full_name} in "
            "place of the address.",
        )
    dataset = entry.whole()._replace(asked=str(address), within=path)
    if address.path and not dataset.select():
        names = [file.name for file in entry.files]
        tops = list(dict.fromkeys("/".join(name.split("/")[:2]) for name in names))
        hint = f"{nearest(address.path, names[:2000])}It has: {some(tops, 12)}."
        raise UsageError(f"{address} has no file or folder {address.path!r}.", hint=hint)
    return dataset


def entries_at(session: Session, address: Address) -> list[Entry]:
    """The registered entries that say they are this address. The best come first."""
    registry = session.registry

    def rank(entry: Entry) -> tuple[bool, int, float]:
        saved_at = os.path.getmtime(registry.source(entry.full_name))
        return is_growing(entry), entry.provenance, -saved_at

    return sorted(registry.entries_at(str(address)), key=rank)


def is_growing(entry: Entry) -> bool:
    """It has only those files of a large repository that programs have asked for so far."""
    return entry.is_part and entry.provenance is Provenance.HUB


def with_its_rest(entry: Entry) -> Entry:
    """An entry that pins a part of a repository, as the whole, if it lists the other files."""
    if not (entry.is_part and (rest := rest_of(entry))):
        return entry
    files = tuple(sorted((*entry.files, *rest), key=lambda file: file.name))
    return entry._replace(files=files, is_part=False, rest=())


def only_a_part(address: Address, entry: Entry) -> str:
    return (
        f"Only a part of {address} is known here: the {plural(len(entry.files), 'file')} of "
        f"{entry.full_name}. The hub cannot be asked for the others."
    )


def remembered(session: Session, address: Address) -> Entry | None:
    """The whole listing that the cache has, unless the hub can now give a better one."""
    return _listing_among(session, entries_at(session, address))


def still_holds(session: Session, entry: Entry) -> bool:
    """Not if it is from another hub, or if it was denied hashes that a login now gives."""
    if session.settings.offline or entry.provenance is not Provenance.HUB:
        return True
    if _lister_of(entry) != _lister_now(session, entry):
        return False
    unpinned = (file for file in entry.files if not trust.has_pin(file)) if entry.manual else ()
    if masked := next((file for file in unpinned if not session.blobs.find(file.pin)), None):
        return not any(
            map(session.credentials.can_log_in, session.mirrors.with_no_pin(masked.urls[0]))
        )
    return True


def without_branches(entry: Entry) -> Entry:
    """With only the addresses that name its exact revision, under any of its names."""
    first, others = entry.addresses[:1], entry.addresses[1:]
    revision = first[0].partition("@")[2] if first else ""
    exact = (text for text in others if revision and text.endswith(f"@{revision}"))
    return entry._replace(addresses=(*first, *exact))


def remember(session: Session, entry: Entry) -> Entry:
    """Keep what a hub has listed. Returns the entry as the registry now has it."""
    entry = entry._replace(listed_by=_lister_now(session, entry))
    with suppress(OSError):  # a cache that we can only read
        return _save(session, entry)
    return entry


def without_false_hashes(session: Session, entry: Entry) -> Entry:
    """A table whose stated hash has proved false keeps the pin of its first download."""

    def mended(file: FileSpec) -> FileSpec:
        unpinned = dataverse.if_hash_is_false(file)
        is_false = (
            unpinned and session.blobs.find(unpinned.pin) and not session.blobs.find(file.pin)
        )
        return unpinned if unpinned and is_false else file

    return entry._replace(files=tuple(map(mended, entry.files)))


def listed_elsewhere(session: Session, address: Address, error: UnavailableError) -> Entry:
    """In place of a hub that has failed with `error`, which is raised if nothing else knows."""
    if isinstance(error, HubRefusalError) or not (entry := from_a_mirror(session, address)):
        raise error
    return entry


def _ask(session: Session, address: Address) -> Entry:
    try:
        if is_a_folder(address):
            return folder_entry(session, address)
        listing = list_files(address, api := session.api_client())
    except UnavailableError as error:
        return listed_elsewhere(session, address, error)
    if listing.address.service is huggingface.SERVICE:
        with suppress(UnavailableError):
            listing = huggingface.with_short_name(listing, session.api_client(BRIEFLY).public_json)
    return without_false_hashes(session, entry_of(address, listing, some(api.hosts)))


def _entry_at(session: Session, address: Address) -> Entry:
    offline, wants_news = session.settings.offline, session.settings.options.get("update")
    others = entries_at(session, address)
    if (offline or not wants_news) and (known := _best_of(session, others)):
        bundled = (entry for entry in others if entry.provenance is Provenance.BUNDLE)
        if known.provenance is not Provenance.HUB:
            progress.note(f"{address} is taken from {session.registry.source(known.full_name)}.")
        elif rivals := [e.full_name for e in bundled if e.addresses[0] != known.addresses[0]]:
            progress.note(f"{address} means {known.addresses[0]}. Also here: {some(rivals)}.")
        return known
    try:
        entry = remember(session, _ask(session, address))
    except UnavailableError as error:
        if offline:
            hint = "Run the command once with a network, or import a bundle of it."
            message = f"{address} is not known here, and you are offline."
            raise UnavailableError(message, hint=hint) from None
        if others and not is_growing(others[0]):
            error.hint += f"\nTo use {others[0].full_name}, which is here, add --offline."
        raise
    size = total_size(file.size for file in entry.files)
    progress.note(
        f"{entry.addresses[0]} has {plural(len(entry.files), 'file')}, {size}. {entry.notes}"
    )
    return entry


def _best_of(session: Session, entries: list[Entry]) -> Entry | None:
    """The hub's own listing. Failing that, the fullest entry of the most trusted one's revision."""
    offline = session.settings.offline
    speaking = [e for e in entries if trust.speaks_for_address(e.provenance, offline=offline)]
    if (listing := _listing_among(session, speaking)) or not (offline and speaking):
        return listing
    same = [entry for entry in speaking if entry.addresses[0] == speaking[0].addresses[0]]
    if exact := parse_address(speaking[0].addresses[0]):  # the rest may have come by its commit
        same += entries_at(session, exact)
    return min(map(with_its_rest, same), key=lambda entry: entry.is_part)


def _listing_among(session: Session, entries: list[Entry]) -> Entry | None:
    listed = (entry for entry in entries if entry.provenance is Provenance.HUB)
    return next((e for e in listed if not e.is_part and still_holds(session, e)), None)


def from_a_mirror(session: Session, address: Address) -> Entry | None:
    """Where the hub cannot be reached, a dsfetch mirror that the user has named may know it."""
    from dsfetch.catalog.index import INDEX_FILE, parse_index
    from dsfetch.fetching.pack_download import read_url

    for mirror in session.mirrors.for_listings:
        with suppress(DsfetchError):
            index = parse_index(read_url(session, mirror.url + INDEX_FILE), mirror.id)
            found = [with_its_rest(e) for e in index.entries if str(address) in e.addresses]
            if found and (pinned := parse_address(found[-1].addresses[0])):
                entry: Entry = max(reversed(found), key=lambda one: not one.is_part)
                return entry._replace(
                    name=name_for(pinned),
                    version=entry.version or key_of([file.pin for file in entry.files])[:12],
                    notes=f"Its pins are from the index of {mirror.id}.",
                    provenance=Provenance.HUB,
                )
    return None


def _save(session: Session, entry: Entry) -> Entry:
    """An address that has moved on leaves its old entry, which keeps its files and its commit."""
    from dsfetch.catalog.editing import save_entry

    folder, registry = session.cache.folder(HUBS_FOLDER), session.registry
    with locked(session.cache, f"listing {entry.name}", f"saving the list of {entry.name}"):
        registry.reload()
        known = registry.entries_at(*entry.addresses)
        for old in (old for old in known if old.provenance is Provenance.HUB):
            kept = tuple(text for text in old.addresses if text not in entry.addresses)
            if old.full_name == entry.full_name:
                entry = _joined(old, entry._replace(addresses=entry.addresses + kept))
                continue
            if (old.name, old.is_part) != (entry.name, entry.is_part):  # no later state of it
                kept = tuple(dict.fromkeys((old.addresses[0], *kept)))
            if kept != old.addresses:
                save_entry(folder / f"{old.full_name}.toml", old._replace(addresses=kept))
        save_entry(folder / f"{entry.full_name}.toml", entry)
        registry.reload()
    is_ours = registry.provenance(entry.full_name) is Provenance.HUB
    return registry.entry(entry.full_name) if is_ours else entry


def _joined(old: Entry, new: Entry) -> Entry:
    """Another process may have added other files to the same part."""
    if not (old.is_part and new.is_part and old.listed_by == new.listed_by):
        return new
    files = {file.name: file for file in (*old.files, *new.files)}
    return new._replace(files=tuple(files[name] for name in sorted(files)))


def _lister_now(session: Session, entry: Entry) -> str:
    """The origin, or a mirror of it that the user names; or else her endpoint, by its host."""
    host = urlsplit(without_login(session.mirrors.endpoint_for(entry.homepage))).netloc
    return _ORIGIN if not host or host in _PUBLIC_LISTERS else host


def _lister_of(entry: Entry) -> str:
    """A cache of format 1 names the hosts only in the notes, and a project could choose them."""
    if entry.listed_by:
        return entry.listed_by
    found = re.match(r"Its pins are from the \w+ \w+ (.+?)\.( |$)", entry.notes)
    own = (*_PUBLIC_LISTERS, urlsplit(entry.homepage).netloc)
    hosts = found[1].split(", ") if found else ()
    return next((h for h in hosts if not any(f".{h}".endswith(f".{o}") for o in own)), _ORIGIN)
