"""Writing a split in the form that `load` maps: arrays, a table, pictures, or a list of them."""

from __future__ import annotations

import io
import json
import os
import posixpath
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dsfetch import fs, notes, progress
from dsfetch.digest import digest_file
from dsfetch.formats.file_sets import FileSet
from dsfetch.formats.tables.rows import Batches, Rows, write_arrow
from dsfetch.notes import Note
from dsfetch.session import Session

if TYPE_CHECKING:
    from dsfetch.formats.samples import Samples
    from dsfetch.reading.execute import SplitData
    from dsfetch.reading.files import Records


ABOUT, _TABLE = "about.json", "table.arrow"


def write(
    session: Session,
    folder: Path,
    data: SplitData,
    records: Records,
    label: str,
    split: str,
    said: list[Note],
) -> dict[str, str]:
    """Returns each file's sha256. `records` are those of the files that `data` lists."""
    with notes.collected() as found:
        hashes, about = _write_data(session, folder, data, records, label)
    about |= {"split": split, "notes": list(dict.fromkeys([*said, *found]))}
    (folder / ABOUT).write_text(json.dumps(about), encoding="utf-8")
    for path in folder.iterdir():
        hashes[path.name] = hashes.get(path.name) or digest_file(path).sha256
        fs.make_read_only(path)
    return hashes


def _write_data(
    session: Session, folder: Path, data: SplitData, records: Records, label: str
) -> tuple[dict[str, str], dict[str, Any]]:
    """The hashes that are known already, and what `load` needs to know."""
    about: dict[str, Any] = {"classes": data.classes}
    if isinstance(data, Rows):
        sha256 = data.feed(partial(_write_table, folder / _TABLE, label))
        place = _place(session, data.paths_under, records) if data.paths_under else {}
        return {_TABLE: sha256}, about | {"kind": "table"} | place
    from dsfetch.formats.arrays import npy
    from dsfetch.formats.samples import Samples, gather

    if isinstance(data, Samples) and isinstance(data.opened, FileSet):
        return {}, about | _write_list(session, folder, data.opened, records)
    if isinstance(data, Samples) and data.encoded:
        return {}, about | _write_pictures(folder, data, label)
    npy.write_pair(gather(data, label) if isinstance(data, Samples) else data, folder)
    return {}, about | {"kind": "arrays"}


def _place(session: Session, root: Path, records: Records) -> dict[str, str]:
    """A folder of the cache is named relative to it, since a cache may be moved."""
    for cache in session.cache.roots if records else [session.cache.home]:
        if root.is_relative_to(cache):
            return {"in_cache": root.relative_to(cache).as_posix()}
    return {"folder": str(root.absolute())}


def _write_table(path: Path, label: str, batches: Batches) -> str:
    def counted() -> Batches:
        for batch in batches:
            yield batch
            advance(batch.num_rows)

    with progress.bar(f"Reading {label}", None, unit=" rows") as advance:
        return write_arrow(counted(), path)


def _write_list(session: Session, folder: Path, files: FileSet, records: Records) -> dict[str, Any]:
    """With enough to check each file as it is read, so that opening need not look at them all."""
    place = _place(session, files.root, records)
    inside = "/".join(place.get("in_cache", "").split("/")[2:])
    known = [records[posixpath.join(inside, name)] for name in files.names]
    stamps = [(record.mtime_ns, int(record.sha256[:15], 16)) for record in known]
    np.save(folder / "stamps.npy", np.array(stamps, np.int64).reshape(-1, 2))
    (folder / "names.txt").write_bytes("\0".join(files.names).encode(errors="surrogateescape"))
    if files.labels is not None:
        np.save(folder / "labels.npy", files.labels)
    holders = sorted({name.rpartition("/")[0] for name in files.names})
    times = {holder: os.stat(files.root / holder).st_mtime_ns for holder in holders}
    about = {"kind": "files", "classes": files.class_names(), "mode": files.mode, "times": times}
    return about | place


def _write_pictures(folder: Path, source: Samples, label: str) -> dict[str, Any]:
    from dsfetch.formats.images.pictures import pillow
    from dsfetch.formats.items import whole_labels
    from dsfetch.formats.samples import label_array

    assert source.encoded
    image_module, ends, labels, is_grey = pillow(), [0], [], True
    with (
        open(folder / "pictures.bin", "wb") as out,
        progress.bar(f"Reading {label}", None, unit=" images") as advance,
    ):
        for data, found in source.encoded():
            ends.append(ends[-1] + out.write(data))
            labels.append(found)
            with suppress(Exception):  # a damaged one is reported when it is decoded
                is_grey = is_grey and image_module.open(io.BytesIO(data)).mode in ("1", "L", "LA")
            advance(1)
    np.save(folder / "ends.npy", np.array(ends, np.int64))
    if (array := label_array(labels, label)) is not None:
        np.save(folder / "labels.npy", whole_labels(array, label))
    return {"kind": "pictures", "mode": "L" if is_grey else "RGB"}
