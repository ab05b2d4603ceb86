"""How a loaded split is opened, and opened again from a pickle, which holds none of its data."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch import progress
from dsfetch.errors import DataError, local_errors
from dsfetch.formats.options import ReadOptions
from dsfetch.model import Dataset
from dsfetch.store.trees import Tree
from dsfetch.workspace.loading.naming import dataset_or_paths
from dsfetch.workspace.loading.opening import Prepared, Unprepared, open_split
from dsfetch.workspace.session import Session


class Reference(NamedTuple):
    source: str | list[Path]
    split: str
    options: Mapping[str, Any]
    cache: Path
    folder: Path | None = None  # in a cache
    stamp: str = ""  # it changes if the items do

    @property
    def name(self) -> str:
        return self.source if isinstance(self.source, str) else str(self.source[0])

    @property
    def content(self) -> tuple[str, str]:
        """A dataset's pins are in the name of its folder."""
        return self.stamp, self.folder.name if self.folder else ""

    def session(self) -> Session:
        return Session({"cache": self.cache if self.cache.is_dir() else None})

    def find(self, *, is_damaged: bool = False) -> Prepared | Unprepared:
        session = self.session()
        source, options = dataset_or_paths(session, self.source), ReadOptions(**self.options)
        return open_split(session, source, self.split, options, is_damaged=is_damaged)


def open_loaded(
    session: Session, source: Dataset | list[Path], split: str, options: ReadOptions
) -> Any:
    name = source.label if isinstance(source, Dataset) else [path.absolute() for path in source]
    given = {key: value for key, value in options._asdict().items() if value is not None}
    reference = Reference(name, split, given, session.cache.home)
    return _loaded(open_split(session, source, split, options), reference)


@local_errors()
def reopen(*fields: Any) -> Any:
    reference = Reference(*fields)
    if folder := reference.folder:
        tree = Tree(reference.session().cache, folder.parent.parent, f"arrays/{folder.name}")
        if tree.has(reference.stamp):
            found = Prepared.at(folder, reference.stamp)
            if found.root is None or found.root.is_dir():
                return _loaded(found, reference)
    with progress.warnings_heard(mute=True):  # the first process has given them
        loaded = _loaded(reference.find(), reference)
    if loaded._reference.content != reference.content:
        message = f"{reference.name} has changed since it was loaded."
        raise DataError(message, hint="Load it again, and leave it as it is while it is in use.")
    return loaded


def _loaded(found: Prepared | Unprepared, reference: Reference) -> Any:
    if isinstance(found, Unprepared):
        return _in_place(found, reference)
    folder, about = found.folder, found.about
    reference = reference._replace(folder=folder, stamp=found.stamp)
    name, split, classes = reference.name, about["split"], about["classes"]
    loaded: Any
    if about["kind"] == "table":
        from dsfetch.operations.loaded.table import TableSplit

        loaded = TableSplit(folder, name, split, classes, found.root)
    elif about["kind"] == "arrays":
        from dsfetch.operations.split import Split

        loaded = Split(folder, name, split, classes, (folder / "labels.npy").exists())
    else:
        from dsfetch.operations.loaded import photos

        store: photos.PictureFiles | photos.PicturePack
        if found.root:
            store = photos.PictureFiles.listed_in(folder, found.root, lambda: _restored(reference))
        else:
            store = photos.PicturePack(folder, name)
        labels = None
        with suppress(FileNotFoundError):
            labels = np.load(folder / "labels.npy")
        loaded = photos.PhotoSplit(store, name, split, labels, classes, about["mode"])
    loaded._reopen, loaded._reference = reopen, reference
    return loaded


def _in_place(found: Unprepared, reference: Reference) -> Any:
    from dsfetch.formats.folders.file_set import FileSet
    from dsfetch.operations.loaded.photos import PhotoSplit, PictureFiles

    if not isinstance(files := found.opened, FileSet):
        return files
    store = PictureFiles(files.root, files.names)
    loaded: Any = PhotoSplit(
        store, reference.name, found.split, files.labels, files.class_names(), files.mode
    )
    names = "\0".join(files.names).encode(errors="surrogateescape")
    stamp = zlib.crc32(files.labels_or_none().tobytes(), zlib.crc32(names))
    loaded._reopen, loaded._reference = reopen, reference._replace(stamp=f"{stamp:x}")
    return loaded


def _restored(reference: Reference) -> Path | None:
    found = reference.find(is_damaged=True)
    return found.root if isinstance(found, Prepared) else None
