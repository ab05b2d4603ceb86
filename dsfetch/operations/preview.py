"""`preview`: a labelled grid of a dataset's first images."""

from __future__ import annotations

from dsfetch.formats import sources
from dsfetch.formats.detect import detect
from dsfetch.formats.dispatch import FORMATS
from dsfetch.formats.images import grid
from dsfetch.formats.samples import ReadOptions, Samples, each
from dsfetch.operations.split import load_split, previews
from dsfetch.workspace.arguments import existing_path
from dsfetch.workspace.arrays import readable_splits
from dsfetch.workspace.inputs import dataset_named
from dsfetch.workspace.readers import open_in_place
from dsfetch.workspace.session import Session


def draw(
    session: Session, names: list[str], split: str | None, count: int, channel_order: str
) -> bytes:
    if dataset := dataset_named(session, names):
        if (opened := open_in_place(session, dataset, split or "train", {})) is not None:
            return grid.draw(opened.previews(count))
        data = load_split(session, dataset, dataset.split(split or readable_splits(dataset)[0]))
        return grid.draw(previews(data, count))
    paths = [existing_path(name) for name in names]
    if (format := FORMATS.get(detect(paths[0]))) and format.preview:
        return grid.draw(format.preview(paths[0], split, count))
    found = sources.find(paths, ReadOptions(channel_order))
    splits = sources.choose_splits(found, [split] if split else [])
    source = splits.get("train") or next(iter(splits.values()))
    samples = source.read() if isinstance(source, Samples) else each(source)
    return grid.draw(grid.cells_of(samples, source.classes, count))
