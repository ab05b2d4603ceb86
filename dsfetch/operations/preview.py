"""`preview`: a labelled grid of the first images, or the head of a table."""

from __future__ import annotations

from dsfetch.formats.cityscapes import scenes
from dsfetch.formats.images import grid
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.samples import Samples, each
from dsfetch.formats.shaping import shaped
from dsfetch.formats.tables.rows import Batches, Rows, arrow, head_text
from dsfetch.model import Dataset
from dsfetch.workspace.loading.inputs import splits_of
from dsfetch.workspace.loading.naming import dataset_or_paths
from dsfetch.workspace.loading.published import open_in_place
from dsfetch.workspace.session import Session

_MOST_COLUMNS = 16


def draw(
    session: Session, names: list[str], split: str | None, count: int, options: ReadOptions
) -> bytes:
    source = dataset_or_paths(session, names)
    if not isinstance(source, Dataset):
        if (source[0] / scenes.IMAGES).is_dir():
            return grid.draw(scenes.open_folder(source[0], split).previews(count))
    elif "splits" in source.read:
        split = split or next(iter(source.read["splits"]), None)
    elif source.read:
        return grid.draw(open_in_place(session, source, split or "train", {}).previews(count))
    elif "train" in source.splits:
        split = split or "train"
    splits = splits_of(session, source, [split] if split else [], options)
    data = splits["train"] if "train" in splits else next(iter(splits.values()))
    if isinstance(data, Rows):
        return grid.draw_table(data.feed(lambda batches: _head(batches, count)))
    is_changed = options.shape or options.dtype or options.label == "none"
    # Unlike an array, a grid can show pictures of different depths.
    images = shaped(data, options, names[0]) if is_changed else data
    samples = images.read() if isinstance(images, Samples) else each(images)
    return grid.draw(grid.cells_of(samples, images.classes, count))


def _head(batches: Batches, count: int) -> list[list[str]]:
    tables = []
    for table in batches:
        tables.append(table)
        if sum(map(len, tables)) >= count:
            break
    return head_text(arrow().concat_tables(tables), count, _MOST_COLUMNS)
