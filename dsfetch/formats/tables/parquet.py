"""Parquet files as rows; and writing rows."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dsfetch.errors import DataError, UsageError
from dsfetch.formats.tables.rows import Batches, Rows, arrow, arrow_errors, no_rows

_BATCH_BYTES = 8 << 20
_MOST_ROWS = 1 << 16
_GROUP_BYTES = 64 << 20
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def matches(head: bytes) -> bool:
    """Also a damaged file, but not text that starts with these letters."""
    return head.startswith(b"PAR1") and re.search(rb"[\x00-\x08\x0e-\x1f]", head) is not None


def rows(paths: list[Path], columns: list[str] | None = None) -> Rows:
    def batches() -> Batches:
        pa, schema = arrow(), schema_of(paths)
        schema = schema if columns is None else pa.schema([schema.field(c) for c in columns])
        yield no_rows(schema)
        for path in paths:
            with _opened(path) as file:
                facts, count = file.metadata, 0
                size = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
                step = min(_MOST_ROWS, max(1, _BATCH_BYTES * facts.num_rows // max(1, size)))
                for batch in file.iter_batches(step, columns=columns, use_threads=False):
                    batch.validate(full=True)
                    count += batch.num_rows
                    yield pa.Table.from_batches([batch]).select(schema.names).cast(schema)
                if count != facts.num_rows:
                    raise DataError(
                        f"{path} is damaged: it has {count:,} of its {facts.num_rows:,} rows."
                    )

    return Rows(batches, () if columns else stated_classes(schema_of(paths[:1]), "label"))


def with_constants(parts: list[tuple[Rows, dict[str, str]]]) -> Rows:
    """The rows of each part, with further columns that have one value there."""
    keys = list({key: None for _, values in parts for key in values})
    is_whole = {key: all(_WHOLE.fullmatch(own.get(key, "")) for _, own in parts) for key in keys}

    def batches() -> Batches:
        pa, schema = arrow(), None
        for part, values in parts:
            for table in part.batches():
                for key in (key for key in keys if key not in table.column_names):
                    column = pa.repeat(pa.scalar(values.get(key), pa.string()), table.num_rows)
                    table = table.append_column(
                        key, column.cast("int64") if is_whole[key] else column
                    )
                if table.schema != (schema := schema or table.schema):
                    message = f"The part {values} has other columns than the first."
                    raise DataError(message, hint="Give the folder of one part.")
                yield table

    return Rows(batches)


def hub_metadata(classes: tuple[str, ...], features: dict[str, Any]) -> dict[str, str]:
    label = {"label": {"names": list(classes), "_type": "ClassLabel"}} if classes else {}
    return {"huggingface": json.dumps({"info": {"features": features | label}})}


def stated_classes(schema: Any, label: str | None) -> tuple[str, ...]:
    """Hugging Face's `datasets` keeps them in the metadata."""
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return tuple(map(str, features[label]["names"]))
    return ()


def schema_of(paths: list[Path]) -> Any:
    pa, schema = arrow(), None
    for path in paths:
        with _opened(path) as file:
            own = file.schema_arrow
            if len(set(own.names)) < len(own.names):
                raise DataError(f"{path} has two columns with one name.", hint="Rename one.")
        try:
            if schema is not None and set(own.names) != set(schema.names):
                raise ValueError
            schema = (
                own
                if schema is None
                else pa.unify_schemas([schema, own], promote_options="permissive")
            )
        except (ValueError, pa.ArrowException) as exc:
            message = f"{path} and {paths[0]} have different columns."
            raise DataError(message, hint="Give one of them.") from exc
    return schema


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    parquet = arrow("parquet")
    with open(path, "rb") as stream, arrow_errors(path):
        yield parquet.ParquetFile(
            stream, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        )


def write_parquet(batches: Batches, path: Path) -> None:
    pa, first = arrow(), next(batches)
    with open(path, "wb") as out:
        try:
            with arrow("parquet").ParquetWriter(
                out, first.schema, write_page_checksum=True
            ) as writer:
                group, size = [], 0
                for batch in itertools.chain([first], batches):
                    group.append(batch)
                    if (size := size + batch.nbytes) >= _GROUP_BYTES:
                        writer.write_table(pa.concat_tables(group))
                        group, size = [], 0
                if group:
                    writer.write_table(pa.concat_tables(group))
        except pa.ArrowNotImplementedError as exc:
            raise UsageError(f"Parquet cannot hold this table: {exc}.") from exc


def write_csv(batches: Batches, path: Path) -> None:
    pa, first = arrow(), next(batches)
    try:
        with open(path, "wb") as out, arrow("csv").CSVWriter(out, first.schema) as writer:
            for batch in itertools.chain([first], batches):
                writer.write_table(batch)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as exc:
        raise UsageError(f"CSV cannot hold this table: {exc}.", hint="Use --to parquet.") from exc
