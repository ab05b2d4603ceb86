"""`list`: a row for each dataset. Nothing here hashes, writes or connects."""

from __future__ import annotations

from typing import Any

from dsfetch.errors import local_errors
from dsfetch.fs import StrPath
from dsfetch.model import Dataset, LongList, loose
from dsfetch.store import holds, trees
from dsfetch.workspace.cache_keys import variants_of
from dsfetch.workspace.keeping.holding import hold_path
from dsfetch.workspace.presence import presence, state_of
from dsfetch.workspace.session import Session

_STATES = ("complete", "partial", "absent")


@local_errors()
def datasets(
    word: str = "", *, cached: bool = False, cache: StrPath | None = None
) -> list[dict[str, Any]]:
    """What `dsfetch list --json` prints: the datasets whose name or description holds `word`."""
    session = Session({"cache": cache})
    entries = (
        session.registry.readable(name, with_files=False) for name in session.registry.names()
    )
    rows = [
        summary(session, entry)
        for entry in entries
        if entry and loose(word) in loose(f"{entry.name}\n{entry.description}")
    ]
    if not cached:
        return rows
    from dsfetch.operations.du import use_of
    from dsfetch.workspace.keeping.ledger import Ledger

    ledger = Ledger(session)
    here = (row for row in rows if row["state"] != "absent" or row["cached_versions"])
    return [row | {"disk": use_of(ledger, row["name"])["total"]} for row in here]


def summary(session: Session, entry: Dataset) -> dict[str, Any]:
    """A dataset's row. Its size is that of a plain `get`."""
    state = _state(session, entry)
    if isinstance(files := entry.choose().select(), LongList):
        size, is_exact = files.size or 0, files.size is not None
    else:
        size, is_exact = sum(f.size or 0 for f in files), all(f.size is not None for f in files)
    return {
        "name": entry.name,
        "description": entry.description,
        "licence": entry.licence,
        "size": size,
        "size_is_exact": is_exact,
        "variants": list(entry.variants),
        "gated": bool(entry.manual),
        "cached": state == "complete",
        "state": state,
        **versions_of(session, entry),
    }


def versions_of(session: Session, entry: Dataset) -> dict[str, Any]:
    registry = session.registry
    versions = registry.versions(entry.name)
    entries = (registry.readable(f"{entry.name}@{v}", with_files=False) for v in versions)
    cached = [one.version for one in entries if one and _state(session, one) == "complete"]
    return {"version": entry.version or None, "versions": versions, "cached_versions": cached}


def _state(session: Session, entry: Dataset) -> str:
    if isinstance(entry.files, LongList):  # where it can, this leaves the list unread
        if (
            not (names := holds.trees_of(hold_path(session, entry)))
            and len(session.cache.roots) == 1
        ):
            return "absent"
        tree = trees.Tree(session.cache, session.cache.home, "".join(names[:1]))
        if names and len(tree.listed(())) == len(entry.files):
            return "complete"
        if not session.registry.readable(entry.full_name):
            return "absent"
    states = (state_of(dataset, presence(session, dataset)) for dataset in variants_of(entry))
    return min(states, key=_STATES.index)
