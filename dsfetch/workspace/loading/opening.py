"""Finding one split for `load`: in the cache, or by reading its source and caching that."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dsfetch import progress
from dsfetch.digest import key_of
from dsfetch.errors import DataError, UsageError
from dsfetch.formats.options import ReadOptions
from dsfetch.model import Dataset, LongList
from dsfetch.store import trees
from dsfetch.workspace.cache_keys import ARRAYS_PART, LOADED_FILES, arrays_name, folder_name
from dsfetch.workspace.loading import derived
from dsfetch.workspace.loading.arrays import ensure_arrays
from dsfetch.workspace.loading.naming import split_of
from dsfetch.workspace.session import Session

if TYPE_CHECKING:
    from dsfetch.formats.sources import SplitData

_RECIPE = 1


class Prepared(NamedTuple):
    """A split in the cache. `about` says its kind, and the rest of what `load` needs."""

    folder: Path
    about: Mapping[str, Any]
    stamp: str = ""  # of the user's files that it was made from

    @classmethod
    def at(cls, folder: Path, stamp: str = "") -> Prepared:
        try:
            return cls(folder, json.loads((folder / "about.json").read_bytes()), stamp)
        except ValueError as exc:
            raise DataError(f"{folder} is damaged.", hint="Run `dsfetch verify --repair`.") from exc

    @property
    def root(self) -> Path | None:
        """Of the files that it lists."""
        if "in_cache" in self.about:
            return self.folder.parent.parent / str(self.about["in_cache"])
        return Path(self.about["folder"]) if "folder" in self.about else None


class Unprepared(NamedTuple):
    """A split that is read where it is: a FileSet, or an ImageSequence."""

    split: str
    opened: Any


def open_split(
    session: Session,
    source: Dataset | list[Path],
    split: str,
    options: ReadOptions,
    *,
    is_damaged: bool = False,
) -> Prepared | Unprepared:
    """`is_damaged`: a file of the dataset has proved wrong, so its folder is checked first."""
    if not isinstance(source, Dataset):
        return _of_paths(session, source, split, options)
    found = (
        _of_entry(session, source, split)
        if source.read
        else _of_files(session, source, split, options)
    )
    if isinstance(found, Unprepared) or not found.about.get("in_cache", "").startswith("datasets/"):
        return found
    if is_damaged or not _looks_unchanged(found):
        from dsfetch.workspace.folders import ensure_folder

        files = source.select([split_of(source, split)] if source.read else ())
        folder = ensure_folder(session, source, files)
        _, _, *inside = found.about["in_cache"].split("/")
        about = {k: v for k, v in found.about.items() if k != "in_cache"}
        return found._replace(about=about | {"folder": str(folder.joinpath(*inside))})
    return found


def _looks_unchanged(found: Prepared) -> bool:
    """A folder's time changes when a file in it is removed or replaced."""
    times, base = found.about.get("times", {}), os.path.join(found.root or "", "")
    try:
        return bool(times) and all(os.stat(base + n).st_mtime_ns == t for n, t in times.items())
    except OSError:
        return False


def _cached(session: Session, name: str, part: str) -> Prepared | None:
    if (tree := trees.find(session.cache, name, [part])) is None:
        return None
    found = Prepared.at(tree.path, part)
    for message in found.about["warnings"]:
        progress.warn(message)
    return found


def _of_entry(session: Session, dataset: Dataset, split: str) -> Prepared | Unprepared:
    split = split_of(dataset, split)
    if "unpack" in dataset.read:  # its files are in the cache's own folder, with no pins
        from dsfetch.workspace.loading import published

        if found := _in_place(split, published.read(session, dataset, split)[0], True):
            return found
    return _cached(session, arrays_name(dataset, split), ARRAYS_PART) or Prepared.at(
        ensure_arrays(session, dataset, split), ARRAYS_PART
    )


