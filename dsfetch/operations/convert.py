"""`convert`: a dataset, or a user's own files, in another format."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from dsfetch import fs, progress
from dsfetch.catalog.settings import Options
from dsfetch.errors import UsageError, local_errors
from dsfetch.formats.dispatch import WRITERS, Output, lookup
from dsfetch.formats.images.png import OWN_NAME
from dsfetch.formats.items import Array, Items
from dsfetch.formats.options import ReadOptions, checked
from dsfetch.formats.samples import MixedSizesError, Samples, gather
from dsfetch.formats.shaping import shaped
from dsfetch.formats.tables.parquet import hub_metadata
from dsfetch.formats.tables.pixel_rows import not_images
from dsfetch.formats.tables.rows import Rows, with_whole_paths
from dsfetch.fs import StrPath
from dsfetch.model import Dataset
from dsfetch.text import some
from dsfetch.workspace import output
from dsfetch.workspace.arguments import as_list
from dsfetch.workspace.loading.inputs import splits_of
from dsfetch.workspace.loading.naming import dataset_or_paths
from dsfetch.workspace.loading.published import gives_a_table
from dsfetch.workspace.session import Session

_WRITTEN = re.compile(rf"{OWN_NAME.pattern}|(data|lock)\.mdb")


class _Unstated(str):
    """A default that can be told from the same word, given on purpose."""


UNSTATED_ORDER = _Unstated("bgr")


@local_errors()
def convert(
    source: StrPath | Iterable[StrPath],
    *,
    to: str,
    out: StrPath,
    split: str | Iterable[str] | None = None,
    force: bool = False,
    keep_encoded: bool = False,
    size: int | str | Sequence[int] | None = None,
    label: str | None = None,
    shape: str | Sequence[int] | None = None,
    dtype: Any = None,
    channel_order: str | None = UNSTATED_ORDER,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    **options: Unpack[Options],
) -> list[Path]:
    """Write a dataset, or your own images or tables, into `out`. Return the paths written."""
    writer = lookup(WRITERS, to := to.lower().replace("_", "-"), "format")
    reading = checked(
        size=size,
        label=label,
        shape=shape,
        dtype=dtype,
        channel_order=None if channel_order is UNSTATED_ORDER else channel_order,
        header=header,
        separator=separator,
        encoding=encoding,
    )
    is_for_images = any((reading.size, reading.label, reading.shape, reading.dtype))
    reading = reading._replace(as_images=is_for_images or not writer.table)
    if keep_encoded and (not writer.encoded or reading.size or reading.shape or reading.dtype):
        hint = "It is for tfrecord, lmdb and parquet, with no --size, --shape or --dtype."
        raise UsageError("--keep-encoded cannot be used here.", hint=hint)
    session, folder = Session(options), Path(out).expanduser()
    with output.staging_in(folder) as staging:
        given = dataset_or_paths(session, source)
        if isinstance(given, Dataset):
            where, name = given.label, "data" if given.asked else given.label.replace(":", "-")
        else:
            where, name = some(list(map(str, given)), 2), "data"
        if reading.as_images and isinstance(given, Dataset) and gives_a_table(given):
            raise not_images(where)
        splits = splits_of(session, given, as_list(split), reading)
        images = {
            key: shaped(data, reading, where)
            for key, data in splits.items()
            if not isinstance(data, Rows)
        }
        for key, rows in splits.items():
            if isinstance(rows, Rows):
                _write_table(writer, rows, staging / f"{key}.{to}", reading, where)
        if images:
            if (classes := next(iter(images.values())).classes) and not (
                isinstance(given, Dataset) and given.classes
            ):
                progress.note(
                    f"Labels: {some([f'{n} is {c}' for n, c in enumerate(classes)], 20)}."
                )
            _write_images(writer, to, images, staging, name, where, keep_encoded)
        written = [folder / path.name for path in fs.children(staging)]
        output.publish_whole(staging, folder, _WRITTEN, force=force)
    return written


def _write_table(writer: Output, rows: Rows, path: Path, reading: ReadOptions, where: str) -> None:
    if not (writer.table and rows.fits(reading)):
        raise not_images(where)
    if rows.paths_under:
        rows = rows.mapped(partial(with_whole_paths, folder=rows.paths_under.absolute()))
    if rows.classes:
        metadata = hub_metadata(rows.classes, {})
        rows = rows.mapped(lambda table: table.replace_schema_metadata(metadata))
    rows.feed(partial(writer.table, path=path))


def _write_images(
    writer: Output,
    to: str,
    splits: Mapping[str, Items | Samples],
    folder: Path,
    name: str,
    where: str,
    keep_encoded: bool,
) -> None:
    files = {
        key: data for key, data in splits.items() if isinstance(data, Samples) and data.encoded
    }
    can_keep = writer.encoded is not None and len(files) == len(splits)
    if keep_encoded and not can_keep:
        raise UsageError(f"{where} has no picture files to keep.", hint="Leave out --keep-encoded.")
    if not (can_keep and (keep_encoded or to == "parquet")):
        try:
            arrays = {key: _as_items(data, f"{where} ({key})") for key, data in splits.items()}
        except MixedSizesError:
            if not can_keep:
                raise
            progress.warn(
                "The pictures differ in size, so their files are kept as they are, as with "
                "--keep-encoded. For pixels, give --size HxW."
            )
        else:
            if can_keep:
                progress.note("These are raw pixels. --keep-encoded would take less space.")
            total = sum(items.count for items in arrays.values())
            with progress.bar(f"Writing {to}", total, unit=" images") as advance:
                writer.images({k: _counted(v, advance) for k, v in arrays.items()}, folder, name)
            return
    assert writer.encoded
    for key, data in files.items():
        with progress.bar(f"Writing {to}", None, unit=" images") as advance:
            writer.encoded(
                data._replace(encoded=partial(_each_counted, data.encoded, advance)), folder, key
            )


def _as_items(data: Items | Samples, label: str) -> Items:
    if isinstance(data, Items):
        return data
    with progress.bar("Reading", None, unit=" images") as advance:
        return gather(_each_counted(data.read, advance), data.classes, label)


def _each_counted(read: Any, advance: progress.Advance) -> Iterator[Any]:
    for item in read():
        yield item
        advance(1)


def _counted(items: Items, advance: progress.Advance) -> Items:
    def read() -> Iterator[Array]:
        for batch in items.read():
            yield batch
            advance(len(batch))

    return replace(items, read=read)
