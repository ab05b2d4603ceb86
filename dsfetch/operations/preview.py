"""`preview`: a labelled grid of a dataset's first images."""

from __future__ import annotations

from dsfetch.formats import sources
from dsfetch.formats.cityscapes import scenes
from dsfetch.formats.detect import detect
from dsfetch.formats.images import grid
from dsfetch.formats.samples import Samples, each
from dsfetch.operations.load import load_cityscapes
from dsfetch.operations.split import load_split, previews
from dsfetch.workspace.arguments import existing_path
from dsfetch.workspace.arrays import readable_splits
from dsfetch.workspace.inputs import dataset_named
from dsfetch.workspace.session import Session


def draw(
    session: Session, names: list[str], split: str | None, count: int, channel_order: str
) -> bytes:
    if dataset := dataset_named(session, names):
        if dataset.read.get("reader") == "cityscapes":
            return grid.draw(
                load_cityscapes(session, dataset, split or "train", {}).previews(count)
            )
        data = load_split(session, dataset, dataset.split(split or readable_splits(dataset)[0]))
        return grid.draw(previews(data, count))
    paths = [existing_path(name) for name in names]
    if detect(paths[0]) == "cityscapes":
        found = scenes.splits_in(paths[0])
        split = split or ("train" if "train" in found else "".join(found[:1]))
        return grid.draw(scenes.read_cityscapes(paths[0], split).previews(count))
    splits = sources.choose_splits(sources.find(paths, channel_order), [split] if split else [])
    source = splits.get("train") or next(iter(splits.values()))
    samples = source.read() if isinstance(source, Samples) else each(source)
    return grid.draw(grid.cells_of(samples, source.classes, count))
