"""Planning, on lists of names. No file exists."""

from pathlib import Path

import pytest

from dsfetch.formats.options import ReadOptions
from dsfetch.formats.unclear import UnclearError
from dsfetch.notes import Code
from dsfetch.reading.files import Files
from dsfetch.reading.kinds import without_clutter
from dsfetch.reading.planning import layouts, shards


def files_named(names, **keywords):
    whole = [name if "." in name.rpartition("/")[2] else f"{name}.jpg" for name in names.split()]
    return Files(Path("nowhere"), without_clutter(whole), **keywords)


def plan(names, label=None, **keywords):
    return layouts.plan(files_named(names, **keywords), ReadOptions(label=label))


def shown(made):
    """Each split, with each item's name and class."""

    def items(files):
        pairs = zip(files.names, files.labels_or_none(), strict=True)
        names = files.class_names()
        return " ".join(f"{Path(name).stem}={names[n] if n >= 0 else ''}" for name, n in pairs)

    return {split: items(one.files) for split, one in made.splits.items()}


@pytest.mark.parametrize(
    ("names", "right"),
    [
        ("cat/a dog/b README.md", {"train": "a=cat b=dog"}),
        (
            "bus/train/a test_tube/train/b bus/test/c",
            {"train": "a=bus b=test_tube", "test": "c=bus"},
        ),
        ("cat/a cat/@eaDir/a.jpg/THUMB_M dog/b dog/.thumbs/b", {"train": "a=cat b=dog"}),
        ("train/cat/a train/dog/b test/Cat/c", {"train": "a=cat b=dog", "test": "c=cat"}),
        ("train/00000/a train/00002/b test/2/c", {"train": "a=0 b=2", "test": "c=2"}),
        ("1/a 10/b 2/c", {"train": "a=1 b=10 c=2"}),
        ("cat/images/a dog/dog/b", {"train": "a=cat b=dog"}),
        ("pets/训练集/猫/a pets/测试集/狗/b", {"train": "a=猫", "test": "b=狗"}),
        (
            "train.zip/cat/a train.zip/dog/b test.zip/dog/c",
            {"train": "a=cat b=dog", "test": "c=dog"},
        ),
        ("a.zip/cat/a b.zip/cat/b b.zip/dog/c", {"train": "a=cat b=cat c=dog"}),
        ("00000.tar/a 00001.tar/b", {"train": "a= b="}),
        ("all.zip/train.zip/train/a all.zip/test1.zip/test1/b", {"train": "a=", "test": "b="}),
        ("yes/a.wav no/b.wav", {"train": "b=no a=yes"}),
    ],
)
def test_layouts(names, right):
    assert shown(plan(names)) == right


@pytest.mark.parametrize(
    ("names", "doubt"),
    [
        ("p1/benign/a p1/malignant/b p2/benign/c", "two levels"),
        ("p1/benign/a p2/malignant/b", "two levels"),
        ("cat/a dog/b test/c", "a class or a split"),
        ("train/a holdout/b", "a class or a split"),
        ("cat/a cat/test/b dog/c", "named like a split"),
        ("cat/a dog/b dog/cat/c", "like another class"),
        ("cat/a dog/b test/cat/c", "outside the splits"),
        ("cat/a dog/b scans/cat/a", "two levels"),
        ("part_1/a part_2/b", "do not look like classes"),
        ("a b c thumbnails/a", "others are not"),
        ("train/cat/a train/dog/b test/cats/c", "other names"),
        ("train/cat/a train/dog/b test/0/c", "other names"),
        ("cat/a dog/b splits.xlsx", "may hold the splits"),
        ("cat/a dog/b train_list.mat", "may hold the splits"),
        ("a b imagelabels.mat", "may hold the labels"),
        ("00000.tar/a 00000.tar/a.cls 00001.tar/b 00001.tar/b.cls", "may hold the labels"),
        ("JPEGImages/a Annotations/a.xml SegmentationClass/a.png", "Pascal VOC"),
        ("train/images/a train/labels/a.txt data.yaml", "YOLO"),
    ],
)
def test_doubts_are_refused_with_a_way_that_settles_them(names, doubt):
    with pytest.raises(UnclearError, match=doubt) as refusal:
        plan(names)

    assert refusal.value.ways
    for way in (way for way in refusal.value.ways if way.keywords):
        assert plan(names, **way.keywords).splits


@pytest.mark.parametrize(
    ("names", "right"),
    [
        ("p1/benign/a p1/malignant/b p2/benign/c", "a=benign c=benign b=malignant"),
        ("p1/0/a p1/1/b p2/0/c", "a=0 c=0 b=1"),
        ("greek/letter1/a latin/letter1/b", "a=greek/letter1 b=latin/letter1"),
    ],
)
def test_inner_folders_as_classes(names, right):
    assert shown(plan(names, "last")) == {"train": right}


def test_a_note_is_a_value_that_says_what_was_left_out():
    made = plan("cat/a dog/b train.py scans/cat/a scans/dog/b")

    assert shown(made) == {"train": "a=cat b=dog"}
    assert [note.code for note in made.notes] == [Code.LEFT_OUT_FILES] * 2


def test_a_split_alone_is_numbered_like_those_beside_it():
    made = plan("dog/a", title="test", classes_beside={"train": ["cat", "dog"]})

    assert made.splits["test"].files.labels.tolist() == [1]


@pytest.mark.parametrize(
    ("names", "right"),
    [
        ("part-1.csv part-0.csv", {"train": ["part-0.csv", "part-1.csv"]}),
        ("sales_2021.csv sales_2020.csv", {"train": ["sales_2020.csv", "sales_2021.csv"]}),
        ("train/0.csv test/0.csv", {"train": ["train/0.csv"], "test": ["test/0.csv"]}),
        ("movies.csv ratings.csv", {"movies": ["movies.csv"], "ratings": ["ratings.csv"]}),
        ("a.zip/part-0.csv b.zip/part-1.csv", {"train": ["a.zip/part-0.csv", "b.zip/part-1.csv"]}),
        ("val.tfrecord-00000-of-00001", {"val": ["val.tfrecord-00000-of-00001"]}),
    ],
)
def test_shards(names, right):
    files = files_named(names)

    assert shards.by_split(files, files.names) == right
    for split, own in right.items():
        shards.check_whole(files, split, own)


@pytest.mark.parametrize(
    "names",
    [
        "d-00000-of-00003.csv d-00002-of-00003.csv",
        "d-00000-of-00002.csv",
        "d-00000-of-00001.csv d-00000-of-00002.csv d-00001-of-00002.csv",
        "data_v1.csv data_v2.csv",
        "data.csv data2.csv",
        "part-0.csv part-2.csv",
        "fold_1.csv fold_2.csv",
    ],
)
def test_files_that_may_not_be_all_the_shards_of_one_split_are_refused(names):
    files = files_named(names)

    with pytest.raises(UnclearError):
        for split, own in shards.by_split(files, files.names).items():
            shards.check_whole(files, split, own)
