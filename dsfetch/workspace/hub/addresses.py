"""From an address to a dataset. The first answer is kept in the cache, as an ordinary entry."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from dsfetch import fs, progress
from dsfetch.catalog.registry import HUBS_FOLDER, Provenance
from dsfetch.catalog.settings import Options
from dsfetch.digest import key_of
from dsfetch.errors import DsfetchError, UnavailableError, UsageError
from dsfetch.hubs.address import Address, HubRefusalError
from dsfetch.hubs.services import entry_of, list_files, name_for, parse_address
from dsfetch.model import Dataset, FileSpec, Route
from dsfetch.store.locks import locked
from dsfetch.text import nearest, plural, some, total_size
from dsfetch.workspace.session import Session

if TYPE_CHECKING:
    from dsfetch.hubs.asking import WebAsker


def dataset_at(session: Session, address: Address) -> Dataset:
    entry = _entry_at(session, address)
    warn_of_part(address, [entry], len(entry.files))
    dataset = entry._replace(asked=str(address), within=address.path)
    if address.path and not dataset.select():
        names = [file.name for file in entry.files]
        tops = list(dict.fromkeys("/".join(name.split("/")[:2]) for name in names))
        hint = f"{nearest(address.path, names[:2000])}It has: {some(tops, 12)}."
        raise UsageError(f"{address} has no file or folder {address.path!r}.", hint=hint)
    return dataset


def entries_at(session: Session, address: Address) -> list[tuple[Provenance, Dataset]]:
    """The registered entries that say they are this address. The most trusted come first."""
    registry, text = session.registry, str(address)
    entries = registry.entries(registry.own_names(), with_files=False)
    found = [(registry.provenance(e.full_name), e) for e in entries if text in e.addresses]
    return sorted(found, key=lambda pair: (pair[0], -_saved_at(session, pair)))


def remembered(session: Session, address: Address) -> Dataset | None:
    found = entries_at(session, address)
    return next(
        (e for provenance, e in found if provenance is Provenance.HUB and not e.is_part), None
    )


def ask_and_remember(
    session: Session,
    address: Address,
    *,
    moves_branch: bool = True,
    patience: Options | None = None,
) -> tuple[Dataset, Mapping[str, Any]]:
    """The entry, and the service's own description of it."""
    try:
        with asking(session, patience) as asker:
            listing = list_files(address, asker)
        entry, facts = entry_of(address, listing, some(asker.hosts)), listing.facts
    except UnavailableError as error:
        if isinstance(error, HubRefusalError) or not (shared := _from_a_mirror(session, address)):
            raise
        entry, facts = shared, {}
    if not moves_branch and remembered(session, address):
        entry = entry._replace(addresses=entry.addresses[:1])
    with suppress(OSError):  # a cache that we can only read
        entry = _remember(session, entry)
    return entry, facts


def warn_of_part(address: Address, entries: Sequence[Dataset], count: int) -> None:
    if all(entry.is_part for entry in entries):
        progress.warn(
            f"Only {plural(count, 'file')} of {address} can be listed here, from "
            f"{entries[0].full_name}. Any others will seem not to exist."
        )


@contextmanager
def asking(session: Session, patience: Options | None = None) -> Iterator[WebAsker]:
    from dsfetch.hubs.asking import WebAsker
    from dsfetch.transfer.protocols.web import Web
    from dsfetch.workspace.transfers import tuning_in

    options, mirrors = session.settings.options, session.mirrors
    tuning = tuning_in(options | (patience or {}))

    def routes_for(url: str) -> list[Route]:
        tiers = mirrors.tiers("", FileSpec("", {}, urls=(url,)), fallback=mirrors.fallback)
        return [] if session.settings.offline else [route for tier in tiers for route in tier]

    with closing(Web(tuning, options.get("client"), options.get("http2", False), 1 << 16)) as web:
        yield WebAsker(web, tuning, routes_for)


def _entry_at(session: Session, address: Address) -> Dataset:
    offline, wants_news = session.settings.offline, session.settings.options.get("update")
    others = entries_at(session, address)
    if (offline or not wants_news) and (known := remembered(session, address)):
        bundled = (entry for provenance, entry in others if provenance is Provenance.BUNDLE)
        if rivals := [e.full_name for e in bundled if e.addresses[0] != known.addresses[0]]:
            progress.note(f"{address} means {known.addresses[0]}. Also here: {some(rivals)}.")
        return known
    if offline and others:  # a project or a bundle may be a stranger's, so it does not speak online
        progress.note(f"{address} is taken from {session.registry.source(others[0][1].full_name)}.")
        return others[0][1]
    try:
        entry, _ = ask_and_remember(session, address)
    except UnavailableError as error:
        if offline:
            hint = "Run the command once with a network, or import a bundle of it."
            message = f"{address} is not known here, and you are offline."
            raise UnavailableError(message, hint=hint) from None
        if others:
            error.hint += f"\nTo use {others[0][1].full_name}, which is here, add --offline."
        raise
    size = total_size(file.size for file in entry.files)
    progress.note(
        f"{entry.addresses[0]} has {plural(len(entry.files), 'file')}, {size}. {entry.notes}"
    )
    return entry


def _from_a_mirror(session: Session, address: Address) -> Dataset | None:
    """Where the hub cannot be reached, a dsfetch mirror that the user has named may know it."""
    from dsfetch.catalog.index import INDEX_FILE, parse_index
    from dsfetch.workspace.detours import read_url

    for mirror in (one for one in session.mirrors.named if one.url):
        with suppress(DsfetchError):
            index = parse_index(read_url(session, mirror.url + INDEX_FILE), mirror.id)
            found: list[Dataset] = [e for e in index.entries if str(address) in e.addresses]
            if found and (pinned := parse_address(found[-1].addresses[0])):
                entry: Dataset = max(reversed(found), key=lambda one: not one.is_part)
                return entry._replace(
                    name=name_for(pinned),
                    version=entry.version or key_of([file.pin for file in entry.files])[:12],
                    notes=f"Its pins are from the index of {mirror.id}.",
                )
    return None


def _remember(session: Session, entry: Dataset) -> Dataset:
    """An address that has moved on leaves its old entry, which keeps its files and its commit."""
    from dsfetch.catalog.editing import save_entry

    folder, registry = session.cache.folder(HUBS_FOLDER), session.registry
    with locked(session.cache, f"listing {entry.name}", f"saving the list of {entry.name}"):
        registry.reload()
        names = [path.stem for path in fs.children(folder) if path.suffix == ".toml"]
        known = filter(None, (registry.readable(name, with_files=False) for name in names))
        for old in (old for old in known if set(old.addresses) & set(entry.addresses)):
            kept = tuple(text for text in old.addresses if text not in entry.addresses)
            if old.full_name == entry.full_name:
                entry = entry._replace(addresses=entry.addresses + kept)
            else:
                save_entry(folder / f"{old.full_name}.toml", old._replace(addresses=kept))
        save_entry(folder / f"{entry.full_name}.toml", entry)
        registry.reload()
    is_ours = registry.provenance(entry.full_name) is Provenance.HUB
    return registry.entry(entry.full_name) if is_ours else entry


def _saved_at(session: Session, pair: tuple[Provenance, Dataset]) -> float:
    return os.path.getmtime(session.registry.source(pair[1].full_name))
