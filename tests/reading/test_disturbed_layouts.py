"""A labelled dataset, in each layout and then disturbed. `load` gives the truth, or refuses."""

import itertools
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import dsfetch
from support.examples import given_few_and_many
from support.files import encoded, write_all, zip_bytes
from support.ways import printed

CLASSES = (["ant", "bee", "cat"], ["0", "1", "10"], ["猫", "狗", "鸟"], ["bus", "car", "test_tube"])
SIDE_FILES = {
    "notes.txt": "Made in 2024.\n",
    "README.md": "# Pets",
    "classes.txt": "ant\nbee\ncat\n",
    "sample_submission.csv": "file,label\nitem0.png,ant\n",
    "train.py": "print()",
    "scores.csv": "run,score\n1,0.5\n",
    "Thumbs.db": "",
    "extra.xlsx": "PK",
}
PICTURES = [encoded(np.full((2, 2, 3), number, np.uint8)) for number in range(12)]
_folders = itertools.count()


class Item(NamedTuple):
    number: int  # which is also the colour of its picture
    label: str
    split: str

    @property
    def file(self):
        return f"item{self.number}.png"


def table(items, header, row):
    return "\n".join([header, *map(row, items)]).strip().encode()


def in_split(items, split):
    return [item for item in items if item.split == split]


def for_splits(items, name, header, row):
    return {name.format(s): table(in_split(items, s), header, row) for s in ("train", "test")}


# Each gives the path of an item, and the other files.
LAYOUTS = {
    "split/class": (lambda i: f"{i.split}/{i.label}/{i.file}", lambda items: {}),
    "class/split": (lambda i: f"{i.label}/{i.split}/{i.file}", lambda items: {}),
    "lists": (
        lambda i: f"images/{i.label}/{i.file}",
        lambda items: for_splits(items, "meta/{}.txt", "", lambda i: f"{i.label}/item{i.number}"),
    ),
    "a column of splits": (
        lambda i: f"{i.label}/{i.file}",
        lambda items: {
            "t.csv": table(items, "path,split", lambda i: f"{i.label}/{i.file},{i.split}")
        },
    ),
    "one table": (
        lambda i: f"images/{i.file}",
        lambda items: {
            "labels.csv": table(
                items, "file;label;split", lambda i: f"{i.file};{i.label};{i.split}"
            )
        },
    ),
    "a table for each split": (
        lambda i: f"{i.split}/{i.file}",
        lambda items: for_splits(
            items, "{}.csv", "id,label", lambda i: f"item{i.number},{i.label}"
        ),
    ),
    "folders and a test table": (
        lambda i: f"train/{i.label}/{i.file}" if i.split == "train" else f"test/{i.file}",
        lambda items: {
            "test.csv": table(
                in_split(items, "test"), "file,class", lambda i: f"{i.file},{i.label}"
            )
        },
    ),
    "json": (
        lambda i: f"{i.label}/{i.file}",
        lambda items: {"parts.json": json.dumps({i.file: i.split for i in items})},
    ),
}


def written(items, layout, disturbance, side):
    """The source, and the items that are in it."""
    path_of, others = LAYOUTS[layout]
    here, files = items, others(items)
    if disturbance == "a missing class":
        here = [item for item in items if (item.label, item.split) != (items[0].label, "test")]
    elif disturbance == "a missing class in all":
        here = [item for item in items if item.label != items[0].label]
    for item in here:
        is_shouted = disturbance == "letter case" and item.split == "test"
        path = path_of(
            item._replace(label=item.label.upper()) if is_shouted and "/" in layout else item
        )
        folder, _, name = path.rpartition("/")
        inner = {"one more level": "/site", "a level for each": f"/s{item.number % 2}"}.get(
            disturbance, ""
        )
        files[f"{folder}{inner}/{name.upper() if is_shouted else name}"] = PICTURES[item.number]
    if side:
        files[side] = SIDE_FILES[side]
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    if disturbance in ("a wrapper", "a zip"):
        files = {f"pets/{name}": data for name, data in files.items()}
    if disturbance == "a copy":
        files |= {f"pets/{name}": data for name, data in files.items()}
    folder = write_all(
        f"in{next(_folders)}", {"a.zip": zip_bytes(files)} if disturbance == "a zip" else files
    )
    return folder, here


DISTURBANCES = [
    "",
    "letter case",
    "a missing class",
    "a missing class in all",
    "a wrapper",
    "a zip",
]
DISTURBANCES += ["a copy", "one more level", "a level for each"]


@given_few_and_many(
    20,
    classes=st.sampled_from(CLASSES),
    more=st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["train", "test"])), max_size=6),
    layout=st.sampled_from(sorted(LAYOUTS)),
    disturbance=st.sampled_from(DISTURBANCES),
    side=st.none() | st.sampled_from(sorted(SIDE_FILES)),
)
def test_every_load_gives_the_true_items_labels_and_splits_or_refuses(
    classes, more, layout, disturbance, side
):
    kinds = [*itertools.product(range(3), ["train", "test"]), *more]
    items = [Item(number, classes[at], split) for number, (at, split) in enumerate(kinds)]
    folder, here = written(items, layout, disturbance, side)
    is_ordinary = layout != "json" and side in (
        None,
        "README.md",
        "train.py",
        "sample_submission.csv",
    )
    is_ordinary &= disturbance not in ("a copy", "one more level", "a level for each")

    try:
        loaded = {split: dsfetch.load(Path(folder), split) for split in ("train", "test")}
    except (dsfetch.UsageError, dsfetch.DataError) as refusal:
        assert not is_ordinary, refusal
        assert printed(refusal.hint, "dsfetch.load(") or refusal.exit_code == 4
    else:
        assert loaded["train"].classes == loaded["test"].classes
        for split, data in loaded.items():
            found = sorted((int(image[0, 0, 0]), data.classes[label]) for image, label in data)
            assert found == [(item.number, item.label) for item in in_split(here, split)]
    finally:
        shutil.rmtree(folder)
