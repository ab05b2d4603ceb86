"""Parquet files as rows; and writing rows."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Mapping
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

    return Rows(batches, () if columns else stated_classes(_own_schema(paths[0])).get("label", ()))


def with_constants(shards: Mapping[Path, Mapping[str, str]]) -> Rows:
    """The rows of the shards, with further columns that have one value in each."""
    parts, classes = shards.values(), stated_classes(schema_of(list(shards)))
    keys = list({key: None for own in parts for key in own})
    is_whole = {key: all(_WHOLE.fullmatch(own.get(key, "")) for own in parts) for key in keys}

    def batches() -> Batches:
        pa, schema = arrow(), None
        for path, values in shards.items():
            for table in rows([path]).batches():
                for key in (key for key in keys if key not in table.column_names):
                    texts = pa.repeat(pa.scalar(values.get(key), pa.string()), table.num_rows)
                    column = texts.cast("int64") if is_whole[key] else texts
                    table = table.append_column(key, column)
                if table.schema != (schema := schema or table.schema):
                    message = f"The part {values} has other columns than the first."
                    raise DataError(message, hint="Give the folder of one part.")
                yield table

    return Rows(batches, classes.get("label", ()))


def hub_metadata(classes: tuple[str, ...], features: dict[str, Any]) -> dict[str, str]:
    label = {"label": {"names": list(classes), "_type": "ClassLabel"}} if classes else {}
    return {"huggingface": json.dumps({"info": {"features": features | label}})}


def stated_classes(schema: Any) -> dict[str | None, tuple[str, ...]]:
    """By column. Hugging Face's `datasets` keeps them in the metadata."""
    with suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        lists = {key: one.get("names") for key, one in features.items() if isinstance(one, dict)}
        return {key: tuple(map(str, names)) for key, names in lists.items() if names}
    return {}


def schema_of(paths: list[Path]) -> Any:
    """One that all the shards fit."""
    schema = _own_schema(paths[0])
    classes = stated_classes(schema)
    for path in paths[1:]:
        own, both = _own_schema(path), f"{path} and {paths[0]}"
        if any(classes.get(key, names) != names for key, names in stated_classes(own).items()):
            raise DataError(f"{both} number their classes differently.", hint="Give one of them.")
        try:
            if set(own.names) != set(schema.names):
                raise ValueError
            schema = arrow().unify_schemas([schema, own], promote_options="permissive")
        except (ValueError, arrow().ArrowException) as exc:
            raise DataError(f"{both} have different columns.", hint="Give one of them.") from exc
    return schema


def _own_schema(path: Path) -> Any:
    with _opened(path) as file:
        schema = file.schema_arrow
        if len(set(schema.names)) < len(schema.names):
            raise DataError(f"{path} has two columns with one name.", hint="Rename one.")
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
