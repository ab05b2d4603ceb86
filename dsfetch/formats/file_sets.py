"""A split whose items are files: pictures, recordings or texts."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dsfetch import notes
from dsfetch.errors import DataError
from dsfetch.text import encoding_of

if TYPE_CHECKING:
    from dsfetch.formats.items import Array
    from dsfetch.formats.samples import Samples
    from dsfetch.formats.tables.rows import Batches, Rows

PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".jpe", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".pgm", ".ppm", ".pbm"),
)
SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aiff", ".au", ".sph")
_MOST_NUMBERED_CLASSES = 100_000
_FILES_A_BATCH = 2000


class FileSet(NamedTuple):
    root: Path
    names: Sequence[str]
    labels: Array | None = None
    classes: tuple[str, ...] = ()  # none where the labels were numbers already
    columns: Mapping[str, Sequence[str]] = {}  # what else a list says of each file
    highest: int = -1  # of those numbers, in any split
    mode: str = "RGB"

    def labels_or_none(self) -> Array:
        return np.full(len(self.names), -1) if self.labels is None else self.labels

    def class_names(self) -> tuple[str, ...]:
        count = self.highest + 1 if self.highest < _MOST_NUMBERED_CLASSES else 0
        return self.classes or tuple(map(str, range(count)))


def whole_number(name: str) -> int | None:
    found = re.fullmatch(r"(-?[0-9]{1,18})(\.0)?", name)
    return int(found[1]) if found else None


def numbering(names: Collection[str]) -> tuple[dict[str, int], tuple[str, ...]]:
    """Each name's label, and the classes. Names that are all whole numbers keep those."""
    numbers = {name: number for name in names if (number := whole_number(name)) is not None}
    if len(set(numbers.values())) == len(names):
        return numbers, ()
    classes = tuple(sorted(names))
    return {name: index for index, name in enumerate(classes)}, classes


def pictures(files: FileSet) -> Samples:
    from dsfetch.formats.images.pictures import Decoder
    from dsfetch.formats.problems import Problems
    from dsfetch.formats.samples import Samples

    def decoded(decoder: Decoder, data: bytes, path: Path) -> Array:
        return decoder.array(data, path)

    def checked(decoder: Decoder, data: bytes, path: Path) -> bytes:
        with notes.collected():  # nothing is left out, since the file is kept
            decoder.picture(data, path)
        return data

    def each(take: Callable[[Decoder, bytes, Path], Any]) -> Iterator[tuple[Any, Any]]:
        decoder, problems = Decoder(), Problems()
        for name, label in _in_order(files):
            try:
                item = take(decoder, (files.root / name).read_bytes(), files.root / name)
            except DataError as exc:
                problems.add(exc)
            if not problems:
                yield item, label
        problems.raise_any()

    return Samples(partial(each, decoded), files.classes, partial(each, checked), files)


def _in_order(files: FileSet) -> list[tuple[str, Any]]:
    """Files that are numbered across the classes go in the order of their numbers."""
    labels = [None] * len(files.names) if files.labels is None else files.labels.tolist()
    items = list(zip(files.names, labels, strict=True))
    stems = {name: name.rpartition("/")[2].rpartition(".")[0] for name in files.names}
    if len(set(stems.values())) == len(items) and all(map(str.isdecimal, stems.values())):
        items.sort(key=lambda item: int(stems[item[0]]))
    return items


def texts(files: FileSet, stated: str | None, other: str = "utf-8") -> Rows:
    """With no `stated` encoding, `other` is that of the files that are not Unicode."""
    from dsfetch.formats.tables.rows import Rows, arrow
    from dsfetch.formats.text.encodings import open_text

    def text_of(path: Path) -> str:
        data = path.read_bytes()
        try:
            return data.decode(stated or encoding_of(data))
        except UnicodeError:
            with open_text(path, stated or other) as text:  # its error gives the line
                return text.read()

    def batches() -> Batches:
        pa, labels = arrow(), files.labels_or_none()
        for start in range(0, max(1, len(files.names)), _FILES_A_BATCH):
            part = slice(start, start + _FILES_A_BATCH)
            found = [text_of(files.root / name) for name in files.names[part]]
            yield pa.table({"text": pa.array(found, pa.large_string()), "label": labels[part]})

    return Rows(batches, files.class_names(), is_of_files=True)


def sounds(files: FileSet) -> Rows:
    from dsfetch.formats.tables.rows import PATH_COLUMN, Rows, arrow

    def batches() -> Batches:
        pa = arrow()
        columns = {PATH_COLUMN: pa.array(files.names, pa.string()), **files.columns}
        has_labels = files.labels is not None or not files.columns
        yield pa.table(columns | ({"label": files.labels_or_none()} if has_labels else {}))

    return Rows(batches, files.class_names(), files.root, is_of_files=True)
