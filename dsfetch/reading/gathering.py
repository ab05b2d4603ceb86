"""Resolving, second half: from paths or a dataset to its files."""

from __future__ import annotations

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dsfetch.archives.parts import parts_beside
from dsfetch.digest import key_of
from dsfetch.model import Dataset, FileSpec
from dsfetch.reading import derived
from dsfetch.reading.files import Files, Records, folders_in, names_in
from dsfetch.reading.kinds import (
    ARCHIVE,
    COMPRESSED,
    FEW_PICTURES,
    Kind,
    by_kind,
    suffix_of,
    without_clutter,
)
from dsfetch.reading.splits import is_split_word, split_in
from dsfetch.session import Session
from dsfetch.text import some

Parts = Mapping[str, Records]  # what each pinned file gave


def of_paths(paths: Sequence[Path]) -> Files:
    """Several paths are read as if they lay side by side in one folder."""
    label, wholes = some(list(map(str, paths)), 2), [Path(os.path.abspath(p)) for p in paths]
    first = wholes[0]
    if first.is_dir() and len(wholes) == 1:
        beside = _splits_beside(first.name, folders_in(first.parent))
        classes = {split: folders_in(first.parent / split) for split in beside}
        return Files(first, names_in(first), label, first.name, classes_beside=classes)
    are_distinct = len({path.name for path in wholes}) == len(wholes)
    same_drive = [path.parent for path in wholes if path.anchor == first.anchor]
    root, given = Path(os.path.commonpath(same_drive)), set()
    places: dict[str, tuple[Path, str]] = {}
    for path in wholes:
        base = root if path.anchor == first.anchor else Path(path.anchor)
        real = path.relative_to(base).as_posix()
        top = path.name if are_distinct else real
        if path.is_dir():
            places |= {f"{top}/{name}": (base, f"{real}/{name}") for name in names_in(path)}
            continue
        # A file's folder may say its split, and an LMDB's is its name.
        if are_distinct and (is_split_word(path.parent.name) or path.name == "data.mdb"):
            top = f"{path.parent.name}/{top}"
        places[top] = base, real
        given.add(top)
    title = first.name if len(wholes) == 1 else ""
    return Files(root, list(places), label, title, frozenset(given), places)


def stamp_of(files: Files) -> str:
    """It changes with any file, and with any empty folder that may be a class."""
    own = {name: "/".join(map(str, files.place(name))) for name in files.names}
    parts = (part for name in files.given for part in parts_beside(files.path(name)))
    folders = {os.path.dirname(own[n]) for n in own if "/" in n and n not in files.given}
    classes = [folders_in(Path(above)) for above in sorted(set(map(os.path.dirname, folders)))]
    return key_of(derived.stamp_of([*own.values(), *sorted(parts)]), classes, files.classes_beside)


def _splits_beside(name: str, others: Iterable[str]) -> list[str]:
    return [other for other in others if split_in(name) and other != name and split_in(other)]


def pinned(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> tuple[Path, Parts]:
    """The dataset's folder, and what the pins gave there. A user's additions are not among it."""
    from dsfetch.folders.building import ensure_tree, place_for

    if place := place_for(session, dataset, files):
        return place.folder, {file.name: {file.name: place.record_of(file.name)} for file in files}
    tree, wanted = ensure_tree(session, dataset, files), {file.name for file in files}
    return tree.path, {one.part: one.files for one in tree.manifests() if one.part in wanted}


def listed(dataset: Dataset, splits: Sequence[str]) -> dict[str, FileSpec]:
    """The pinned files to read, by their names in the source. This downloads nothing."""
    asked = [split for split in splits if split in dataset.splits]
    files = [*dataset.select(), *(dataset.select(asked) if asked else ())]
    by_name = {_name_of(dataset, file): file for file in files}
    return {name: by_name[name] for name in without_clutter(list(by_name))}


def _name_of(dataset: Dataset, file: FileSpec) -> str:
    if file.name == dataset.within:
        return posixpath.basename(file.name)
    name = file.name.removeprefix(f"{dataset.within}/")
    is_told_by_entry = len(file.splits) == 1 and not (dataset.entry.addresses or split_in(name))
    return f"{file.splits[0]}/{name}" if is_told_by_entry else name


def of_dataset(session: Session, dataset: Dataset, specs: Mapping[str, FileSpec]) -> Files:
    """For a dataset whose entry does not say how to read it."""
    is_one_file = any(file.name == dataset.within for file in specs.values())
    files = Files(
        Path(),
        list(specs),
        dataset.label,
        posixpath.basename(dataset.within) or (min(specs) if len(specs) == 1 else ""),
        frozenset(specs if is_one_file else ()),
        classes_beside=_classes_beside(dataset),
        is_a_chosen_part=dataset.entry.is_part and not dataset.asked,
    )
    if dataset.entry.addresses and _are_only_tables(specs):
        # A hub's tables can be very large, so only those that the planner opens are fetched.

        def fetch(names: Sequence[str]) -> list[Path]:
            folder, parts = pinned(session, dataset, [specs[name] for name in names])
            return [folder / min(parts[specs[name].name]) for name in names]

        return replace(files, fetch=fetch)
    # Hidden files too, since one may keep an empty class.
    needed = {file.name: file for file in (*dataset.select(), *specs.values())}
    folder, parts = pinned(session, dataset, list(needed.values()))
    places: dict[str, tuple[Path, str]] = {}
    for name, file in specs.items():
        own = {_name_of_content(name, file, real): real for real in parts.get(file.name, ())}
        # An archive that was unpacked late has stayed beside its files.
        places |= {key: (folder, real) for key, real in own.items() if key != name or len(own) == 1}
    return replace(
        files,
        root=folder,
        names=without_clutter(sorted(places)),
        given=frozenset(name for name in places if is_one_file and "/" not in name),
        elsewhere={name: place for name, place in places.items() if name != place[1]},
        records={name: record for part in parts.values() for name, record in part.items()},
    )


def _are_only_tables(names: Collection[str]) -> bool:
    """A few pictures beside Parquet files are the figures of a read-me file."""
    kinds = by_kind(names)
    if any(kinds[kind] for kind in (Kind.ARCHIVE, Kind.RECORDS, Kind.SOUND, Kind.UNKNOWN)):
        return False
    suffixes = set(map(suffix_of, kinds[Kind.TABLE]))
    if kinds[Kind.PICTURE]:
        return ".parquet" in suffixes and len(kinds[Kind.PICTURE]) < FEW_PICTURES
    return bool(suffixes) and ".txt" not in suffixes


def _name_of_content(name: str, file: FileSpec, real: str) -> str:
    """Pinned archives are unpacked into one folder. Their names keep them apart here."""
    inner = real.removeprefix(f"{file.subfolder}/") if file.subfolder else real
    if inner == file.name:
        return name
    if inner == COMPRESSED.sub("", file.name):
        return COMPRESSED.sub("", name)
    return f"{name}/{inner}" if ARCHIVE.search(name) else inner


def _classes_beside(dataset: Dataset) -> dict[str, list[str]]:
    parent, _, own = dataset.within.rpartition("/")
    found: defaultdict[str, set[str]] = defaultdict(set)
    for file in dataset.files if split_in(own) else ():
        if file.name.startswith(f"{parent}/" * bool(parent)):
            split, *inside = file.name.removeprefix(f"{parent}/").split("/")
            found[split].update(inside[:-1][:1])
    return {split: sorted(found[split]) for split in _splits_beside(own, found)}
