"""Telling cheaply that stored files are still what was verified."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.digest import Pin, digest_file, key_of
from dsfetch.store.cache import Cache
from dsfetch.windows import long_path

NO_STAMP = 64 << 10  # a blob this small is hashed as quickly as its stamp could be read


class Record(NamedTuple):
    """What a file was when it was verified. A blob's size and time are in its stamp alone."""

    sha256: str
    size: int = -1
    mtime_ns: int = -1  # made negative once the file is known to differ, so that it is hashed

    @property
    def pin(self) -> Pin:
        return Pin("sha256", self.sha256)


def looks_intact(cache: Cache, root: Path, folder: str, records: Mapping[str, Record]) -> bool:
    return not changed_files(cache, root, folder, records, only_first=True)


def changed_files(
    cache: Cache,
    root: Path,
    folder: str,
    records: Mapping[str, Record],
    *,
    only_first: bool = False,
    remember: bool = True,
) -> list[str]:
    """Compare sizes and times, and hash only a file whose time has changed, once.

    A file that we may not read has not changed for that, so it is a PermissionError.
    """
    base = os.path.join(root, folder, "")
    stamp: dict[str, list[int]] | None = None
    changed, renewed = [], False
    for name, (sha256, size, mtime_ns) in records.items():
        try:
            status = os.stat(long_path(base + name))
            if status.st_mtime_ns == mtime_ns and status.st_size == size:
                continue
            if size == -1 and status.st_size <= NO_STAMP:
                if digest_file(base + name).sha256 == sha256:
                    continue
            elif size in (-1, status.st_size):
                seen = [status.st_size, status.st_mtime_ns]
                stamp = _read_stamp(cache, root, folder, records) if stamp is None else stamp
                if stamp.get(name) == seen:
                    continue
                if digest_file(base + name).sha256 == sha256:
                    stamp[name], renewed = seen, True
                    continue
        except OSError as exc:
            if fs.is_shortage(exc) or _is_forbidden(exc, base + name):
                raise
        changed.append(name)
        if only_first:
            break
    if stamp and renewed and remember:
        write_stamp(cache, root, folder, records, stamp)
    return changed


def damage(folder: fs.StrPath, name: str, record: Record) -> str:
    """What is wrong with a file, by hashing it; nothing if it is right. Raises PermissionError."""
    try:
        digest = digest_file(os.path.join(folder, name))
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    except OSError as exc:
        if fs.is_shortage(exc) or _is_forbidden(exc, os.path.join(folder, name)):
            raise
        return f"cannot be read ({exc.strerror})"
    if record.size not in (-1, digest.size):
        return f"has {digest.size:,} bytes, not {record.size:,}"
    return "" if digest.sha256 == record.sha256 else "does not match its sha256"


def distrust(
    cache: Cache, root: Path, folder: str, records: Mapping[str, Record], name: str
) -> None:
    """Take a damaged file out of its stamp. The file itself stays until something replaces it."""
    write_stamp(
        cache, root, folder, records, _read_stamp(cache, root, folder, records) | {name: []}
    )


def hashed_at(cache: Cache, root: Path, folder: str, records: Mapping[str, Record]) -> int:
    """When the stamp was last written, in nanoseconds; 0 if there is none."""
    with suppress(OSError):
        name = stamp_name(folder, records, root != cache.home and root)
        return (cache.home / "stamps" / name).stat().st_mtime_ns
    return 0


def _is_forbidden(error: OSError, path: str) -> bool:
    """Windows says the same of a folder in a file's place."""
    return isinstance(error, PermissionError) and not os.path.isdir(path)


def write_stamp(
    cache: Cache,
    root: Path,
    folder: str,
    records: Mapping[str, Record],
    stamp: Mapping[str, list[int]],
) -> None:
    # A stamp only saves time, so a cache that cannot be written to is no failure.
    with suppress(OSError):
        path = cache.folder("stamps") / stamp_name(folder, records, root != cache.home and root)
        fs.write_atomically(path, json.dumps(stamp).encode(), durable=False)


def _read_stamp(
    cache: Cache, root: Path, folder: str, records: Mapping[str, Record]
) -> dict[str, list[int]]:
    """The stamp of the cache that holds the files, overlaid with ours for that cache."""
    paths = [root / "stamps" / stamp_name(folder, records, None)]
    if root != cache.home:
        paths.append(cache.home / "stamps" / stamp_name(folder, records, root))
    stamp: dict[str, list[int]] = {}
    for path in paths:
        with suppress(OSError, ValueError, TypeError):
            stamp.update(json.loads(path.read_bytes()))
    return stamp


def stamp_name(folder: str, records: Mapping[str, Record], foreign_root: object) -> str:
    hashes = [record.sha256 for record in records.values()]
    return key_of(folder, hashes, str(foreign_root or ""))
