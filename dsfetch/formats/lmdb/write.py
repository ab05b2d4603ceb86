"""Writing images as Caffe's Datums."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch.errors import LocalError, UsageError
from dsfetch.extras import require
from dsfetch.formats import protobuf
from dsfetch.formats.images.png import check_writable
from dsfetch.formats.items import Splits
from dsfetch.formats.lmdb.datums import ORDER_FILE
from dsfetch.formats.samples import Sample, Samples, each

_BATCH = 4 << 20  # bytes; a transaction is held in memory
_SPARE = 1 << 20


def write_lmdb(splits: Splits, folder: Path, name: str) -> None:
    """Raw Datums in BGR, as Caffe's convert_imageset writes them."""
    for split, items in splits.items():
        check_writable(items, split, "lmdb", (np.uint8, np.float32))
        _write(folder / f"{split}_lmdb", map(_raw, each(items)))
        if items.shape[2:]:  # a database has no place to say this
            (folder / f"{split}_lmdb" / ORDER_FILE).write_bytes(b"bgr\n")


def write_encoded(samples: Samples, folder: Path, split: str) -> None:
    assert samples.encoded
    _write(
        folder / f"{split}_lmdb", (_datum(y, data=x, encoded=True) for x, y in samples.encoded())
    )


def _raw(sample: Sample) -> bytes:
    image, label = sample
    planes = image[None] if image.ndim == 2 else image.transpose(2, 0, 1)[::-1]
    sides = dict(zip(("channels", "height", "width"), planes.shape, strict=True))
    if image.dtype == np.uint8:
        return _datum(label, **sides, data=planes.tobytes())
    return _datum(label, **sides, float_data=planes.ravel().tolist())


def _datum(label: Any, **fields: Any) -> bytes:
    try:
        datum = protobuf.message_class("Datum")(label=label, **fields)
    except (TypeError, ValueError) as exc:
        hint = "A Datum's label is one whole number. tfrecord and parquet take others."
        raise UsageError(f"lmdb cannot hold the label {label!r:.60}.", hint=hint) from exc
    return bytes(datum.SerializeToString())


def _write(folder: Path, values: Iterable[bytes]) -> None:
    """A new database, whose keys count from 00000000."""
    lmdb = require("lmdb", extra="records", purpose="Writing LMDB")
    try:
        with lmdb.open(str(folder), lock=False, sync=False, mode=0o777) as database:
            count = 0
            for batch in _batches(values):
                # On Windows the file is as large as the map, so the map grows only as needed.
                more = _SPARE + 3 * sum(64 + len(value) for value in batch)
                database.set_mapsize(_used(database) + more)
                with database.begin(write=True) as transaction:
                    for value in batch:
                        transaction.put(b"%08d" % count, value, append=True)
                        count += 1
            size = _used(database)
    except lmdb.Error as exc:  # it reports a short write as an error of input or output
        hint = "The disk may be full. Free some space, or choose another --out."
        raise LocalError(f"{folder.name} cannot be written: {exc}.", hint=hint) from exc
    os.truncate(folder / "data.mdb", size)


def _used(database: Any) -> int:
    return int((database.info()["last_pgno"] + 1) * database.stat()["psize"])


def _batches(values: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for value in values:
        batch.append(value)
        if (size := size + len(value)) >= _BATCH:
            yield batch
            batch, size = [], 0
    yield batch
