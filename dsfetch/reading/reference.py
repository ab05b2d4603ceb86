"""How a loaded split is opened, and opened again from a pickle, which holds none of its data."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch import notes
from dsfetch.catalog.settings import check_keywords
from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.formats.images.sequence import ImageSequence, ImageTransforms
from dsfetch.formats.options import KEYWORDS, ReadOptions, checked
from dsfetch.model import Dataset
from dsfetch.reading.array_split import Split, leased
from dsfetch.reading.cache import InPlaceSplit, Prepared, open_split
from dsfetch.reading.source import Source, source_of
from dsfetch.session import Session
from dsfetch.store.trees import Tree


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

    def find(self, session: Session, *, is_damaged: bool = False) -> Prepared | InPlaceSplit:
        source, options = source_of(session, self.source), ReadOptions(**self.options)
        return open_split(session, source, self.split, options, is_damaged=is_damaged)


def open_loaded(
    session: Session,
    source: Source,
    split: str,
    stated: Mapping[str, Any],
    transforms: ImageTransforms,
    for_scenes: Mapping[str, Any],
) -> Any:
    """`stated` has what the files do not say. `for_scenes` has the keywords of Cityscapes."""
    from dsfetch.reading.plan import Scenes

    if isinstance(source, Dataset) and source.read.get("reader") == "cityscapes":
        _get_scenes(session, source, split, for_scenes)
    elif isinstance(source, Dataset):
        check_keywords(for_scenes, [*ImageTransforms._fields, *KEYWORDS])
    found = open_split(session, source, split, options := checked(**stated))
    if isinstance(found, InPlaceSplit) and isinstance(scenes := found.opened, Scenes):
        from dsfetch.formats import cityscapes

        check_keywords(for_scenes, cityscapes.KEYWORDS)
        return transforms.of(cityscapes.read_cityscapes(scenes.root, scenes.split, **for_scenes))
    check_keywords(for_scenes, [*ImageTransforms._fields, *KEYWORDS])
    notes.say(found.notes)
    name = source.label if isinstance(source, Dataset) else [path.absolute() for path in source]
    given = {key: value for key, value in options._asdict().items() if value is not None}
    reference = Reference(name, split, given, session.cache.home)
    return _transformed(_loaded(found, reference), transforms)


def _get_scenes(
    session: Session, dataset: Dataset, split: str, keywords: Mapping[str, Any]
) -> None:
    """Its keywords may need files that are optional."""
    from dsfetch.folders.building import ensure_folder
    from dsfetch.formats import cityscapes
    from dsfetch.formats.images.pictures import pillow

    check_keywords(keywords, cityscapes.KEYWORDS)
    pillow()
    ensure_folder(session, dataset, dataset.select([split], cityscapes.optional_files(keywords)))


def _transformed(loaded: Any, transforms: ImageTransforms) -> Any:
    if not isinstance(loaded, ImageSequence):
        if transforms != ImageTransforms():
            hint = "Leave out size=, pil=, transform= and target_transform=."
            hint += ' For a Parquet file\'s images with no labels, give label="none".'
            raise UsageError(f"{loaded.name} is a table, not images.", hint=hint)
        return loaded
    if (transforms.size or transforms.pil) and isinstance(loaded, Split):
        from dsfetch.formats.shaping import is_planes
        from dsfetch.formats.unclear import as_planes

        if is_planes(loaded.images.shape[1:]):
            raise as_planes(loaded.images.shape[1:], loaded.name)
    return transforms.of(loaded)


@local_errors()
def reopen(*fields: Any) -> Any:
    with (reference := Reference(*fields)).session() as session:
        return leased(_reopen(session, reference), session)


def _reopen(session: Session, reference: Reference) -> Any:
    if folder := reference.folder:
        tree = Tree(session.cache, folder.parent.parent, f"arrays/{folder.name}")
        session.lease.add([tree.name])
        if tree.has(reference.stamp):
            found = Prepared.at(folder, reference.stamp)
            session.lease.add(found.root_tree)
            if found.root is None or found.root.is_dir():
                return _loaded(found, reference)
    with notes.collected():  # the first process has said them
        loaded = _loaded(reference.find(session), reference)
    if loaded._reference.content != reference.content:
        message = f"{reference.name} has changed since it was loaded."
        raise DataError(message, hint="Load it again, and leave it as it is while it is in use.")
    return loaded


def _loaded(found: Prepared | InPlaceSplit, reference: Reference) -> Any:
    if isinstance(found, InPlaceSplit):
        return _in_place(found, reference)
    folder, about = found.folder, found.about
    reference = reference._replace(folder=folder, stamp=found.stamp)
    name, split, classes = reference.name, about["split"], about["classes"]
    has_labels = (folder / "labels.npy").exists()
    loaded: Any
    if about["kind"] == "table":
        from dsfetch.reading.table_split import TableSplit

        loaded = TableSplit(folder, name, split, classes, found.root)
    elif about["kind"] == "arrays":
        loaded = Split(folder, name, split, classes, has_labels)
    else:
        from dsfetch.reading.photo_split import PhotoSplit, PictureFiles, PicturePack

        store: PictureFiles | PicturePack
        if found.root:
            store = PictureFiles.listed_in(folder, found.root, lambda: _restored(reference))
        else:
            store = PicturePack(folder, name)
        labels = np.load(folder / "labels.npy") if has_labels else None
        loaded = PhotoSplit(store, name, split, labels, classes, about["mode"])
    loaded._reopen, loaded._reference = reopen, reference
    return loaded


def _in_place(found: InPlaceSplit, reference: Reference) -> Any:
    from dsfetch.formats.file_sets import FileSet
    from dsfetch.reading.photo_split import PhotoSplit, PictureFiles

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
    with reference.session() as session:
        found = reference.find(session, is_damaged=True)
        session.lease.keep_until_exit()
    return found.root if isinstance(found, Prepared) else None
