"""The one shape that every table reader gives: batches of Arrow columns."""

from __future__ import annotations

import functools
import hashlib
import io
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from dsfetch import fs
from dsfetch.errors import DataError
from dsfetch.extras import require

T = TypeVar("T")
Batches = Iterator[Any]  # of pyarrow.Table: at least one, and all with one schema
PATH_COLUMN = "path"
_SYNC_BYTES = 32 << 20


class ReadAgain(Exception):
    """A late row has changed a column's type, so the batches so far are void."""


class Rows(NamedTuple):
    batches: Callable[[], Batches]
    classes: tuple[str, ...] = ()
    paths_under: Path | None = None  # the column `path` is relative to this folder
    is_of_files: bool = False  # each row is a file, whose label --label may choose

    def feed(self, consume: Callable[[Batches], T]) -> T:
        while True:  # types only widen, so this ends
            with suppress(ReadAgain):
                return consume(self.batches())

    def mapped(self, change: Callable[[Any], Any]) -> Rows:
        return self._replace(batches=lambda: map(change, self.batches()))


@functools.cache
def arrow(module: str = "") -> Any:
    return require(f"pyarrow.{module}".rstrip("."), extra="tables", purpose="Working with tables")


@contextmanager
def arrow_errors(label: object) -> Iterator[None]:
    errors = arrow().ArrowException
    try:
        yield
    except (errors, OSError, UnicodeError, OverflowError) as exc:
        if getattr(exc, "errno", None):
            raise
        cause = " ".join(str(exc).split())[:300].rstrip(".")
        raise DataError(f"{label} is cut off or damaged: {cause}.", hint="Get it again.") from exc


@contextmanager
def as_python() -> Iterator[None]:
    try:
        yield
    except (OverflowError, ValueError) as exc:
        message = f"The table has a value that Python cannot hold, such as a far date: {exc}."
        raise DataError(message, hint="Use the table's to_arrow().") from exc


def no_rows(fields: Any) -> Any:
    return arrow().Table.from_batches([], arrow().schema(fields))


def write_arrow(batches: Batches, path: Path) -> str:
    """Uncompressed, so that it can be mapped. Returns the file's sha256."""
    first = next(batches)
    with (
        open(path, "wb") as file,
        ThreadPoolExecutor(1) as syncer,
        arrow().ipc.new_stream(out := _Output(file, syncer), first.schema) as writer,
        ThreadPoolExecutor(1) as pool,  # so that the next batch is read meanwhile
    ):
        written = pool.submit(writer.write_table, first)
        for batch in batches:
            written.result()
            written = pool.submit(writer.write_table, batch)
        written.result()
    out.wait_for_sync()
    return out.sha256.hexdigest()


class _Output(io.RawIOBase):
    """It hashes and syncs a large table as it is written, so that little is left for the end."""

    def __init__(self, file: BinaryIO, syncer: ThreadPoolExecutor) -> None:
        self._file, self._syncer, self.sha256 = file, syncer, hashlib.sha256()
        self._sync: Future[None] | None = None
        self._unsynced = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.sha256.update(data)
        self._unsynced += (size := self._file.write(data))
        if self._unsynced >= _SYNC_BYTES and (self._sync is None or self._sync.done()):
            self.wait_for_sync()
            self._sync, self._unsynced = self._syncer.submit(fs.sync_file, self._file.name), 0
        return size

    def wait_for_sync(self) -> None:
        """The system reports a failed write to one sync only, so no error may be dropped."""
        if self._sync:
            self._sync.result()


def map_arrow(path: Path) -> Any:
    with arrow_errors(path):
        return arrow().ipc.open_stream(arrow().memory_map(str(path))).read_all()


def with_whole_paths(table: Any, folder: Path) -> Any:
    compute, at = arrow("compute"), table.column_names.index(PATH_COLUMN)
    names = compute.replace_substring(table[at], "/", os.sep)
    return table.set_column(
        at, PATH_COLUMN, compute.binary_join_element_wise(str(folder), names, os.sep)
    )


def table_facts(batches: Batches) -> dict[str, Any]:
    first = next(batches)
    count = first.num_rows + sum(batch.num_rows for batch in batches)
    types = {field.name: str(field.type) for field in first.schema}
    return {"rows": count, "records": count, "columns": first.column_names, "types": types}


@as_python()
def head_text(table: Any, count: int, most_columns: int) -> list[list[str]]:
    """The names and the first rows, as text."""

    def cell(value: Any) -> str:
        return "" if value is None else " ".join(str(value)[:200].split())

    head = table.slice(0, count)
    columns = [
        [name, *map(cell, values.to_pylist())]
        for name, values in zip(head.column_names[:most_columns], head.columns, strict=False)
    ]
    columns += [["..."] * (head.num_rows + 1)] * (table.num_columns > most_columns)
    return [list(row) for row in zip(*columns, strict=True)]
