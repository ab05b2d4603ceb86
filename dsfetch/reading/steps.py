"""The one way to read: a source is resolved and planned, and its splits are chosen."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dsfetch import notes
from dsfetch.catalog.cache_keys import LOADED_FILES, variants_of
from dsfetch.errors import UsageError
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.model import Dataset, is_dataset_name
from dsfetch.reading import gathering
from dsfetch.reading.files import MOST_WAYS, Files, Records
from dsfetch.reading.kinds import ARCHIVE, Kind, by_kind, without_clutter
from dsfetch.reading.plan import Plan, Scenes, SplitPlan
from dsfetch.reading.planning import layouts
from dsfetch.reading.source import Source, entrys_split
from dsfetch.reading.splits import same_split, split_in
from dsfetch.session import Session
from dsfetch.store.stamps import Record
from dsfetch.text import nearest, some

_OF_BOXES = {
    r"VOC(trainval|test)_": ("Pascal VOC", "torchvision.datasets.VOCDetection(folder)"),
    r"annotations_trainval\d{4}": (
        "COCO",
        "torchvision.datasets.CocoDetection(folder / PICTURES, folder / JSON)",
    ),
}


class Planned(NamedTuple):
    plan: Plan
    label: str
    title: str = ""  # of the one file or folder that the user named
    is_a_file: bool = False
    records: Mapping[str, Record] = {}  # of the pinned files
    unpacked: Mapping[Path, Records] = {}  # the folders that were made from archives

    def split(self, wanted: str) -> tuple[str, SplitPlan]:
        """A lone split serves where the user has named its own file or folder."""
        splits, own = self.plan.splits, split_in(self.title)
        is_named = same_split(wanted, [own]) or (
            wanted == "train" and (self.is_a_file or own in splits)
        )
        name = next(iter(splits)) if len(splits) == 1 and is_named else same_split(wanted, splits)
        if (found := splits.get(name)) is None:
            nearest_first = sorted(splits, key=lambda one: str(wanted) not in one)
            ways = [Way(f"For {one}", {"split": one}) for one in nearest_first[:MOST_WAYS]]
            hint = f"{nearest(str(wanted), splits)}Its splits: {some(list(splits), 24)}."
            raise UnclearError(f"{self.label} has no split {wanted!r}.", ways, hint=hint)
        return name, found

    def splits(self, wanted: Sequence[str], *, may_rename: bool) -> dict[str, SplitPlan]:
        """With none `wanted`, all. One name picks among several splits, and names a lone one."""
        if may_rename and len(self.plan.splits) == len(wanted) == 1:
            if not is_dataset_name(wanted[0]):
                message = f"{wanted[0]!r} is not a valid name for a split."
                raise UsageError(message, hint="Use letters and digits.")
            return {wanted[0]: self.split(next(iter(self.plan.splits)))[1]}
        exact = self._replace(title="", is_a_file=False)
        return {name: exact.split(name)[1] for name in wanted or self.plan.splits}


def plan(
    session: Session,
    source: Source,
    options: ReadOptions,
    wanted: Sequence[str] = (),
    files: Files | None = None,
) -> Planned:
    """`files` are those of paths, if the caller has listed them already. The notes are not said."""
    if isinstance(source, Dataset) and source.read:
        return _of_entry(session, source, wanted)
    if isinstance(source, Dataset):
        specs = gathering.listed(source, wanted)
        check_before_download(source, list(specs))
        files, owner = gathering.of_dataset(session, source, specs), source.name
        is_named = bool(source.within)
    else:
        files, owner, is_named = files or gathering.of_paths(source), LOADED_FILES, True
    is_a_file = bool(files.given) and is_named
    with notes.collected() as said:
        is_plain = options == ReadOptions(as_images=options.as_images, size=options.size)
        if is_a_file and is_plain and (known := _known_archive(session, files)):
            return known._replace(title=files.title, is_a_file=True)
        # An archive's parts have names of no known kind.
        if not files.fetch and (files.kinds[Kind.ARCHIVE] or files.kinds[Kind.UNKNOWN]):
            from dsfetch.reading import unpacking

            files = unpacking.opened(session, owner, files, options.encoding)
    made = layouts.plan(files, options, wanted)
    made = replace(made, notes=[*said, *made.notes])
    title = files.title if is_named else ""
    return Planned(made, files.label, title, is_a_file, files.records, files.unpacked)


def check_before_download(dataset: Dataset, names: Sequence[str]) -> None:
    """By the names alone: that something may be read, and that its packages are installed."""
    from dsfetch.formats.images.pictures import pillow
    from dsfetch.formats.tables.rows import arrow

    kinds, hint = by_kind(names), f"`dsfetch get {dataset.label}` gives its folder. In Python:"
    hint += f'\n  folder = dsfetch.get("{dataset.label}")'
    for pattern, (layout, line) in _OF_BOXES.items():
        if any(re.match(pattern, name.rpartition("/")[2]) for name in kinds[Kind.ARCHIVE]):
            message = (
                f"{dataset.label} has the layout of {layout}, whose boxes dsfetch does not read."
            )
            raise UsageError(message, hint=f"{hint}\n  {line}")
    if not any(own for kind, own in kinds.items() if kind not in (Kind.FOREIGN, Kind.SIDE)):
        raise UsageError(
            f"{dataset.label} has no file that dsfetch reads: {some(names, 4)}.",
            hint=hint,
        )
    if any(name.endswith(".parquet") for name in kinds[Kind.TABLE]):
        arrow()
    elif kinds[Kind.PICTURE]:
        pillow()


def readable_splits(dataset: Dataset, wanted: Sequence[str]) -> list[str]:
    """Of an entry with a `read` table. By default, those that need no optional file."""
    every = dataset.read.get("splits", dataset.splits)
    usual = (name for name in every if not any(file.optional for file in dataset.select([name])))
    return [entrys_split(dataset, name) for name in wanted] or list(usual)


def _of_entry(session: Session, dataset: Dataset, wanted: Sequence[str]) -> Planned:
    from dsfetch.formats.entries import readers
    from dsfetch.reading.planning import entries

    readers.check_reader(dataset.read.get("reader", ""))
    splits = readable_splits(dataset, wanted)
    if dataset.read["reader"] == readers.SCENES:
        folder = gathering.pinned(session, dataset, dataset.select(splits))[0]
        return Planned(Plan({split: Scenes(folder, split) for split in splits}), dataset.label)
    peers = [peer for split in splits for peer in entries.peers_of(dataset, split)]
    folder, parts = gathering.pinned(session, dataset, dataset.select([*splits, *peers]))
    records = {name: record for part in parts.values() for name, record in part.items()}
    found = _as_published(session, dataset, splits, folder, sorted(records))
    return found if "unpack" in dataset.read else found._replace(records=records)


def _as_published(
    session: Session, dataset: Dataset, splits: Sequence[str], root: Path, names: list[str]
) -> Planned:
    from dsfetch.formats.entries.listed import Published
    from dsfetch.reading.planning import entries

    if "unpack" in dataset.read:
        [inner, *_] = Published(root, names, {"unpack": dataset.read["unpack"]}, ()).names("unpack")
        root, names = _inside(session, dataset.name, root / inner)
    names = without_clutter(names)
    found = {split: entries.as_published(dataset, split, root, names) for split in splits}
    return Planned(Plan(found), dataset.label)


def _inside(session: Session, owner: str, archive: Path) -> tuple[Path, list[str]]:
    from dsfetch.reading.unpacking import unpacked

    root, records = unpacked(session, owner, {archive.name: archive})
    names = without_clutter(sorted(records))
    top = names[0].partition("/")[0] if names else ""
    return root / top, [name.partition("/")[2] for name in names]


def _known_archive(session: Session, files: Files) -> Planned | None:
    """An archive that is all of some dataset, by its hash, is read as that entry says."""
    from dsfetch.digest import digest_file

    if files.names[1:] or not ARCHIVE.search(files.names[0]):
        return None
    if not session.pins.has_size(size := (path := files.path(files.names[0])).stat().st_size):
        return None
    algorithms = session.pins.algorithms(path.name, size, b"")
    for match in session.pins.matches(digest_file(path, algorithms)):
        for dataset in variants_of(match.entry):
            is_all = list(dataset.select()) == [match.file] and not match.file.subfolder
            if is_all and "splits" in dataset.read:
                root, names = _inside(session, LOADED_FILES, path)
                return _as_published(session, dataset, readable_splits(dataset, ()), root, names)
    return None
