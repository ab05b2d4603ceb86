"""What `inspect` says of tables and of folders of pictures. It reads them as `load` does."""

from __future__ import annotations

import itertools
from collections import deque
from contextlib import suppress
from pathlib import Path

from dsfetch import notes
from dsfetch.errors import DataError, LocalError, UsageError
from dsfetch.formats import file_sets
from dsfetch.formats.archive_check import inspect_stream
from dsfetch.formats.detect import FormatName
from dsfetch.formats.file_sets import FileSet
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.problems import problems_in
from dsfetch.formats.samples import Facts, Samples, sample_facts
from dsfetch.formats.tables import json_rows, parquet
from dsfetch.formats.tables.rows import Rows, table_facts
from dsfetch.formats.text.encodings import blocks_of, encoding_for, read_lines
from dsfetch.reading import gathering, steps
from dsfetch.reading.execute import execute
from dsfetch.reading.files import Files
from dsfetch.reading.kinds import Kind
from dsfetch.reading.plan import ItemFiles
from dsfetch.reading.planning import tables
from dsfetch.reading.steps import Planned
from dsfetch.session import Session

TABLES = ("csv", "cntk_legacy", "json", "parquet", "text")


def of_table(session: Session, path: Path, format: FormatName, options: ReadOptions) -> Facts:
    if format == "text":
        facts = {"lines": sum(1 for _ in read_lines(path))} | inspect_stream(path)
        try:
            deque(blocks_of(path, encoding_for(path, options.encoding)), maxlen=0)
        except (DataError, UsageError) as exc:  # no damage: some published corpora mix encodings
            facts["warnings"] = [f"{exc.message} {exc.hint}"]
        return facts
    is_parquet = format == "parquet"
    try:
        facts = parquet.rows([path]).feed(table_facts) if is_parquet else inspect_stream(path)
        data = _read(path, options)
        if isinstance(data, Rows):
            facts |= {} if is_parquet else data.feed(table_facts)
            return _facts_as_images(path, options) | facts
    except json_rows.NotRowsError:
        return inspect_stream(path)
    except LocalError as exc:
        warning = f"Its rows were not checked. {exc.message} {exc.hint}"
        return inspect_stream(path) | {"warnings": [warning]}
    assert isinstance(data, Samples)
    facts |= sample_facts(data.read())
    facts["rows"] = facts["records"]
    return facts | ({"classes": list(data.classes)} if is_parquet else {})


def _facts_as_images(path: Path, options: ReadOptions) -> Facts:
    """`convert` may take a table as images."""
    with suppress(DataError, UsageError), notes.collected():
        images = _read(path, options._replace(as_images=True))
        if not isinstance(images, Samples):
            return {}
        if any(image.ndim > 1 for image, _ in itertools.islice(images.read(), 1)):
            return sample_facts(images.read())
    return {}


def _read(path: Path, options: ReadOptions) -> object:
    files = gathering.of_paths([path])
    [plan] = tables.plan(files, files.names, options, ()).values()
    assert plan
    return execute(plan)


def pictures_in(files: Files, planned: Planned | None) -> list[str]:
    """Nothing if the folder is not one of pictures."""
    kinds = files.kinds
    if planned is None:
        return kinds[Kind.PICTURE] if len(kinds[Kind.PICTURE]) >= len(kinds[Kind.SOUND]) else []
    sets = _sets_in(planned).values()
    return kinds[Kind.PICTURE] or [name for one in sets for name in one.names] if sets else []


def _sets_in(planned: Planned | None) -> dict[str, FileSet]:
    plans = planned.plan.splits.items() if planned else ()
    return {s: p.files for s, p in plans if isinstance(p, ItemFiles) and p.kind == "pictures"}


def of_pictures(
    session: Session, files: Files, names: list[str], planned: Planned | None, options: ReadOptions
) -> Facts:
    """Every picture is checked, also those that are in no split."""
    found, damage, sets = {}, [], _sets_in(planned)
    if planned:
        notes.say(planned.plan.notes)
    else:
        try:
            steps.plan(session, [files.root], options, (), files)
        except DataError as exc:
            damage += problems_in(exc)
        except UsageError:
            pass  # the caller has given it as a warning
    placed = {one.root / name for one in sets.values() for name in one.names}
    rest = FileSet(files.root, [name for name in names if files.root / name not in placed])
    for split, own in [*sets.items(), ("", rest)]:
        try:
            facts = sample_facts(file_sets.pictures(own).read())
            found[split] = facts | {"classes": list(own.classes)}
        except DataError as exc:
            damage += problems_in(exc)
    found.pop("", None)
    return {"records": len(placed or names), "splits": found, "damage": damage}
