"""`du`: what each dataset takes on the disk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dsfetch.model import loose
from dsfetch.store import leftovers
from dsfetch.store.holds import UNRECORDED
from dsfetch.store.trees import RESCUED
from dsfetch.workspace.hub.choosing import cached_name
from dsfetch.workspace.keeping.inventory import known_names
from dsfetch.workspace.keeping.ledger import Ledger
from dsfetch.workspace.keeping.removal import Scale
from dsfetch.workspace.session import Session


def disk_use(session: Session, names: Sequence[str]) -> dict[str, Any]:
    """Of the writable cache. A file that several datasets share counts for each of them."""
    names = known_names(session, [cached_name(session, name) for name in names])
    cache, ledger = session.cache, Ledger(session)
    rows = [
        use_of(ledger, name) | {"rm_frees": _freed(ledger, name)}
        for name in names or _cached(ledger)
    ]
    return {
        "datasets": [row for row in rows if row["total"] or names],
        "leftovers": sum(Scale().size(path) for path, _ in leftovers.find(cache)),
        "rescued": Scale().size(cache.home / RESCUED),
        "total": Scale().size(cache.home) if cache.exists else 0,
    }


def use_of(ledger: Ledger, name: str) -> dict[str, Any]:
    found, scale = ledger.of([name]), Scale()
    sizes = {"downloads": sum(map(scale.size, found.blobs))}
    for key, kind in (("unpacked", "datasets"), ("arrays", "arrays")):
        sizes[key] = sum(scale.size(tree) for tree in found.trees if tree.name.startswith(kind))
    return {"name": name, **sizes, "total": sum(sizes.values())}


def _freed(ledger: Ledger, name: str) -> int:
    doomed, kept = ledger.judge_names([name], force=False)
    scale = Scale()
    scale.kept(kept)
    return sum(removal.size for removal in scale.removals(doomed))


def _cached(ledger: Ledger) -> list[str]:
    names = [*(hold.holder.dataset for hold in ledger.holds), *(t.dataset for t in ledger.trees)]
    return sorted({loose(name): name for name in names if name != UNRECORDED}.values())
