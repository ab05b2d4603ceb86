"""`preview`: a labelled grid of the first images, or the head of a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dsfetch import notes
from dsfetch.access import Access
from dsfetch.formats.cityscapes import read_cityscapes
from dsfetch.formats.images import grid
from dsfetch.formats.options import ReadOptions, checked
from dsfetch.formats.samples import Samples, each
from dsfetch.formats.shaping import shaped
from dsfetch.formats.tables.rows import Batches, Rows, arrow, head_text
from dsfetch.gating import output_access
from dsfetch.model import Dataset
from dsfetch.reading import steps
from dsfetch.reading.advice import as_command, ways_on
from dsfetch.reading.execute import execute
from dsfetch.reading.plan import Scenes
from dsfetch.reading.source import Source, source_of
from dsfetch.session import Session

_MOST_COLUMNS = 16


def draw(
    session: Session,
    names: list[str],
    split: str | None,
    count: int,
    stated: Mapping[str, Any],
    more: Mapping[str, Any],
) -> tuple[bytes, Access]:
    """The picture, and who may see it. `more` has the other flags, for a refusal to repeat."""
    given = {**more, "split": split, **stated}
    source = source_of(session, names)
    with ways_on(as_command("preview"), source, given):
        picture = _draw(session, source, split, count, checked(**stated))
    return picture, output_access(session, source)


def _draw(
    session: Session, source: Source, split: str | None, count: int, options: ReadOptions
) -> bytes:
    if isinstance(source, Dataset) and not split:
        usual = ["train"] if "train" in source.splits else []
        split = next(iter(source.read.get("splits", usual)), None)
    planned = steps.plan(session, source, options, wanted := [split] if split else [])
    plans = planned.splits(wanted, may_rename=not isinstance(source, Dataset))
    notes.say(planned.plan.notes)
    if isinstance(plan := plans.get("train") or next(iter(plans.values())), Scenes):
        return grid.draw(read_cityscapes(plan.root, plan.split).previews(count))
    data, label = execute(plan), planned.label
    if isinstance(data, Rows):
        return grid.draw_table(data.feed(lambda batches: _head(batches, count)))
    is_changed = options.shape or options.dtype or options.label == "none"
    # Unlike an array, a grid can show pictures of different depths.
    images = shaped(data, options, label) if is_changed else data
    samples = images.read() if isinstance(images, Samples) else each(images)
    return grid.draw(grid.cells_of(samples, images.classes, count))


def _head(batches: Batches, count: int) -> list[list[str]]:
    tables = []
    for table in batches:
        tables.append(table)
        if sum(map(len, tables)) >= count:
            break
    return head_text(arrow().concat_tables(tables), count, _MOST_COLUMNS)
