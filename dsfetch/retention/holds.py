"""Who needs which files. `rm` and `gc` delete only what no hold lists.

A hold is a file in `holds/`: a line of JSON, and then a pin on each line. It is written before
its files arrive, and deleted after they have gone, so a kill can leave no file without one.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, owner
from dsfetch.digest import key_of
from dsfetch.model import loose
from dsfetch.store.cache import Cache

FOLDER = "holds"
IMPORTED_FOLDER = "imported"
UNRECORDED = "+unrecorded"  # in place of a name: for files that were here before any hold
_JOURNAL = ".journal"


class Holder(NamedTuple):
    dataset: str
    version: str = ""
    place: str = ""  # the project's file or the registry folder; empty for a built-in dataset
    project: str = ""  # its id, which moves with it; empty if it has none

    def __str__(self) -> str:
        name = f"{self.dataset}@{self.version}" if self.version else self.dataset
        return f"{name} of {self.place}" if self.place else name

    def path(self, root: Path, key: str) -> Path:
        key = key_of(self.version, self.place, key, *filter(None, [self.project]))
        return root / FOLDER / f"{loose(self.dataset)}-{key}"


class Hold(NamedTuple):
    path: Path
    holder: Holder
    trees: list[str]  # the first is the dataset's folder
    pins: list[str] | None  # as sha256, or as ALGORITHM-HEX; None if the hold cannot be read
    is_closed: bool = False  # it is not damaged, but this user may not read it

    @property
    def is_journal(self) -> bool:
        return self.path.name.endswith(_JOURNAL)


def write(
    cache: Cache,
    holder: Holder,
    key: str,
    trees: Sequence[str],
    pins: Iterable[str],
    *,
    durable: bool = True,
) -> None:
    """A caller that writes many may sync them together."""
    body = "".join(f"{line}\n" for line in pins).encode()
    head = json.dumps([holder, trees, _checksum(holder, trees, body)]).encode()
    _write(cache, holder.path(cache.home, key), head + b"\n" + body, durable=durable)


def assign(cache: Cache, hold: Hold, project: str) -> None:
    """Give a hold to the project with this id. Its file keeps its name."""
    holder, body = hold.holder._replace(project=project), hold.path.read_bytes().partition(b"\n")[2]
    head = json.dumps([holder, hold.trees, _checksum(holder, hold.trees, body)]).encode()
    _write(cache, hold.path, head + b"\n" + body)


def mark_as_imported(cache: Cache, path: Path) -> None:
    """Files that came by hand may be out of this machine's reach, whatever their URLs."""
    if not (mark := cache.folder(IMPORTED_FOLDER) / path.name).exists():
        mark.touch()


def is_imported(hold: Hold) -> bool:
    return (hold.path.parent.with_name(IMPORTED_FOLDER) / hold.path.name).exists()


def hashes_in(root: Path, pins: Iterable[str]) -> set[str]:
    """The sha256 for each pin of a hold, where it is known."""
    from dsfetch.store.blobs import read_alias

    return {read_alias(root, pin) if "-" in pin else pin for pin in pins} - {""}


def hashes_held(root: Path, some: Iterable[Hold]) -> set[str]:
    return hashes_in(root, (pin for one in some for pin in one.pins or ()))


def trees_of(path: Path) -> list[str]:
    """Without reading the pins. Nothing if there is no such hold."""
    try:
        with open(path, "rb") as stream:
            return [str(name) for name in json.loads(stream.readline())[1]]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def everything(root: Path) -> list[Hold]:
    from dsfetch.retention.own_names import own_files

    paths = (path for path in own_files(root, FOLDER) if not path.name.startswith("."))
    return list(filter(None, map(_read, paths)))


def holders(root: Path) -> set[str]:
    """The loose names of the datasets that have a hold. No hold is read."""
    return {path.name.partition("-")[0] for path in fs.children(root / FOLDER)}


@contextmanager
def frozen(cache: Cache) -> Iterator[None]:
    """While this lasts no hold is written, so none can come between a decision and a deletion."""
    from dsfetch.store.locks import locked

    with locked(cache, FOLDER, "changing what the cache keeps"):
        yield


class Journal:
    """Holds files whose hashes are known only as they arrive, until a real hold lists them."""

    def __init__(self, cache: Cache, holder: Holder) -> None:
        self._cache, self._holder = cache, holder
        self._path = cache.home / FOLDER / f"{loose(holder.dataset)}-{owner.new_token()}{_JOURNAL}"

    def note(self, hashes: Sequence[str]) -> None:
        if not self._path.exists():
            _write(self._cache, self._path, json.dumps([self._holder, [], None]).encode() + b"\n")
        with open(self._path, "ab") as stream:
            stream.write("".join(f"{sha256}\n" for sha256 in hashes).encode())
            stream.flush()
            os.fsync(stream.fileno())

    def remove(self) -> None:
        fs.remove(self._path)

    def abandon(self) -> None:
        """After a failure: let `gc` have its files, although this process still runs."""
        if self._path.exists():
            name = f"{loose(self._holder.dataset)}-{os.urandom(8).hex()}{_JOURNAL}"
            fs.replace(self._path, self._path.with_name(name))


def _write(cache: Cache, path: Path, data: bytes, *, durable: bool = True) -> None:
    cache.folder(FOLDER)
    with fs.atomic_file(path, durable=durable) as stream:
        cache.open_to_group(Path(stream.name))
        stream.write(data)


def _read(path: Path) -> Hold | None:
    unknown = Hold(path, Holder(path.name.partition("-")[0]), [], None)
    try:
        head, _, body = path.read_bytes().partition(b"\n")
        fields, trees, checksum = json.loads(head)
        holder = Holder(*map(str, fields))
        if path.name.endswith(_JOURNAL) or checksum == _checksum(fields, trees, body):
            return Hold(path, holder, trees, body.decode().split())
    except FileNotFoundError:
        return None
    except OSError:
        return unknown._replace(is_closed=True)
    except (ValueError, TypeError):
        pass
    return unknown


def _checksum(holder: Sequence[str], trees: Sequence[str], body: bytes) -> int:
    return zlib.crc32(json.dumps([holder, trees]).encode() + body)
