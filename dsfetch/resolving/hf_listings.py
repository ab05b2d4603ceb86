"""Asking the Hub about a repository in few requests. A commit is listed only once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dsfetch.catalog.settings import Options
from dsfetch.digest import is_hex
from dsfetch.errors import UnavailableError
from dsfetch.model import Entry, FileSpec
from dsfetch.resolving.addresses import (
    entries_at,
    is_growing,
    listed_elsewhere,
    remember,
    remembered,
    still_holds,
    without_branches,
)
from dsfetch.session import Session
from dsfetch.sources import huggingface
from dsfetch.sources.address import Address
from dsfetch.sources.listing import with_safe_names
from dsfetch.sources.services import checked, entry_of, reading_listing
from dsfetch.text import some


class Answer(NamedTuple):
    entry: Entry
    facts: Mapping[str, Any] | None  # the Hub's own description, if it was asked for all of it


def commit_of(entry: Entry) -> str:
    """Empty if the entry is not of a commit on the Hub."""
    address = huggingface.parse(entry.addresses[0])
    return address.revision if address and is_hex(address.revision, "sha1") else ""


def known(session: Session, address: Address) -> Entry | None:
    """What the Hub has listed before: all of the files or, failing that, some."""
    parts = (e for e in entries_at(session, address) if is_growing(e) and still_holds(session, e))
    return remembered(session, address) or next(parts, None)


def part_with(entries: Iterable[Entry], files: Iterable[FileSpec]) -> Entry:
    """The growing one of `entries`, with these files."""
    part = next(filter(is_growing, entries))
    files = with_safe_names(list(map(huggingface.as_listed, files)))
    return part._replace(files=tuple(sorted(files, key=lambda file: file.name)), splits=())


def ask(
    session: Session,
    address: Address,
    limits: Options | None = None,
    *,
    is_whole: bool,
    also_at: tuple[str, ...] = (),
) -> Answer:
    """Unless `is_whole`, a large repository that is new here gives a part with no files yet.

    `also_at` are other addresses that the Hub has said lead to the same commit.
    """
    try:
        with reading_listing(address):
            answer = _ask_the_hub(session, address, limits, is_whole)
    except UnavailableError as error:
        answer = Answer(listed_elsewhere(session, address, error), None)
    addresses = tuple(dict.fromkeys((*answer.entry.addresses, *also_at)))
    entry = _with_free_branches(session, answer.entry._replace(addresses=addresses))
    if entry.files and not _is_saved(session, entry):
        entry = remember(session, entry)
    return answer._replace(entry=entry)


def _ask_the_hub(
    session: Session, address: Address, limits: Options | None, is_whole: bool
) -> Answer:
    api, earlier = session.api_client(limits), known(session, address)
    # The full description names every file, so it can be megabytes long.
    was_large = earlier and (earlier.is_part or len(earlier.files) >= huggingface.PAGE_SIZE)
    is_brief = was_large and not is_whole
    listing = huggingface.describe(address, api, huggingface.ONLY_THE_COMMIT if is_brief else "")
    new = entry_of(address, listing, some(api.hosts))
    if (old := known(session, listing.address)) and not (old.is_part and is_whole):
        addresses = tuple(dict.fromkeys((old.addresses[0], *new.addresses)))
        entry = old._replace(addresses=addresses, manual=new.manual)
        return Answer(entry, None if is_brief else listing.facts)
    if is_brief or (not is_whole and _is_large(listing.facts)):
        # Its own version, so that it never takes the place of a whole listing or a bundle.
        part = new._replace(version=f"{new.version}-part", is_part=True)
        return Answer(part, None if is_brief else listing.facts)
    listing = checked(address, huggingface.with_files(listing, api))
    return Answer(entry_of(address, listing, some(api.hosts)), listing.facts)


def _is_large(facts: Mapping[str, Any]) -> bool:
    return len(facts.get("siblings") or ()) >= huggingface.PAGE_SIZE


def _with_free_branches(session: Session, entry: Entry) -> Entry:
    """What `get` means by a branch moves only for --update."""
    if session.settings.options.get("update"):
        return entry
    exact = without_branches(entry).addresses

    def is_free(text: str) -> bool:
        address = huggingface.parse(text)
        holder = remembered(session, address) if address else None
        return not holder or commit_of(holder) == commit_of(entry)

    return entry._replace(addresses=tuple(t for t in entry.addresses if t in exact or is_free(t)))


def _is_saved(session: Session, entry: Entry) -> bool:
    """As a commit that was known, and of which the Hub has said nothing new."""
    registry = session.registry
    old = registry.readable(entry.full_name, with_files=False) if entry.listed_by else None
    return bool(old and old.manual == entry.manual and set(entry.addresses) <= set(old.addresses))
