"""The values of an entry's `read.reader`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from dsfetch.errors import DataError, UsageError
from dsfetch.formats.arrays import published
from dsfetch.formats.entries import listed, tables
from dsfetch.formats.entries.listed import Published
from dsfetch.formats.images.pictures import pillow
from dsfetch.formats.items import Items
from dsfetch.formats.samples import Samples
from dsfetch.formats.tables.rows import Batches, Rows, arrow
from dsfetch.text import nearest

SCENES = "cityscapes"
_OF_ARRAYS: dict[str, Callable[[published.SplitFiles], Items]] = {
    "idx": published.read_idx_split,
    "npz": published.read_npz,
    "cifar-python": published.read_cifar_python,
    "cifar-binary": published.read_cifar_binary,
    "stl10": published.read_stl10,
    "svhn": published.read_svhn,
    "usps": published.read_usps,
}
_OF_PICTURES = {"photos": listed.read_photos, "flowers102": listed.read_flowers102}
_OF_ROWS = {
    "table": tables.read_table,
    "lines": tables.read_lines,
    "texts": tables.read_texts,
    "audio": tables.read_audio,
    "vectors": tables.read_vectors,
    "squad": tables.read_squad,
}


def check_reader(name: str) -> None:
    """That it exists, and has its packages. Call this before anything is downloaded."""
    if name not in (known := [*_OF_ARRAYS, *_OF_PICTURES, *_OF_ROWS, SCENES]):
        hint = f"{nearest(name, known)}Choose from: {', '.join(known)}."
        raise UsageError(f"{name!r} is not a known reader.", hint=hint)
    if name not in _OF_ARRAYS:
        arrow() if name in _OF_ROWS else pillow()


def read(source: Published, label: str) -> Items | Samples | Rows:
    reader, split = source.keys["reader"], source.keys["split"]

    def check(count: int) -> None:
        if not count or count != source.keys.get("count", count):
            expected = f"{source.keys['count']:,}" if "count" in source.keys else "some"
            raise DataError(
                f"{label} has {count:,} items in {split}, but it should have {expected}.",
                hint="Its files are not laid out as its entry's `read` keys say. `dsfetch get "
                f"{label}` gives their folder.",
            )

    if reader in _OF_ARRAYS:
        images, labels = (
            [source.root / name for name in source.texts(k)] for k in ("images", "labels")
        )
        files = published.SplitFiles(images, next(iter(labels), None), source.keys)
        items = published.read_split(_OF_ARRAYS[reader], files)
        check(items.count)
        return replace(items, classes=source.classes)
    if reader in _OF_PICTURES:
        pictures = _OF_PICTURES[reader](source)
        check(len(pictures.opened.names))
        return pictures
    rows = _OF_ROWS[reader](source)

    def counted() -> Batches:
        count = 0
        for batch in rows.batches():
            count += batch.num_rows
            yield batch
        check(count)

    return rows._replace(batches=counted)