def _of_files(
    session: Session, dataset: Dataset, split: str, options: ReadOptions
) -> Prepared | Unprepared:
    pins = dataset.files.sha256 if isinstance(dataset.files, LongList) else folder_name(dataset)
    name = f"arrays/{dataset.name}-{key_of(_RECIPE, pins, dataset.within, split, options)}"
    if found := _cached(session, name, ARRAYS_PART):
        return found
    from dsfetch.workspace.loading import inputs

    with progress.warnings_heard(mute=False) as heard:
        splits, records = inputs.in_dataset(session, dataset, [split], options)
        is_one_file = len(dataset.select()) == 1 and bool(dataset.within)
        split, data = _chosen(splits, split, dataset.label, dataset.within, is_one_file, options)
        in_place = _in_place(split, data, not records)
        return in_place or _prepare(
            session, name, ARRAYS_PART, data, records, dataset.label, split, heard
        )


def _of_paths(
    session: Session, paths: list[Path], split: str, options: ReadOptions
) -> Prepared | Unprepared:
    from dsfetch.archives.parts import parts_beside
    from dsfetch.formats.folders.file_set import Contents, scan

    paths = [path.absolute() for path in paths]
    given = [scan(path) if path.is_dir() else path for path in paths]
    name = f"arrays/{LOADED_FILES}-{key_of(_RECIPE, list(map(str, paths)), split, options)}"

    @cache
    def stamp() -> str:
        inner = (
            [f"{s.root}/{n}" for n in s.names] if isinstance(s, Contents) else parts_beside(s)
            for s in given
        )
        return derived.stamp_of(path for some in inner for path in some)

    # A folder of pictures is never cached, so it is spared a look at each file.
    may_be_cached = (session.cache.home / name).exists() or not paths[0].is_dir()
    found = _cached(session, name, stamp()) if may_be_cached else None
    if found and (not found.root or found.root.exists()):
        return found
    from dsfetch.formats import sources
    from dsfetch.workspace.loading import packed

    with progress.warnings_heard(mute=False) as heard:
        splits = sources.find(packed.expanded(session, LOADED_FILES, given, options), options)
        label = str(paths[0])
        split, data = _chosen(splits, split, label, paths[0].name, not paths[0].is_dir(), options)
        return _in_place(split, data, True) or _prepare(
            session, name, stamp(), data, {}, label, split, heard
        )


def _chosen(
    splits: Mapping[str, SplitData],
    wanted: str,
    label: str,
    name: str,
    is_file: bool,
    options: ReadOptions,
) -> tuple[str, SplitData]:
    """A lone split serves where the user has named its own file or folder."""
    from dsfetch.formats.samples import Samples
    from dsfetch.formats.shaping import shaped
    from dsfetch.formats.splits import find_split, same_split, split_in
    from dsfetch.formats.tables.rows import Rows

    own = split_in(name.rpartition("/")[2])
    is_named = (wanted == "train" and (is_file or own in splits)) or same_split(wanted, [own])
    split = (
        next(iter(splits)) if len(splits) == 1 and is_named else find_split(wanted, splits, label)
    )
    data = splits[split]
    if isinstance(data, Rows):
        if not data.fits(options):
            hint = "Leave out label=, shape= and dtype=. Its columns are read as they are."
            raise UsageError(f"{label} is a table, not images.", hint=hint)
        return split, data
    if isinstance(data, Samples) and data.encoded and (options.shape or options.dtype):
        hint = "Resize them with size=, and change their type in a transform."
        raise UsageError(f"The pictures of {label} have their own shape and type.", hint=hint)
    return split, shaped(data, options, label)


def _in_place(split: str, data: SplitData, with_files: bool) -> Unprepared | None:
    from dsfetch.formats.folders.file_set import FileSet

    opened = getattr(data, "opened", None)
    is_in_place = opened is not None and (with_files or not isinstance(opened, FileSet))
    return Unprepared(split, opened) if is_in_place else None


def _prepare(
    session: Session,
    name: str,
    part: str,
    data: SplitData,
    records: Any,
    label: str,
    split: str,
    heard: list[str],
) -> Prepared:
    from dsfetch.workspace.loading import prepared

    def fill(folder: Path) -> dict[str, str]:
        return prepared.write(session, folder, data, records, label, split, heard)

    return Prepared.at(derived.build(session, name, part, fill), part)
