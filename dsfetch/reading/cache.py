"""Keeping a split with its notes, so that a later `load` only maps it, and says the same."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dsfetch import notes
from dsfetch.catalog.cache_keys import (
    ARRAYS_PART,
    LOADED_FILES,
    READING_RECIPE,
    arrays_name,
    folder_name,
)
from dsfetch.digest import key_of
from dsfetch.errors import DataError, UsageError
from dsfetch.formats.options import ReadOptions
from dsfetch.model import Dataset, LongList
from dsfetch.reading import derived
from dsfetch.reading.source import Source, entrys_split
from dsfetch.session import Session
from dsfetch.store.trees import Tree

if TYPE_CHECKING:
    from dsfetch.reading.execute import SplitData
    from dsfetch.reading.steps import Planned
    from dsfetch.store.in_place import Place

_Keep = Callable[[Callable[[Path], dict[str, str]]], "Prepared"]  # takes what fills a folder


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

    @property
    def root_tree(self) -> list[str]:
        """The name of the tree that has those files, if one does."""
        return ["/".join(self.about["in_cache"].split("/")[:2])] if "in_cache" in self.about else []

    def under(self, root: Path) -> Prepared:
        """The same, for files that are now in another folder."""
        about = {key: value for key, value in self.about.items() if key != "in_cache"}
        return self._replace(about=about | {"folder": str(root)})

    def has_files_in(self, kind: str) -> bool:
        """Whether its files are in a tree of this kind."""
        return str(self.about.get("in_cache", "")).startswith(f"{kind}/")

    @property
    def notes(self) -> list[notes.Note]:
        return [notes.Note(notes.Code(code), text) for code, text in self.about.get("notes", ())]


class InPlaceSplit(NamedTuple):
    """A split that is read where it is: a FileSet, an ImageSequence, or the plan of Scenes."""

    split: str
    opened: Any
    notes: list[notes.Note]


def open_split(
    session: Session, source: Source, split: str, options: ReadOptions, *, is_damaged: bool = False
) -> Prepared | InPlaceSplit:
    """`is_damaged`: a file that it lists has proved wrong, so their folder is checked first."""
    if not isinstance(source, Dataset):
        return _of_paths(session, source, split, options, is_damaged)
    found = _of_dataset(session, source, split, options, is_damaged)
    if isinstance(found, InPlaceSplit) or not found.has_files_in("datasets"):
        return found
    if "times" in found.about and _looks_unchanged(found) and not is_damaged:
        return found
    from dsfetch.folders.building import ensure_folder

    files = source.select([entrys_split(source, split)] if source.read else ())
    _, _, *inside = found.about["in_cache"].split("/")
    return found.under(ensure_folder(session, source, files).joinpath(*inside))


def _looks_unchanged(found: Prepared) -> bool:
    """A folder's time changes when a file in it is removed or replaced."""
    times, base = found.about.get("times", {}), os.path.join(found.root or "", "")
    try:
        os.stat(base)
        return all(os.stat(base + name).st_mtime_ns == time for name, time in times.items())
    except OSError:
        return False


def _cached(session: Session, tree: Tree | None, part: str, is_damaged: bool) -> Prepared | None:
    if tree is None:
        return None
    found = Prepared.at(tree.path, part)
    session.lease.add(found.root_tree)
    # An archive that was unpacked for it may have been evicted. Planning unpacks it again.
    is_stale = found.has_files_in("arrays") and (is_damaged or not _looks_unchanged(found))
    return None if is_stale else found


