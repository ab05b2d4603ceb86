"""Bundles that arrive in volumes: which have come, and the pieces of files that wait for more."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from dsfetch import fs
from dsfetch.access import Access, restrict
from dsfetch.digest import is_key
from dsfetch.model import loose, split_name
from dsfetch.store.cache import Cache

FOLDER = "arriving"


@dataclass
class Arrival:
    """Change one only while its bundle's lock is held."""

    bundle: str
    total: int
    first: str  # the path of the volume that came first
    received: list[int] = field(default_factory=list)
    datasets: list[str] = field(default_factory=list)  # by any name that they have had
    adopted: list[str] = field(default_factory=list)  # the entries, once the index has come
    holds: list[str] = field(default_factory=list)  # for files that came before the index

    @property
    def to_come(self) -> list[int]:
        return sorted(set(range(1, self.total + 1)).difference(self.received))

    def save(self, cache: Cache) -> None:
        with fs.atomic_file(cache.folder(FOLDER) / self.bundle) as stream:
            cache.open_to_group(Path(stream.name))
            stream.write(json.dumps(asdict(self)).encode())


def arrival_of(cache: Cache, bundle: str) -> Arrival | None:
    with suppress(OSError, ValueError, TypeError):
        return Arrival(**json.loads((cache.home / FOLDER / bundle).read_bytes()))
    return None


def arrivals(cache: Cache) -> Iterator[Arrival]:
    keys = (path.name for path in fs.children(cache.home / FOLDER) if is_key(path.name))
    return filter(None, (arrival_of(cache, key) for key in keys))


def kept_for(cache: Cache, text: str) -> list[Path]:
    """The pieces of a dataset or of one version, and the records of the bundles that bring it."""
    name, version, _ = split_name(text)

    def is_meant(dataset: str) -> bool:
        own, own_version, _ = split_name(dataset)
        return loose(own) == loose(name) and version.casefold() in ("", own_version.casefold())

    folder = cache.home / FOLDER
    pieces = [path for path in fs.children(folder) if is_meant(path.name.rpartition("-")[0])]
    return pieces + [folder / a.bundle for a in arrivals(cache) if any(map(is_meant, a.datasets))]


class Pieces:
    """One file, filled at its offsets. An empty file beside it names each range that is checked."""

    def __init__(self, cache: Cache, dataset: str, key: str) -> None:
        self._cache, self._name = cache, f"{FOLDER}/{dataset}-{key}"
        self.folder = cache.home / self._name
        self.data = self.folder / "data"

    def open_at(self, start: int, access: Access) -> int:
        """A descriptor for writing."""
        if not self.data.exists():
            for path in fs.children(self.folder):  # they speak of data that has gone
                fs.remove(path)
        restrict(self._cache.folder(self._name), access, inside=False)
        descriptor = os.open(self.data, os.O_WRONLY | os.O_CREAT | fs.BINARY | fs.NO_LINK, 0o666)
        os.lseek(descriptor, start, os.SEEK_SET)
        return descriptor

    def note(self, start: int, stop: int) -> None:
        fs.sync_file(self.data)  # first, or a power cut could leave a range of zeros noted
        (self.folder / f"{start}-{stop}").touch()
        fs.sync_file(self.folder)

    def has(self, start: int, stop: int) -> bool:
        names = os.listdir(self.folder) if self.data.exists() else []
        found = filter(None, (re.fullmatch(r"(\d+)-(\d+)", name) for name in names))
        for first, last in sorted((int(one[1]), int(one[2])) for one in found):
            if first <= start:
                start = max(start, last)
        return start >= stop
