"""Finding what is of no more use: the work of dead processes, and records of what is gone."""

from __future__ import annotations

import os
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, owner
from dsfetch.digest import FIRST_DOWNLOAD
from dsfetch.retention import holds, leases, receipts, tally
from dsfetch.retention.deletion import delete
from dsfetch.retention.own_names import is_ours, own_files
from dsfetch.store import locks, stamps, trees
from dsfetch.store.blobs import Blobs, read_alias
from dsfetch.store.cache import IN_USE_FILE, Cache

_DAY = 24 * 3600  # another machine's process cannot be seen from here, so its files get this long
_FLAT_FOLDERS = (
    "aliases",
    "arriving",
    "stamps",
    "entries",
    "bundled",
    "hubs",
    "names",
    "holds",
    "exports",
    "urls",
    "leaving",
    "in-place",
)


def find(cache: Cache) -> dict[Path, str]:
    """Each leftover that no running job is using, with what it is."""
    home = cache.home
    found = dict.fromkeys(own_files(home, "quarantine"), "a download that failed its checksum")
    unfinished = {
        **dict.fromkeys(own_files(home, "partial"), "an unfinished download"),
        **dict.fromkeys(own_files(home, "staging"), "unfinished work"),
        **dict.fromkeys(_temporary_files(cache), "an unfinished write"),
    }
    return found | {path: what for path, what in unfinished.items() if is_abandoned(path)}


def is_abandoned(path: Path) -> bool:
    running = owner.is_running(path.name)
    if running is not None:
        return not running
    with suppress(FileNotFoundError):
        newest = max(os.stat(entry).st_mtime for entry in [path, *map(Path, fs.walk(path))])
        return time.time() - newest > _DAY and not owner.is_marked(path / IN_USE_FILE)
    return False


def reclaim(cache: Cache, keys: Container[str] = (), *, is_urgent: bool = False) -> bool:
    """Delete the unfinished work of dead processes. True if there was any.

    When the disk is full, a free lock is taken as proof that another container's process is
    dead. Then its partial files go too, if their `keys` show that they are needless.
    """

    def is_dead(path: Path) -> bool:
        running = owner.is_running(path.name)
        if running is None and is_urgent:
            running = owner.is_marked(path / IN_USE_FILE)
        return running is False

    partials = [p for p in own_files(cache.home, "partial") if p.name.partition(".")[0] in keys]
    dead = list(filter(is_dead, own_files(cache.home, "staging") + partials))
    with suppress(OSError):
        return bool(dead and delete(cache, dict.fromkeys(dead, "unfinished work")).removed)
    return False


def tidy(cache: Cache) -> None:
    """After a deletion that the tally does not know of."""
    delete_needless_records(cache)
    tally.expire(cache)


def delete_needless_records(cache: Cache) -> None:
    """Delete the locks, leases, stamps and other records of what is gone."""
    home = cache.home
    stored = {blob.sha256 for blob in Blobs(cache).everything(home)}
    alive = {
        lease[0] for f in (leases.LEASES, leases.NOTICES) for lease in leases.running(cache, f)
    }
    needless = [
        path
        for folder in (leases.LEASES, leases.NOTICES)
        for path in own_files(home, folder)
        if path not in alive and not owner.is_running(path.name)
    ]
    if old_stamps := own_files(home, "stamps"):
        useful = {name for root in cache.roots for name in _stamp_names(cache, root)}
        needless += (path for path in old_stamps if path.name not in useful)
    needless += (path for path in own_files(home, "sent") if _age(path) > 7 * _DAY)
    needless += filter(_is_of_a_folder_gone, own_files(home, "exports"))
    marks = own_files(home, holds.IMPORTED_FOLDER)
    needless += (path for path in marks if not (home / holds.FOLDER / path.name).exists())
    used = leases.marks_of_use(home).items()
    needless += (
        Path(path) for key, path in used if key not in stored and not (home / key).exists()
    )
    needless += _shrink_unrecorded(cache, stored)
    delete(cache, {path: "" for path in needless if not path.name.startswith(".")})
    _delete_records_of_blobs_gone(cache, stored)
    since = receipts.size(cache)
    receipts.shorten(cache, holds.hashes_held(home, holds.everything(home)), since)
    locks.remove_unused(cache)


def _delete_records_of_blobs_gone(cache: Cache, stored: set[str]) -> None:
    """A job writes such a record just before its blob, and has leased the blob by then."""
    home = cache.home
    about = {path: read_alias(home, path.name) or "" for path in own_files(home, "aliases")}
    pinned = _first_downloads_held(home)
    about = {p: h for p, h in about.items() if not (h in pinned and _is_a_first_download(p.name))}
    about |= {path: path.name[:64] for f in ("names", "gated") for path in own_files(home, f)}
    if not (gone := set(about.values()) - stored):
        return
    with leases.Lease(cache, leases.NOTICES) as notice:
        notice.add(gone - {""})
        gone -= leases.users_of(cache).keys()
        gone -= {blob.sha256 for blob in Blobs(cache).everything(home)}
        delete(cache, {path: "" for path, sha256 in about.items() if sha256 in gone})


def _first_downloads_held(home: Path) -> set[str]:
    """Only an alias says what such a pin stands for, so it must last as long as the pin's hold."""
    pins = (pin for hold in holds.everything(home) for pin in hold.pins or ())
    return holds.hashes_in(home, filter(_is_a_first_download, pins))


def _is_a_first_download(key: str) -> bool:
    return key.startswith(f"{FIRST_DOWNLOAD}-")


def _temporary_files(cache: Cache) -> Iterator[Path]:
    folders = [cache.home, *(cache.home / name for name in _FLAT_FOLDERS)]
    for folder in folders + [tree.manifest_folder for tree in trees.everything(cache, cache.home)]:
        yield from (path for path in folder.glob(".dsfetch-*.tmp") if is_ours(cache.home, path))


def _age(path: Path) -> float:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime
    return 0


def _is_of_a_folder_gone(record: Path) -> bool:
    """Its first line is the folder."""
    with suppress(OSError), open(record, "rb") as stream:
        return not os.path.isdir(stream.readline().removesuffix(b"\n"))
    return False


def _shrink_unrecorded(cache: Cache, stored: set[str]) -> Iterator[Path]:
    """Write their holds again with only what is left, and yield the old ones."""
    for hold in holds.everything(cache.home):
        if hold.holder.dataset == holds.UNRECORDED and hold.pins is not None:
            pins = sorted(holds.hashes_held(cache.home, [hold]) & stored)
            made = [name for name in hold.trees if (cache.home / name).exists()]
            if (pins, made) != (hold.pins, hold.trees):
                if pins or made:
                    holds.write(cache, hold.holder, os.urandom(8).hex(), made, pins)
                yield hold.path


def _stamp_names(cache: Cache, root: Path) -> Iterable[str]:
    foreign = root != cache.home and root
    for blob in Blobs(cache).everything(root):
        yield stamps.stamp_name(blob.folder, {blob.sha256: stamps.Record(blob.sha256)}, foreign)
    for tree in trees.everything(cache, root):
        for manifest in filter(None, map(trees.read_manifest, tree.manifest_paths())):
            yield stamps.stamp_name(tree.name, manifest.files, foreign)
