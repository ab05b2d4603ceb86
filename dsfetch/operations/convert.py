"""`convert`: a dataset, or a user's own files, in another format."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from dsfetch import fs, progress
from dsfetch.access import restrict
from dsfetch.arguments import as_list
from dsfetch.catalog.settings import Options
from dsfetch.errors import UsageError, again_if_listing_changes, local_errors
from dsfetch.folders import in_place, output
from dsfetch.folders.building import place_for
from dsfetch.formats.dispatch import WRITERS, Output, lookup
from dsfetch.formats.file_sets import FileSet
from dsfetch.formats.images.png import OWN_NAME
from dsfetch.formats.items import Array, Items
from dsfetch.formats.options import ReadOptions, checked
from dsfetch.formats.samples import MixedSizesError, Samples, gather
from dsfetch.formats.shaping import of_one_depth, shaped
from dsfetch.formats.tables.parquet import hub_metadata
from dsfetch.formats.tables.rows import Rows, with_whole_paths
from dsfetch.fs import StrPath
from dsfetch.gating import output_access
from dsfetch.model import Dataset
from dsfetch.reading.advice import as_command, ways_on
from dsfetch.reading.execute import has_masks
from dsfetch.reading.source import Source, source_of
from dsfetch.reading.whole import SplitData, as_vectors, not_images, splits_of
from dsfetch.session import Session
from dsfetch.store.in_place import refuse_writing
from dsfetch.text import some

_WRITTEN = re.compile(rf"{OWN_NAME.pattern}|(data|lock)\.mdb|channel-order\.txt")
_OF_TEXT = ("lines", "texts", "audio", "squad", "vectors")  # readers whose rows are not numbers
_FOR_AMOUNTS = ("npy", "npz", "idx", "csv", "cntk", "cntk-legacy")
_MOST_CLASSES = 100_000


@local_errors()
@again_if_listing_changes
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
    channel_order: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    **options: Unpack[Options],
) -> list[Path]:
    """Write a dataset, or your own images or tables, into `out`. Return the paths written."""
    writer = lookup(WRITERS, to := to.lower().replace("_", "-"), "format")
    stated = {"size": size, "label": label, "shape": shape, "dtype": dtype}
    stated |= {"channel_order": channel_order, "header": header}
    reading = checked(**(stated := stated | {"separator": separator, "encoding": encoding}))
    is_for_images = any((reading.size, reading.label, reading.shape, reading.dtype))
    reading = reading._replace(as_images=is_for_images or not writer.table)
    if keep_encoded and (not writer.encoded or reading.size or reading.shape or reading.dtype):
        hint = "It is for tfrecord, lmdb and parquet, with no --size, --shape or --dtype."
        raise UsageError("--keep-encoded cannot be used here.", hint=hint)
    folder = Path(out).expanduser()
    given: dict[str, Any] = {
        "to": to,
        "out": out,
        "split": as_list(split) or None,
        "force": force or None,
    }
    given |= {"keep_encoded": keep_encoded or None, **stated}
    given |= {key: options.get(key) or None for key in ("cache", "mirror", "offline")}
    with Session(options) as session:
        refuse_writing(session.cache, folder)
        found = source_of(session, source)
        place = place_for(session, found, found.select()) if isinstance(found, Dataset) else None
        with output.staging_in(folder) as staging, ways_on(as_command("convert"), found, given):
            _convert(session, found, as_list(split), reading, to, staging, keep_encoded)
            written = [folder / path.name for path in fs.children(staging)]
            if place and isinstance(found, Dataset):
                in_place.confirm(found, place, found.select())
            for path in written:
                refuse_writing(session.cache, path, or_around=True)
            restrict(staging, output_access(session, found))
            output.publish_whole(staging, folder, _WRITTEN, force=force)
    return written


def _convert(
    session: Session,
    source: Source,
    wanted: list[str],
    reading: ReadOptions,
    to: str,
    folder: Path,
    keep_encoded: bool,
) -> None:
    where, name, has_classes = some(list(map(str, source)), 2), "data", False
    if isinstance(source, Dataset):
        where, name = source.label, name if source.asked else source.label.replace(":", "-")
        has_classes = bool(source.classes) and source.read.get("reader") != "table"
        if reading.as_images and (source.read.get("reader") in _OF_TEXT or "text" in source.read):
            raise not_images(where)
        if source.read.get("reader") == "cityscapes":  # before it is downloaded
            raise has_masks(where)
    # One-hot labels must be as wide in this split as in the others.
    splits, others = splits_of(session, source, wanted, reading, with_others=to == "cntk")
    restrict(folder, output_access(session, source))
    tables = {key: data for key, data in splits.items() if isinstance(data, Rows)}
    images = {key: data for key, data in splits.items() if not isinstance(data, Rows)}
    is_for_rows = WRITERS[to].table and not (reading.size or reading.shape or reading.dtype)
    if tables and is_for_rows and not (reading.label and not _are_of_files(tables)):
        for key, rows in tables.items():
            _write_table(WRITERS[to], rows, folder / f"{key}.{to}")
    elif tables:
        peers = {f"/{at}": data for at, data in enumerate(others) if isinstance(data, Rows)}
        vectors = as_vectors(tables | peers, reading.label, where)
        images |= {key: vectors[key] for key in tables}
        others = [vectors[key] for key in peers]
    if not images:
        return
    if (classes := next(iter(images.values())).classes) and not has_classes:
        progress.note(f"Labels: {some([f'{n} is {c}' for n, c in enumerate(classes)], 20)}.")
    for key, data in images.items():
        is_of_pictures = isinstance(data, Samples) and data.encoded and not reading.dtype
        images[key] = shaped(
            of_one_depth(data, where) if isinstance(data, Samples) and is_of_pictures else data,
            reading,
            where,
        )
    if to == "cntk" and not classes and (count := max(map(_count_classes, others), default=0)):
        numbered = tuple(map(str, range(count)))
        images = {key: _with_classes(data, numbered) for key, data in images.items()}
    _write_images(WRITERS[to], to, images, folder, name, where, keep_encoded)


def _are_of_files(tables: Mapping[str, Rows]) -> bool:
    """Then --label has chosen their labels, and asks for no arrays."""
    return all(rows.is_of_files for rows in tables.values())


def _count_classes(data: SplitData) -> int:
    if isinstance(data, Rows) or (isinstance(data, Samples) and data.has_targets):
        return 0
    if isinstance(data, Items):
        labels: Iterable[Any] = () if data.labels is None else data.labels
    elif isinstance(data.opened, FileSet):
        labels = [data.opened.highest]
    else:
        labels = (label for _, label in (data.encoded or data.read)())
    highest = max((int(n) for n in labels if isinstance(n, int | float | np.number)), default=-1)
    return min(highest + 1, _MOST_CLASSES)


def _with_classes(data: Items | Samples, classes: tuple[str, ...]) -> Items | Samples:
    return (
        replace(data, classes=classes)
        if isinstance(data, Items)
        else data._replace(classes=classes)
    )


def _write_table(writer: Output, rows: Rows, path: Path) -> None:
    assert writer.table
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
            has_amounts = any(
                i.labels is not None and i.labels.dtype.kind == "f" for i in arrays.values()
            )
            if has_amounts and to not in _FOR_AMOUNTS:
                message = f"The labels of {where} are amounts, and {to} holds only classes."
                raise UsageError(message, hint=f"Use --to with one of: {', '.join(_FOR_AMOUNTS)}.")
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
        return gather(data._replace(read=partial(_each_counted, data.read, advance)), label)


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
