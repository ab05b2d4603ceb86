"""`du`: what each dataset takes on the disk."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dsfetch.fetching import remembered
from dsfetch.folders.inventory import known_names, named
from dsfetch.folders.removal import candidates_for
from dsfetch.model import UNREGISTERED, loose
from dsfetch.resolving.names import cached_name
from dsfetch.retention import leftovers
from dsfetch.retention.deletable import DiskUsage, Holdings
from dsfetch.retention.deletion import measured
from dsfetch.retention.holds import UNRECORDED
from dsfetch.retention.leases import users_of
from dsfetch.session import Session
from dsfetch.store import arriving
from dsfetch.store.trees import RESCUED


def disk_use(session: Session, names: Sequence[str]) -> dict[str, Any]:
    """Of the writable cache. A file that several datasets share counts for each of them."""
    names = known_names(session, [cached_name(session, name) for name in names])
    cache, holdings = session.cache, Holdings(session.cache)
    rows = [
        use_of(session, holdings, name) | {"rm_frees": _freed(session, holdings, name)}
        for name in names or _cached(holdings)
    ]
    copies = sorted(remembered.everything(cache.home), key=lambda copy: -copy.size)
    return {
        "datasets": [row for row in rows if row["total"] or names],
        "urls": [
            {"url": copy.url, "size": copy.size, "imported": copy.is_imported}
            for copy in copies
            if not copy.is_recorded
            if not names or {UNREGISTERED, f"{UNREGISTERED}@{copy.key}"}.intersection(names)
        ],
        "leftovers": sum(map(DiskUsage().size, leftovers.find(cache))) if cache.exists else 0,
        "rescued": DiskUsage().size(cache.home / RESCUED),
        "total": DiskUsage().size(cache.home) if cache.exists else 0,
        "max_size": session.cap.max_size,
    }


def use_of(session: Session, holdings: Holdings, name: str) -> dict[str, Any]:
    found, usage = (
        named(session, session.cache.home, [name], holdings.trees, holdings.holds),
        DiskUsage(),
    )
    pieces = filter(Path.is_dir, arriving.kept_for(session.cache, name))
    sizes = {"downloads": sum(map(usage.size, found.blobs)) + sum(map(usage.size, pieces))}
    for key, kind in (("unpacked", "datasets"), ("arrays", "arrays")):
        sizes[key] = sum(usage.size(tree) for tree in found.trees if tree.name.startswith(kind))
    return {"name": name, **sizes, "total": sum(sizes.values())}


def _freed(session: Session, holdings: Holdings, name: str) -> int:
    candidates = candidates_for(session, holdings, [name], force=False)
    return measured(holdings.judge(candidates, users_of(session.cache), force=False)).freed


def _cached(holdings: Holdings) -> list[str]:
    names = [
        *(hold.holder.dataset for hold in holdings.holds),
        *(t.dataset for t in holdings.trees),
    ]
    return sorted({loose(name): name for name in names if name != UNRECORDED}.values())