def _of_dataset(
    session: Session, dataset: Dataset, split: str, options: ReadOptions, is_damaged: bool
) -> Prepared | InPlaceSplit:
    from dsfetch.fetching.holding import hold, hold_if_possible

    place = _place_of(session, dataset)
    if "splits" in dataset.read:
        name = arrays_name(dataset, split := entrys_split(dataset, split))
    else:
        pins = dataset.files.sha256 if isinstance(dataset.files, LongList) else folder_name(dataset)
        where = [str(place.folder)] if place else []  # a list of pictures names it
        key = key_of(READING_RECIPE, pins, dataset.within, split, options, *where)
        name = f"arrays/{dataset.name}-{key}"
    tree = session.find_tree(name, [ARRAYS_PART])
    if found := _cached(session, tree, ARRAYS_PART, is_damaged):
        if dataset.read and tree and tree.root == session.cache.home:
            hold_if_possible(session, dataset)
        return found
    from dsfetch.gating import source_access
    from dsfetch.reading import steps

    def keep(fill: Callable[[Path], dict[str, str]]) -> Prepared:
        hold(session, dataset)
        access = source_access(session, dataset)

        def confirmed(folder: Path) -> dict[str, str]:
            hashes = fill(folder)
            if place:
                from dsfetch.folders.in_place import confirm

                confirm(dataset, place, dataset.select())
            return hashes

        built = derived.build(session, name, ARRAYS_PART, access, confirmed)
        return Prepared.at(built, ARRAYS_PART)

    planned = steps.plan(session, dataset, options, [split])
    own_folder = place.folder if place and "splits" not in dataset.read else None
    return _read(session, planned, split, options, keep, own_folder)


def _place_of(session: Session, dataset: Dataset) -> Place | None:
    """Files in place are checked at each load, also if what was made from them is cached."""
    if not session.cache.in_place_records(dataset.name):
        return None
    from dsfetch.folders.building import place_for

    return place_for(session, dataset, dataset.select())


def _of_paths(
    session: Session, paths: list[Path], split: str, options: ReadOptions, is_damaged: bool
) -> Prepared | InPlaceSplit:
    from dsfetch.reading import gathering

    files = gathering.of_paths(paths)
    wholes = [str(path.absolute()) for path in paths]

    # The name has no recipe in it, so that what an earlier recipe made is found, and removed.
    name = f"arrays/{LOADED_FILES}-{key_of(1, wholes, split, options)}"
    made = derived.OfUsersFiles(session, name, lambda: gathering.stamp_of(files))
    # A folder of pictures is never cached, so it is spared a look at each file.
    if files.given or made.has_any_state():
        found = _cached(session, made.find(), made.stamp, is_damaged)
        if found and (not found.root or found.root.exists()):
            return found
    from dsfetch.reading import steps

    def keep(fill: Callable[[Path], dict[str, str]]) -> Prepared:
        from dsfetch.gating import source_access

        return Prepared.at(made.build(source_access(session, paths), fill).path, made.stamp)

    return _read(session, steps.plan(session, paths, options, [split], files), split, options, keep)


def _read(
    session: Session,
    planned: Planned,
    wanted: str,
    options: ReadOptions,
    keep: _Keep,
    own_folder: Path | None = None,
) -> Prepared | InPlaceSplit:
    """`own_folder` is that of a dataset that is pinned in place."""
    from dsfetch.reading.execute import execute
    from dsfetch.reading.plan import Scenes

    split, plan = planned.split(wanted)
    said = list(planned.plan.notes)
    if isinstance(plan, Scenes):
        return InPlaceSplit(split, plan, said)
    data = _as_asked(execute(plan), options, planned.label)
    opened = getattr(data, "opened", None)
    root = getattr(opened, "root", None) or getattr(data, "paths_under", None)
    is_pinned = root and (root == own_folder or root.parent.name == "datasets")
    records = planned.records if is_pinned else planned.unpacked.get(root or Path(), {})
    if opened is not None and not records:
        return InPlaceSplit(split, opened, said)
    from dsfetch.reading import prepared

    found = keep(
        lambda folder: prepared.write(session, folder, data, records, planned.label, split, said)
    )
    # One that was kept before may list an archive's files, which are now unpacked elsewhere.
    return found.under(root) if root and root in planned.unpacked else found


def _as_asked(data: SplitData, options: ReadOptions, label: str) -> SplitData:
    from dsfetch.formats.tables.rows import Rows

    is_shaped = options.shape or options.dtype
    if isinstance(data, Rows):
        if is_shaped or (options.label and not data.is_of_files):
            hint = "Leave out label=, shape= and dtype=. Its columns are read as they are."
            raise UsageError(f"{label} is a table, not images.", hint=hint)
        return data
    from dsfetch.formats.shaping import shaped

    if getattr(data, "encoded", None) and is_shaped:
        hint = "Resize them with size=, and change their type in a transform."
        raise UsageError(f"The pictures of {label} have their own shape and type.", hint=hint)
    return shaped(data, options, label)
