"""From a user's files to splits of labelled images."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dsfetch import progress
from dsfetch.errors import DataError, UsageError
from dsfetch.formats import not_data
from dsfetch.formats.detect import FormatName, detect
from dsfetch.formats.dispatch import FORMATS
from dsfetch.formats.images.pictures import SUFFIXES
from dsfetch.formats.items import Items
from dsfetch.formats.samples import ReadOptions, Sample, Samples, gather
from dsfetch.fs import children
from dsfetch.model import is_dataset_name
from dsfetch.text import some

SplitData = Items | Samples
_SPLIT_WORDS = {
    "train": "train|training",
    "test": "test|testing|t10k",
    "val": "val|valid|validation",
    "extra": "extra",
    "unlabeled": "unlabeled",
}


class NamedArray(NamedTuple):
    """An array that may be images or labels."""

    name: str
    label: str
    array: Items

    @property
    def is_labels(self) -> bool:
        is_named = re.search(r"label|target|(?<![a-z])y(?![a-z])", self.name.lower())
        return self.array.shape in ((), (1,)) or (len(self.array.shape) == 1 and bool(is_named))


def find(paths: Sequence[Path], options: ReadOptions) -> dict[str, SplitData]:
    """The splits in some files and folders. Shards of one split are joined in the order given."""
    arrays: list[NamedArray] = []
    shards: dict[str, dict[Path, Samples]] = {}
    for path, name in _readable(paths):
        format = FORMATS[name]
        if format.arrays:
            for key, array in format.arrays(path).items():
                label = str(path) if key == path.name else f"{path}:{key}"
                arrays.append(
                    NamedArray(key if split_in(key) else f"{path.name} {key}", label, array)
                )
        for part in format.samples(path, options) if format.samples else ():
            where = path.parent.name if path.name == "data.mdb" else path.name
            shards.setdefault(part.split or split_in(where) or "train", {})[path] = part
    splits: dict[str, SplitData] = dict(pair(arrays))
    for split, by_path in shards.items():
        parts = list(by_path.values())
        if len(parts) > 1:
            progress.note(f"Joining {some([path.name for path in by_path])} as {split}.")
        if split in splits:
            raise UsageError(
                f"Two formats both give the split {split!r}.", hint="Give one of them."
            )
        splits[split] = Samples(split, partial(_chained, parts), parts[0].classes)
    return splits


def as_items(source: SplitData, label: object) -> Items:
    return gather(source.read(), source.classes, label) if isinstance(source, Samples) else source


def _chained(parts: Sequence[Samples]) -> Iterator[Sample]:
    for part in parts:
        yield from part.read()


def _readable(paths: Sequence[Path]) -> Iterator[tuple[Path, FormatName]]:
    """Each source with its format. A plain folder stands for the sources in it."""
    for path in dict.fromkeys(paths):
        name = detect(path)
        inner = _sources_in(path) if name in ("folder", "images") else []
        # A table or a listing beside pictures is only about them.
        rivals = [p.name for p, kind in inner if kind not in ("csv", "cntk_legacy")]
        if name == "images" and rivals:
            raise UsageError(
                f"{path} holds both pictures and {some(rivals, 3)}.",
                hint="Name the files that you mean, or give a folder that has only the pictures.",
            )
        if _has_images(name):
            yield path, name
        elif inner:
            yield from inner
        else:
            raise _not_a_source(path, name)


def _sources_in(folder: Path) -> list[tuple[Path, FormatName]]:
    found = []
    for path in children(folder):
        is_data_folder = path.is_dir() and (path / "data.mdb").exists()
        if path.name.startswith(".") or path.suffix.lower() in SUFFIXES:
            continue
        name: FormatName = detect(path) if path.is_file() or is_data_folder else "folder"
        if _has_images(name):
            found.append((path, name))
        elif path.is_file() and split_in(path.name) and name != "text":
            progress.warn(f"Left out: {_not_a_source(path, name).message}")
    return found


def _has_images(name: FormatName) -> bool:
    return name in FORMATS and bool(FORMATS[name].samples or FORMATS[name].arrays)


def _not_a_source(path: Path, name: str) -> DataError:
    with suppress(OSError), open(path, "rb") as stream:
        if wrong := not_data.identify(stream.read(512)):
            return wrong.error(path)
    hint = "Unpack it first." if name in ("tar", "zip") else "`dsfetch inspect` shows what it is."
    return DataError(f"{path} ({name}) is not a source of labelled images.", hint=hint)


def split_in(name: str) -> str:
    """The split that a file's name suggests, or nothing."""
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()):
            return split
    return ""


def pair(arrays: Sequence[NamedArray]) -> dict[str, Items]:
    """Give each array of images its labels: by the split in their names, or else by count."""
    images = [array for array in arrays if not array.is_labels]
    labels = [array for array in arrays if array.is_labels]
    splits: dict[str, Items] = {}
    for found in images:
        split = split_in(found.name)
        mates = labels if len(images) == 1 else [m for m in labels if split_in(m.name) == split]
        if len(mates) > 1 or not (mates or split):
            mates = [mate for mate in mates or labels if mate.array.count == found.array.count]
        split = split or (split_in(mates[0].name) if mates else "") or "train"
        if len(mates) > 1 or split in splits:
            raise UsageError(
                f"It is not clear which images and labels belong together: "
                f"{some([array.label for array in arrays])}.",
                hint="Convert one file of images and its labels at a time, with --split NAME.",
            )
        splits[split] = found.array
        for mate in mates:
            splits[split] = found.array.with_labels(mate.array.whole(), mate.label)
            labels = [other for other in labels if other is not mate]
    if labels:
        raise UsageError(
            f"{labels[0].label} holds labels, but no images go with it.",
            hint="Give the file of images too.",
        )
    return splits


def choose_splits(splits: dict[str, SplitData], wanted: Sequence[str]) -> dict[str, SplitData]:
    """Apply --split: it picks among several splits, and names a lone one."""
    if len(splits) == len(wanted) == 1:
        if not is_dataset_name(wanted[0]):
            raise UsageError(
                f"{wanted[0]!r} is not a valid name for a split.", hint="Use letters and digits."
            )
        return dict(zip(wanted, splits.values(), strict=True))
    for name in wanted:
        if name not in splits:
            raise UsageError(f"There is no split {name!r}.", hint=f"Found: {', '.join(splits)}.")
    return {name: splits[name] for name in wanted or splits}
