"""What `inspect` says of tables and other text."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dsfetch import progress
from dsfetch.errors import DataError, LocalError, UsageError
from dsfetch.formats.archive_check import inspect_stream
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Facts, sample_facts
from dsfetch.formats.tables import delimited, json_rows, parquet, parquet_images, pixel_rows
from dsfetch.formats.tables.rows import Rows, table_facts
from dsfetch.formats.text.encodings import blocks_of, encoding_for
from dsfetch.formats.text.lines import read_lines


def inspect_delimited(path: Path, options: ReadOptions) -> Facts:
    try:
        images = pixel_rows.samples(path, options)
    except UsageError as exc:
        progress.warn(f"{exc.message} {exc.hint}")
        images = None
    if images:
        facts = sample_facts(images[0].read())
        return {"rows": facts["records"]} | facts
    facts = _of_table(path, delimited.rows, options)
    with suppress(DataError, UsageError), progress.warnings_heard(mute=True):
        for part in pixel_rows.samples(path, options._replace(as_images=True)):
            if any(
                image.ndim > 1 for image, _ in itertools.islice(part.read(), 1)
            ):  # `convert` would take it as images
                facts = sample_facts(part.read()) | facts
    return inspect_stream(path) | facts


def inspect_json(path: Path, options: ReadOptions) -> Facts:
    try:
        return _of_table(path, json_rows.rows, options)
    except json_rows.NotRowsError:
        return inspect_stream(path)


def inspect_parquet(path: Path, options: ReadOptions) -> Facts:
    facts = parquet.rows([path], options).feed(table_facts)
    try:
        images = parquet_images.samples({"": [path]}, options._replace(as_images=True))
    except UsageError as exc:
        progress.warn(f"{exc.message} {exc.hint}")
        images = parquet_images.samples({"": [path]}, ReadOptions(label="none"))
    if images:
        facts |= sample_facts(images[""].read()) | {"classes": list(images[""].classes)}
    return facts


def inspect_text(path: Path, options: ReadOptions) -> Facts:
    facts = {"lines": sum(1 for _ in read_lines(path))} | inspect_stream(path)
    try:
        deque(blocks_of(path, encoding_for(path, options.encoding)), maxlen=0)
    except DataError as exc:  # no damage: some published corpora mix encodings
        progress.warn(f"{exc.message} {exc.hint}")
    return facts


def _of_table(
    path: Path, read: Callable[[list[Path], ReadOptions], Rows], options: ReadOptions
) -> Facts:
    try:
        return read([path], options).feed(table_facts)
    except LocalError as exc:
        progress.warn(f"Its rows were not checked. {exc.message} {exc.hint}")
        return inspect_stream(path)
