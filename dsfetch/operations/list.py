"""`list`: a row for each dataset. Nothing here hashes, and only a lab is asked for news."""

from __future__ import annotations

from typing import Any

from dsfetch.catalog.cache_keys import variants_of
from dsfetch.catalog.lookup.prebuilt import row_of, shipped_index
from dsfetch.errors import local_errors
from dsfetch.fetching.cache_status import state_of
from dsfetch.fetching.holding import hold_path
from dsfetch.folders.in_place import status_to_show
from dsfetch.folders.inventory import names_in_use
from dsfetch.fs import StrPath
from dsfetch.model import Entry, LongList, Provenance, loose
from dsfetch.resolving.lab_datasets import tell_of_hidden_names
from dsfetch.retention import holds
from dsfetch.session import Session
from dsfetch.store import trees

_STATES = ("complete", "partial", "absent")


@local_errors()
def datasets(
    word: str = "", *, cached: bool = False, cache: StrPath | None = None
) -> list[dict[str, Any]]:
    """What `dsfetch list --json` prints: those with `word` in a name, kind or description."""
    session = Session({"cache": cache})
    if not cached and session.registry.labs:
        with session:
            session.labs.look()
        tell_of_hidden_names(session, word)
    in_use = names_in_use(session)
    entries = (session.registry.readable(name, with_files=False) for name in in_use)
    rows = [summary(session, entry) for entry in entries if entry and _has(row_of(entry), word)]
    if not cached:
        prebuilt = shipped_index().rows
        others = (prebuilt[name] for name in set(session.registry.wider_names()) - set(in_use))
        rows += (row | _never_used() for row in others if _has(row, word))
        return sorted(_with_the_labs(session, rows, word), key=lambda row: row["name"])
    from dsfetch.operations.du import use_of
    from dsfetch.retention.deletable import Holdings

    holdings = Holdings(session.cache)
    here = (row for row in rows if row["state"] != "absent" or row["cached_versions"])
    return [row | {"disk": use_of(session, holdings, row["name"])["total"]} for row in here]


def summary(session: Session, entry: Entry) -> dict[str, Any]:
    state = _state(session, entry)
    return row_of(entry) | {
        "wider": entry.full_name not in session.registry,
        "cached": state == "complete",
        "state": state,
        **versions_of(session, entry),
    }


def _with_the_labs(session: Session, rows: list[dict[str, Any]], word: str) -> list[dict[str, Any]]:
    """With the names that are not yet in use here. Without those withdrawn, unless cached."""
    registry = session.registry
    for lab, listing in registry.on_labs():
        if listing.name not in registry and _has(listing.row, word):
            newest = listing.editions[0].version or None
            own = {"wider": False, "version": newest, "versions": listing.versions}
            rows.append(listing.row | _never_used() | own | {"lab": lab.title, "newest": newest})
    return [
        row
        for row in rows
        if not row["lab"]
        or row["state"] != "absent"
        or row["cached_versions"]
        or registry.on_a_lab(row["name"])
    ]


def _never_used() -> dict[str, Any]:
    absent = {"wider": True, "cached": False, "state": "absent", "lab": None, "newest": None}
    return absent | {"version": None, "versions": [], "cached_versions": []}


def _has(row: dict[str, Any], word: str) -> bool:
    texts = (row["name"], row["description"], row["kind"], *row["variants"])
    return loose(word) in loose("\n".join(texts))


def versions_of(session: Session, entry: Entry) -> dict[str, Any]:
    registry = session.registry
    versions = registry.versions(entry.name)
    entries = (registry.readable(f"{entry.name}@{v}", with_files=False) for v in versions)
    cached = [one.version for one in entries if one and _state(session, one) == "complete"]
    lab, _ = (entry.provenance is Provenance.LAB and registry.taken(entry.name)) or (None, None)
    listing = lab.listing(entry.name) if lab else None
    return {
        "version": entry.version or None,
        "versions": list(dict.fromkeys([*(listing.versions if listing else ()), *versions])),
        "cached_versions": cached,
        "lab": lab.title if lab else None,
        "newest": (listing.editions[0].version or None) if listing else None,
    }


def _state(session: Session, entry: Entry) -> str:
    if isinstance(entry.files, LongList):  # where it can, this leaves the list unread
        if (
            not (names := holds.trees_of(hold_path(session, entry.whole())))
            and len(session.cache.roots) == 1
        ):
            return "absent"
        tree = trees.Tree(session.cache, session.cache.home, "".join(names[:1]))
        if names and len(tree.listed(())) == len(entry.files):
            return "complete"
        if not session.registry.readable(entry.full_name):
            return "absent"
    states = (state_of(dataset, status_to_show(session, dataset)) for dataset in variants_of(entry))
    return min(states, key=_STATES.index)
