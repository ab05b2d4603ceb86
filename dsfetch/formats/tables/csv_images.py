"""Writing images as CSV: a row each, with a label and then the pixels."""

from __future__ import annotations

import itertools
from pathlib import Path

from dsfetch.errors import UsageError
from dsfetch.formats.items import Splits
from dsfetch.formats.text.numbers import write_rows


def write_csv(splits: Splits, folder: Path, name: str) -> None:
    for split, items in splits.items():
        if items.labels is None:
            raise UsageError(
                f"CSV needs labels, but {split!r} has none.",
                hint="Give its labels too, or choose a --split.",
            )
        labels = [f"label{n}" for n in range(sum(items.labels.shape[1:]))] or ["label"]
        places = itertools.product(*(range(1, size + 1) for size in items.shape))
        header = labels + [
            "x".join(map(str, place)) if place[1:] else f"pixel{place[0]}" for place in places
        ]
        with open(folder / f"{split}.csv", "wb") as out:
            out.write(",".join(header).encode() + b"\n")
            for images, batch in items.batches():
                assert batch is not None
                rows = batch.reshape(len(images), -1).tolist()
                prefixes = [",".join(map(str, row)).encode() for row in rows]
                write_rows(out, prefixes, images.reshape(len(images), -1), b",")
