"""The caches in use: one to write to, and any number that are only read."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dsfetch import fs
from dsfetch.errors import UsageError

FORMAT = 1
FORMAT_FILE = "FORMAT"


class Cache:
    def __init__(self, home: Path, shared: Sequence[Path] = ()) -> None:
        self.home = home
        self.roots = (*shared, home)  # in search order
        self._prepared = False
        for root in self.roots:
            _check_format(root)

    def folder(self, name: str) -> Path:
        """One of the writable cache's folders, ready for use."""
        if not self._prepared:
            if not (self.home / FORMAT_FILE).exists():
                fs.write_atomically(self.home / FORMAT_FILE, b"%d\n" % FORMAT)
            self._prepared = True
        path = self.home / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    @property
    def exists(self) -> bool:
        """False for a folder that dsfetch never wrote to: nothing in it is ours to delete."""
        return (self.home / FORMAT_FILE).exists()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder on the cache's disk, so that a rename can publish from it."""
        with fs.staging_folder(self.folder("staging")) as folder, fs.marked_in_use(folder):
            yield folder

    def discard(self, path: Path) -> None:
        """Remove a tree in one step, so that no reader finds half of it."""
        try:
            fs.replace(path, aside := fs.temporary_name(self.folder("staging") / "discarded"))
            path = aside
        except FileNotFoundError:
            return
        except OSError as exc:  # freeing space must work on a disk too full for a rename
            if exc.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        fs.remove(path)


def _check_format(root: Path) -> None:
    try:
        stated = (root / FORMAT_FILE).read_bytes().strip()
    except (FileNotFoundError, NotADirectoryError):
        return
    if not stated.isdigit():
        raise UsageError(
            f"{root / FORMAT_FILE} does not hold a cache's format version.",
            hint="If this folder is a dsfetch cache, delete that file. If not, choose another.",
        )
    if int(stated) > FORMAT:
        raise UsageError(
            f"The cache at {root} has format {int(stated)}, but this dsfetch reads {FORMAT}.",
            hint="Upgrade dsfetch, or choose another cache with --cache.",
        )
