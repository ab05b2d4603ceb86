"""From a split's plan to its data. Nothing here guesses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from dsfetch.errors import UsageError
from dsfetch.reading.plan import (
    AsPublished,
    Delimited,
    ImageRecords,
    ItemFiles,
    Parquet,
    Scenes,
    SplitPlan,
    Text,
)

if TYPE_CHECKING:
    from dsfetch.formats.items import Items
    from dsfetch.formats.samples import Samples
    from dsfetch.formats.tables.rows import Rows

    SplitData = Items | Samples | Rows


def execute(plan: SplitPlan) -> SplitData:
    """Each reader is imported only here, so that a table pays for no decoder of pictures."""
    match plan:
        case ItemFiles(kind, files, encoding, other_encoding):
            from dsfetch.formats import file_sets

            if kind == "texts":
                return file_sets.texts(files, encoding, other_encoding)
            return file_sets.pictures(files) if kind == "pictures" else file_sets.sounds(files)
        case Delimited(shards, peers):
            from dsfetch.formats.tables import delimited

            return delimited.rows(shards, peers)
        case Text(kind, shards, peers):
            from dsfetch.formats.tables import json_rows, plain

            return json_rows.rows(shards, peers) if kind == "json" else plain.lines(shards)
        case Parquet(shards):
            from dsfetch.formats.tables import parquet

            has_constants = any(shards.values())
            return parquet.with_constants(shards) if has_constants else parquet.rows(list(shards))
        case ImageRecords(shards):
            return _joined([shard.open() for shard in shards])
        case AsPublished(source, label):
            from dsfetch.formats.entries import readers

            return readers.read(source, label)
        case Scenes(root, _):
            raise has_masks(root)


def has_masks(label: object) -> UsageError:
    message = f"{label} has masks for labels, which no format here holds."
    return UsageError(message, hint="Use dsfetch.load, or its files.")


def _joined(parts: Sequence[Items | Samples]) -> Items | Samples:
    from dsfetch.formats.samples import Samples

    if len(parts) == 1:
        return parts[0]
    shards = [part for part in parts if isinstance(part, Samples)]  # arrays come in no shards
    encoded = [shard.encoded for shard in shards if shard.encoded]
    return shards[0]._replace(
        read=partial(_chained, [shard.read for shard in shards]),
        encoded=partial(_chained, encoded) if len(encoded) == len(parts) else None,
        opened=None,
    )


def _chained(readers: Sequence[Callable[[], Iterator[Any]]]) -> Iterator[Any]:
    for read in readers:
        yield from read()
