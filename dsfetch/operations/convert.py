"""`convert`: a dataset, or a user's own files, in another format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dsfetch import fs, progress
from dsfetch.catalog.settings import Options
from dsfetch.errors import local_errors
from dsfetch.formats.dispatch import WRITERS, lookup
from dsfetch.formats.items import Array, Items
from dsfetch.fs import StrPath
from dsfetch.workspace import output
from dsfetch.workspace.arguments import as_list
from dsfetch.workspace.inputs import open_source
from dsfetch.workspace.session import Session


@local_errors()
def convert(
    source: StrPath | Iterable[StrPath],
    *,
    to: str,
    out: StrPath,
    split: str | Iterable[str] | None = None,
    force: bool = False,
    channel_order: str = "bgr",
    **options: Unpack[Options],
) -> list[Path]:
    """Write a dataset, or files of images and labels, into `out`. Return the paths written."""
    write = lookup(WRITERS, to.lower().replace("_", "-"), "format")
    session = Session(options)
    folder = Path(out).expanduser()
    with output.staging_in(folder) as staging:
        name, splits = open_source(session, source, as_list(split), channel_order)
        total = sum(items.count for items in splits.values())
        with progress.bar(f"Writing {to}", total, unit=" images") as advance:
            write({key: _counted(items, advance) for key, items in splits.items()}, staging, name)
        written = [folder / path.name for path in fs.children(staging)]
        output.publish(staging, folder, force=force)
    return written


def _counted(items: Items, advance: progress.Advance) -> Items:
    def read() -> Iterator[Array]:
        for batch in items.read():
            yield batch
            advance(len(batch))

    return replace(items, read=read)
