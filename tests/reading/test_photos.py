"""A user's own pictures: where their labels come from, how they are decoded, and transforms."""

import io
import os
import pickle
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dsfetch
from dsfetch import fs
from support.everyday import photo, photos
from support.files import (
    contents,
    encoded,
    pixels,
    snapshot,
    tar_bytes,
    write,
    write_all,
    zip_bytes,
)
from support.hubs import Repo
from support.published import saved
from support.ways import ways_from

PETS = ("train/cat/a.jpg", "train/dog/b.jpg", "train/dog/c.JPG", "val/dog/d.jpeg")


def labelled(source="./in", split="train", **options):
    data = dsfetch.load(source, split, **options)
    names = [data.classes[label] if label >= 0 else None for _, label in data]
    return " ".join(f"{path.stem}={name}" for path, name in zip(data.paths, names, strict=True))


@pytest.mark.parametrize(
    ("names", "split", "right", "said"),
    [
        ("cat/a dog/b dog/deep/c", "train", "a=cat b=dog c=dog", ""),
        ("top/Training/cat/a top/Training/dog/b top/Testing/dog/c", "test", "c=dog", ""),
        (
            "seg_train/seg_train/sea/a seg_train/seg_train/hill/b seg_test/seg_test/sea/c",
            "test",
            "c=sea",
            "",
        ),
        ("train/cat/a train/dog/b validation/dog/c", "val", "c=dog", ""),
        ("cat/train/a cat/test/b dog/train/c", "train", "a=cat c=dog", ""),
        ("train/cat/a train/dog/b test/c test/d", "test", "c=None d=None", ""),
        ("images/a images/b", "train", "a=None b=None", ""),
        ("test_tube/a flask/b", "train", "b=flask a=test_tube", ""),
        ("2/a 10/b", "train", "b=10 a=2", ""),
        ("bus/a train/b", "train", "a=bus b=train", ""),
        ("cat/a dog/b stray", "train", "a=cat b=dog", "stray.jpg"),
        ("train/cat/a train/dog/b samples/c", "train", "a=cat b=dog", "samples/c.jpg"),
        ("train/cat/a train/dog/b test/unknown/c", "test", "c=None", ""),
        ("训练集/猫/a 训练集/狗/b 测试集/狗/c", "test", "c=狗", ""),
        ("DataTrain/x/a DataTrain/y/b DataTest/y/c", "test", "c=y", ""),
        ("train/a train2/b", "train", "a=None", "train2 is a split of its own"),
        ("cat/a dog/b license_plate", "train", "a=cat b=dog", "license_plate.jpg"),
        (
            "cat.0 cat.1 dog.0 dog.1",
            "train",
            "cat.0=None cat.1=None dog.0=None dog.1=None",
            "first",
        ),
        ("goods_train/a night_train/b", "train", "a=goods_train b=night_train", ""),
        ("cat/a dog/b __rejected/c", "train", "a=cat b=dog", "__rejected/c.jpg"),
        ("A/a a/b", "train", "a=A b=a", ""),
        ("train/cat/a train/dog/b test/cow/c", "test", "c=cow", "that train has not"),
    ],
)
def test_splits_and_classes_from_folders(caplog, names, split, right, said):
    folder = write_all("in", photos(*(f"{name}.jpg" for name in names.split())))
    write_all(folder, {"README.md": "", "__MACOSX/cat/._a.jpg": "", ".DS_Store": ""})
    before = snapshot(folder)

    assert labelled(split=split) == right
    assert said in caplog.text and bool(said) == bool(caplog.text) and snapshot(folder) == before


@pytest.mark.parametrize("names", ["images thumbs", "testA trainA trainB", "Cat cat", "cat test"])
def test_folders_that_may_not_be_classes_are_refused_until_a_flag_says(caplog, names):
    write_all("in", photos(*(f"{name}/a.jpg" for name in names.split())) | {"c.heic": "x"})

    assert ways_from("./in")[0].classes == names.split() and "c.heic" in caplog.text


def test_a_folders_own_name_gives_its_split_and_splits_share_their_numbers():
    write_all(".", photos("a/train/x/1.jpg", "a/train/y/2.jpg", "b/test/x/3.jpg", "c/val/y/4.jpg"))
    write_all("test", {"x.npy": saved(lambda file: np.save(file, pixels(1, 4, 4)))})

    written = dsfetch.convert(["a/train", "b/test"], to="npy", out="out", size=4)

    assert {path.name: len(np.load(path)) for path in written if "labels" in path.name} == {
        "train-labels.npy": 2,
        "test-labels.npy": 1,
    }
    assert labelled("b/test") == labelled("b/test", "test") == "3=x"
    assert dsfetch.convert("test/x.npy", to="npy", out="lone")[0].name == "train-images.npy"
    dsfetch.convert(["a/train", "c/val"], to="npy", out="apart", size=4)
    assert np.load("apart/val-labels.npy").tolist() == [1]


def test_masks_and_empty_folders_are_named(caplog):
    masks = ("benign/a_mask.png", "covid/masks/b.png")
    write_all("in", photos("benign/a.png", "covid/images/b.png", *masks))
    Path("in/absent").mkdir()

    assert labelled() == "a=benign b=covid"
    assert all(word in caplog.text for word in (*masks, "as classes: absent"))
    assert dsfetch.load("./in").labels.tolist() == [1, 2]
    assert labelled(write_all("faces", photos("mask/0.png", "no_mask/0.png"))) == "0=mask 0=no_mask"


def test_add_says_how_to_keep_an_empty_class_and_so_the_labels(caplog):
    write_all("in", photos("cat/a.png", "dog/b.png") | {"bird/.DS_Store": b""})
    dsfetch.add("without", "in", exclude="bird/*")
    assert "empty" not in caplog.text
    dsfetch.add("pets", "in")
    assert "1 empty folder of in: bird/" in caplog.text

    write(Path("in/bird/.keep"), b"")
    dsfetch.add("pets", "in")

    assert dsfetch.load("pets").labels.tolist() == dsfetch.load("./in").labels.tolist() == [1, 2]


def test_classes_from_names_from_a_list_of_folders_and_with_no_suffixes():
    write_all("named", photos("train/cat.0.jpg", "train/dog (2).jpg", "test/1.jpg"))
    write_all("in", photos("cat/a", "dog/b"))
    write_all("two", photos(*PETS))

    assert labelled("./named", label="first") == "cat.0=cat dog (2)=dog"
    assert labelled() == "a=cat b=dog"
    assert labelled(["two/train/dog", "two/train/cat"]) == "a=cat b=dog c=dog"
    assert labelled(["two/train", "two/val"], "val") == "d=dog"


@pytest.mark.parametrize(
    ("names", "tables", "right", "said"),
    [
        ("0 1", {"t.csv": ",id,label\n0,1,x\n1,0,y"}, {"train": "0=y 1=x"}, ""),
        ("001 002", {"t.csv": "id,label\n1,x\n2,y"}, {"train": "001=x 002=y"}, ""),
        (
            "a b",
            {"t.csv": "file, cat, dog\na.jpg, 0, 1\nb.jpg, 1, 0"},
            {"train": "a=dog b=cat"},
            "",
        ),
        ("a", {"t.csv": "file,label\nx.jpg,1\ny.jpg,1\na.jpg,0"}, {"train": "a=0"}, "(line 2)"),
        ("a b", {"t.csv": "file,breed\na,x\nb,y"}, {"train": "a=x b=y"}, ""),
        ("a", {"t.csv": "file,caption\na.jpg,A dog"}, {"train": "a=None"}, "COLUMN: caption"),
        ("a b", {"t.csv": "id,classID,class\na,7,y\nb,3,x"}, {"train": "a=y b=x"}, ""),
        ("x/a y/b", {"t.csv": "file,w,h\nx/a.jpg,8,6\ny/b.jpg,8,6"}, {"train": "a=x b=y"}, ""),
        (
            "train/1 train/2 test/1",
            {"trainLabels.csv": "id,site,label\n1,s,x\n2,s,y", "test.csv": "id,site\n1,s"},
            {"train": "1=x 2=y", "test": "1=None"},
            "",
        ),
        (
            "train/a train/b test/c",
            {"train.csv": "id,y\na,p", "val.csv": "id,y\nb,q", "sample.csv": "id,y\nc,p"},
            {"train": "a=p", "val": "b=q", "test": "c=None"},
            "sample.csv",
        ),
        ("a b", {"t.csv": "file,label,is_valid\na,x,True\nb,y,False"}, {"val": "a=x"}, "has not"),
        (
            "part_1/a part_1/b part_2/c",
            {"t.csv": "id,y\na,p\nb,q\nc,q"},
            {"train": "a=p b=q c=q"},
            "",
        ),
        ("p/x/a p/y/b q/x/c", {"t.csv": "id,y\na,m\nb,n\nc,n"}, {"train": "a=m b=n c=n"}, ""),
        ("x/a x/b y/c", {"t.csv": "id,y\na,p\nb,p\nc,q"}, {"train": "a=x b=x c=y"}, ""),
    ],
    ids=range(14),
)
def test_tables_as_competitions_publish_them(caplog, names, tables, right, said):
    write_all("in", photos(*(f"{name}.jpg" for name in names.split())) | tables)

    assert {split: labelled(split=split) for split in right} == right
    assert said in caplog.text and bool(said) == bool(caplog.text)


@pytest.mark.parametrize(
    ("table", "text", "options"),
    [
        ("labels.csv", "file,label\na.jpg,dog\nb.jpg,cat\n", {}),
        ("labels.csv", "\ufeffMy pets\r\n\r\nClass;ID\r\ndog;a\r\ncat;b\r\n", {}),
        (
            "labels.csv",
            ",path,age,kind\n0,C:\\data\\images\\a.jpg,3,dog\n1,./b.jpg,4,cat",
            {"label": "kind"},
        ),
        ("list.txt", "images/a.jpg dog\nimages/b.jpg cat\n", {}),
        ("list.tsv", "a\tdog\nb\tcat\n", {}),
        (
            "images/metadata.jsonl",
            '{"file_name": "a.jpg", "label": "dog"}\n{"file_name": "b.jpg", "label": "cat"}',
            {},
        ),
    ],
)
def test_labels_from_a_table(table, text, options):
    write_all("in", photos("images/a.jpg", "images/b.jpg") | {table: text})

    assert labelled(**options) == "a=dog b=cat"


def test_a_kaggle_folder_and_a_column_of_splits(caplog):
    files = photos("train/1.jpg", "train/2.jpg", "train/3.jpg", "test/1.jpg")
    tables = {"train.csv": "id,target\n1,1\n2,0\n", "sample_submission.csv": "id,target\n1,0\n"}
    write_all("in", files | tables)
    write_all("one", photos("a.jpg", "b.jpg") | {"t.csv": "name,class,split\na,x,test\nb,y,train"})

    assert labelled() == "1=1 2=0" and "train/3.jpg" in caplog.text
    assert dsfetch.load("./in", "test").labels is None
    assert labelled("./one", "test") == "a=x"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("file,class,target\na.jpg,3,dog\nb.jpg,3,cat\n", "the labels: class, target"),
        ("file,date\na,x\nb,y", "the labels: date"),
        ("file,label\na,1 2\nb,1", "several labels"),
        ("left,right,label\na,b,dog\nb,a,cat\n", "which column of .* names the files"),
        ("file,label\na.jpg,[1]\nb.jpg,[2]\n", "is not a class"),
        ("file,label\na.jpg,dog\nb.jpg,cat\na.jpg,cat\n", "line 4 gives a.jpg a second"),
        ("file,label\na.jpg,0.5\nb.jpg,1.5\n", "is not a class"),
    ],
)
def test_a_table_that_leaves_doubt_is_refused(text, said):
    write_all("in", photos("a.jpg", "b.jpg") | {"labels.csv": text})

    with pytest.raises(dsfetch.DsfetchError, match=said):
        dsfetch.load("./in")


def deep_png(values):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBB3x", values.shape[1], values.shape[0], 16, 2)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def test_nothing_that_a_file_states_is_lost_unsaid(caplog):
    image, deep = pixels(4, 6, 3), np.arange(72, dtype=np.uint16).reshape(4, 6, 3) * 901
    (turned := Image.Exif())[274] = 6
    files = {
        "a.png": (encoded(image, exif=turned), np.rot90(image, -1)),
        "b.png": (encoded(deep[:, :, 0].copy()), deep[:, :, 0]),
        "c.png": (deep_png(deep), deep),
        "d.tif": (encoded(image[:, :, 0] / np.float32(7), "TIFF"), image[:, :, 0] / np.float32(7)),
        "e.png": (encoded(np.dstack([image, np.full((4, 6), 255, np.uint8)])), image),
    }
    write_all("in", {name: data for name, (data, _) in files.items()})

    for (found, _), (_, right) in zip(dsfetch.load("./in"), files.values(), strict=True):
        assert found.dtype == right.dtype and np.array_equal(found, right)
    assert not caplog.text
    frames = {"save_all": True, "append_images": [Image.new("RGB", (6, 4))]}
    write_all(
        "other", {"a.png": encoded(pixels(4, 6, 4)), "b.gif": encoded(image, "GIF", **frames)}
    )
    assert len(list(dsfetch.load("./other"))) == 2
    assert "a.png has transparent" in caplog.text and "b.gif has several frames" in caplog.text


def test_depths_are_not_mixed_unless_one_is_chosen(cli):
    write_all("in", {"a.png": encoded(np.uint8([[255]])), "b.png": encoded(np.uint16([[65535]]))})

    with pytest.raises(dsfetch.UsageError, match="--dtype"):
        dsfetch.convert("./in", to="npy", out="out")
    assert np.load(dsfetch.convert("./in", to="npy", out="out", dtype="uint16")[0]).min() == 65535
    assert cli.path("preview", "./in", "--out", "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("format", ["tfrecord", "lmdb", "parquet"])
def test_encoded_pictures_are_kept_as_they_are(caplog, format):
    write_all("in", files := photos(*PETS))

    for out, options in (("kept", {"keep_encoded": True}), ("mixed", {})):
        stored = b"".join(
            contents(dsfetch.convert("./in", to=format, out=out, **options)[0].parent).values()
        )
        assert format == "parquet" or all(data in stored for data in files.values())
        for (image, label), right in zip(
            dsfetch.load(f"./{out}"), dsfetch.load("./in"), strict=True
        ):
            assert np.array_equal(image, right[0]) and label == right[1]
    assert ("differ in size" in caplog.text) == (format != "parquet")


def test_a_number_that_starts_each_name_is_its_class():
    write_all("in", photos("0_ann_1.jpg", "0_bo_1.jpg", "1_ann_1.jpg"))

    assert labelled(label="first") == "0_ann_1=0 0_bo_1=0 1_ann_1=1"

    assert labelled(label="last") == "0_ann_1=0_ann 0_bo_1=0_bo 1_ann_1=1_ann"
    write_all("doses", photos("0.25mg_1.jpg", "0.5mg_1.jpg", "1.5mg_1.jpg"))
    assert len(dsfetch.load("./doses", label="first").classes) == 3


@pytest.mark.parametrize(("label", "right"), [("first", "1"), ("last", "1_ann")])
def test_names_give_a_split_with_one_speaker_the_same_classes(label, right):
    write_all("in/train", photos("0_ann_1.jpg", "0_bo_1.jpg", "1_ann_1.jpg"))
    write_all("in/test", photos("1_ann_2.jpg"))

    assert labelled(split="test", label=label) == f"1_ann_2={right}"
    assert dsfetch.load("./in", "test", label=label).classes[-1] == right


@pytest.mark.parametrize("twin", ["cafe\u0301", "café.", "\uff43afé"])
def test_classes_that_only_look_the_same_are_one_or_are_refused(twin):
    table = f"file,label\na.jpg,café\nb.jpg,{twin}\n".encode()
    write_all("in", photos("a.jpg", "b.jpg") | {"labels.csv": table})

    if twin == "cafe\u0301":  # the same text, as macOS writes it
        assert labelled() == "a=café b=café"
    else:
        assert [data.classes for data in ways_from("./in", "only in spelling")] == [["café", twin]]


def test_a_list_of_train_and_val_together_agrees_with_the_list_of_each():
    lists = {"train": "a\nb\n", "val": "c\n", "trainval": "a\nb\nc\n"}
    write_all("in", photos("JPEGImages/a.jpg", "JPEGImages/b.jpg", "JPEGImages/c.jpg"))
    write_all("in/ImageSets/Main", {f"{name}.txt": text for name, text in lists.items()})

    assert labelled() == "a=None b=None" and labelled(split="val") == "c=None"
    assert labelled(split="trainval") == "a=None b=None c=None"


@pytest.mark.parametrize("cells", ['"(0, 0, 48, 48)",4', "12,30,1"])
def test_a_box_or_a_count_in_a_column_with_no_name_is_not_taken_for_a_class(cells):
    write_all("in", photos("a.jpg", "b.jpg") | {"label.csv": f"a.jpg,{cells}\nb.jpg,{cells}\n"})

    with pytest.raises(dsfetch.UsageError, match="label='column3'"):
        labelled()
    assert dsfetch.load("./in", label="last").labels.tolist() == [int(cells[-1])] * 2


def archived(files, name):
    return zip_bytes(files) if name.endswith(".zip") else tar_bytes(files)


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_archives_are_read_as_if_unpacked_beside_their_labels(suffix, hubs, caplog):
    clutter = {"__MACOSX/._a": b"", "README.md": b"Pets"}
    files = {
        f"train{suffix}": archived(clutter | photos("train/a.jpg", "train/b.jpg"), suffix),
        f"test{suffix}": archived(photos("c.jpg"), suffix),
        "labels.csv": b"id,label\na,dog\nb,cat\n",
    }
    before = snapshot(write_all("in", files))
    dsfetch.add("own", "in", unpack=False)
    hubs.hf["datasets/a/b"] = Repo(files)

    for source in ("./in", "own", "hf://datasets/a/b", [f"in/{name}" for name in files]):
        assert labelled(source) == "a=dog b=cat" and labelled(source, "test") == "c=None"
    assert snapshot(Path("in")) == before and "Left out" not in caplog.text
    write(Path("in/labels.csv"), "id,label\na,cat\nb,horse\n")
    assert labelled() == "a=cat b=horse"


def test_an_archives_name_is_no_class_beside_a_table_and_one_copy_is_kept(cache, caplog):
    write_all(
        "in", {"photos.zip": zip_bytes(photos("a.jpg")), "more.zip": zip_bytes(photos("b.jpg"))}
    )

    for name in ("labels.csv", "submission.csv", "scores.csv"):
        write(Path("in", name), "id,label\na,dog\nb,cat\n" if "label" in name else "n\n1\n")
        assert dsfetch.load("./in").classes == ["cat", "dog"]
    assert len(list(cache.rglob("a.jpg"))) == 1 and "submission.csv" in caplog.text
    assert labelled() == "b=cat a=dog"


def test_an_archives_name_is_a_class_only_if_the_user_says_so():
    write_all("in", {f"{name}.zip": zip_bytes(photos("a.jpg")) for name in ("cat", "dog")})

    assert [data.classes for data in ways_from("./in", "cat.zip")] == [["cat", "dog"], []]


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_archives_photos_are_listed_once_and_outlive_damage_to_their_copies(
    is_nested, cache, monkeypatch
):
    def read(data):
        return [(image.tobytes(), label) for image, label in data]

    archive = zip_bytes(photos(*PETS))
    write(Path("a.zip"), zip_bytes({"inner.zip": archive}) if is_nested else archive)
    right = read(dsfetch.load("a.zip"))
    with monkeypatch.context() as patch:
        patch.setattr("dsfetch.reading.steps.plan", None)
        opened = dsfetch.load("a.zip")
    assert read(opened) == right

    opened.paths[0].chmod(0o644)
    write(opened.paths[0], photo(9))
    assert read(opened) == right
    for folder in (cache / "arrays").glob("*/*.zip"):
        fs.remove(folder.parent)
    again = dsfetch.load("a.zip")
    assert all(path.exists() for path in again.paths)
    assert read(again) == read(pickle.loads(pickle.dumps(again))) == right


def test_a_new_empty_class_renumbers_what_was_cached():
    write_all("in", {f"{name}/{n}.txt": b"Some words" for name in ("cat", "dog") for n in "ab"})
    assert dsfetch.load("./in")["label"] == [0, 0, 1, 1]

    Path("in/cow").mkdir()

    assert dsfetch.load("./in")["label"] == [0, 0, 2, 2]


def pin_zips(archives, more=()):
    files = {name: zip_bytes(photos(*inside.split())) for name, inside in archives.items()}
    dsfetch.add("own", write_all("in", files | dict(more)))


def test_pinned_archives_of_two_splits_are_never_mixed():
    pin_zips({"train.zip": "cat/a.jpg dog/b.jpg", "test.zip": "cat/c.jpg"})

    assert labelled("own") == "a=cat b=dog" and labelled("own", "test") == "c=cat"
    dsfetch.add("own", "in", unpack=False)
    assert labelled("own") == "a=cat b=dog" and labelled("own", "test") == "c=cat"


@pytest.mark.parametrize(
    "others",
    [
        photos("cat/a.jpg", "dog/b.jpg") | {"test.zip": zip_bytes(photos("cat/c.jpg"))},
        {name: zip_bytes(photos(f"cat/{name}.jpg")) for name in ("images.zip", "test.zip")},
    ],
    ids=["loose pictures", "an archive with no split"],
)
def test_a_pinned_test_archive_never_joins_other_data(others):
    pin_zips({}, others)

    with pytest.raises(dsfetch.UsageError, match=r"(?s)outside the splits.*--no-unpack"):
        dsfetch.load("own", "train")


@pytest.mark.parametrize(
    ("archives", "more", "said"),
    [
        ({"train.zip": "train/cat/a.jpg", "extra.zip": "train/dog/b.jpg"}, {}, ""),
        ({"train.zip": "cat/a.jpg dog/b.jpg"}, {"test_code.zip": zip_bytes({"x.py": b""})}, "x.py"),
        ({"train.zip": "cat/a.jpg dog/b.jpg", "holdout.zip": "c.jpg"}, {}, "holdout.zip/c.jpg"),
        (
            {"train.zip": "a.jpg b.jpg", "test.zip": "c.jpg"},
            {"train.csv": "id,label\na,cat\nb,dog\n", "test.csv": "id,label\nc,dog\n"},
            "",
        ),
    ],
)
def test_pinned_archives_that_mix_no_splits_are_read(archives, more, said, caplog):
    pin_zips(archives, more)

    assert labelled("own") == "a=cat b=dog" and said in caplog.text


def test_pinned_archives_of_shards_keep_their_splits():
    train = zip_bytes({"part-0.csv": b"n\n1\n", "shops.csv": b"shop\nx\n"})
    pin_zips({}, {"train.zip": train, "test.zip": zip_bytes({"part-1.csv": b"n\n2\n"})})

    assert dsfetch.load("own", "train")["n"] == [1] and dsfetch.load("own", "test")["n"] == [2]


def test_a_lone_archives_name_gives_its_split():
    pin_zips({"test.zip": "cat/a.jpg dog/b.jpg"})

    for source in ("own", "./in", "in/test.zip"):
        written = dsfetch.convert(source, to="npy", out=f"out{len(source)}", size=4)
        assert {path.name[:4] for path in written if path.suffix == ".npy"} == {"test"}
    with pytest.raises(dsfetch.UsageError, match="Its splits: test"):
        labelled("own")


@pytest.mark.parametrize("extra", ["label_names.json", "notebook.ipynb", "classes.txt"])
def test_other_files_do_not_stop_archives_that_a_table_names(extra, caplog):
    train = zip_bytes({"a.bin": b""} | photos("a.jpg", "b.jpg"))
    write_all("in", {"train.zip": train, "train.csv": "id,label\na,dog\nb,cat\n", extra: "{}"})

    assert labelled() == "a=dog b=cat" and extra in caplog.text
    write(Path("in/train.zip"), train[:-30])
    with pytest.raises(dsfetch.DataError, match="cut off"):
        dsfetch.load("./in")


def test_a_map_of_names_is_not_read_in_place_of_archives_of_splits(caplog):
    train = zip_bytes(photos("cat/a.jpg", "dog/b.jpg"))
    write_all("in", {"train.zip": train, "names.json": '{"cat": "Felis"}'})

    assert labelled() == "a=cat b=dog" and "names.json" in caplog.text


def test_figures_in_an_archive_do_not_hide_text_files_of_data(caplog):
    figures = {"figures.zip": zip_bytes(photos("a.jpg"))}
    write_all("words", figures | {"train.txt": "Hello\n"})
    write_all("cntk", figures | {"digits.txt": "|labels 0 1 |features 1 2 3 4\n"})

    assert dsfetch.load("./words")["text"] == ["Hello"] and "figures.zip" in caplog.text
    assert dsfetch.load("./cntk", shape="2x2").labels.tolist() == [1]


def test_rows_that_fit_two_splits_get_advice_that_works():
    both = {f"{split}.zip": zip_bytes(photos("0.jpg", "1.jpg")) for split in ("train", "test")}
    write_all("in", both | {"labels.csv": "id,label\n0,dog\n1,cat\n"})

    with pytest.raises(dsfetch.DataError, match=r"(?s)may be test.zip/0.jpg.*train\.csv"):
        labelled()
    Path("in/labels.csv").rename("in/train.csv")
    assert labelled() == "0=dog 1=cat"


@pytest.mark.parametrize(
    "backup",
    [zip_bytes({"old.csv": b"n\n0\n"} | more) for more in ({"x.bin": b""}, photos("fig.jpg"))]
    + [b"PK\3\4"],
    ids=["other files", "figures", "damaged"],
)
def test_another_archive_beside_a_table_is_named_and_not_unpacked(backup, cache, caplog):
    write_all("in", {"sales.csv": "n\n1\n", "backup.zip": backup})

    assert dsfetch.load("./in")["n"] == [1]
    assert "backup.zip" in caplog.text and not list(cache.rglob("old.csv"))


def test_a_message_about_a_file_in_an_archive_names_the_archive():
    write(Path("pets.zip"), zip_bytes(photos("cat/a.jpg") | {"dog/b.jpg": photo(1)[:200]}))

    with pytest.raises(dsfetch.DataError, match=r"pets\.zip.dog.b\.jpg"):
        dsfetch.convert("pets.zip", to="npy", out="out")


def sources():
    write_all("in", photos(*PETS))
    dsfetch.add("pets", "in")
    write(
        Path("pets.zip"), zip_bytes({f"pets/{name}": data for name, data in photos(*PETS).items()})
    )
    for format in ("lmdb", "parquet", "npy"):
        dsfetch.convert("./in", to=format, out=format, size=(6, 8))
    return ["./in", "pets", "pets.zip", "./lmdb", "./parquet", "./npy", "fashion-mini"]


def test_transforms_batches_and_pickles_on_all_image_data():
    for source in sources():
        plain = dsfetch.load(source, size=(3, 5))
        data = dsfetch.load(
            source, size=(3, 5), pil=True, transform=np.float32, target_transform=str
        )
        pickled = pickle.dumps(data)

        image, label = pickle.loads(pickled)[-1]
        assert len(pickled) < 1000 and image.dtype == np.float32 and label == str(plain[-1][1])
        assert np.array_equal(image, plain[-1][0]) and image.shape[:2] == (3, 5)
        assert isinstance(dsfetch.load(source, pil=True)[0][0], Image.Image)
        images, labels = plain[[2, 0]]
        for at, (image, label) in enumerate(plain.__getitems__([2, 0])):
            assert np.array_equal(image, images[at]) and label == labels[at] == plain[(2, 0)[at]][1]
        assert plain._repr_png_().startswith(b"\x89PNG")


def test_a_subclass_that_changes_items_also_changes_batches():
    class Negative(dsfetch.Split):
        def __getitem__(self, index):
            return -1

    (data := dsfetch.load("fashion-mini")).__class__ = Negative

    assert data.__getitems__([0, 1]) == [-1, -1]


def test_a_pickle_notices_that_the_folder_has_changed():
    write_all("in", photos(*PETS))
    pickled = pickle.dumps(dsfetch.load("./in"))
    os.remove("in/train/dog/b.jpg")

    with pytest.raises(dsfetch.DataError, match="has changed since"):
        pickle.loads(pickled)


def test_pinned_photos_are_what_was_pinned_whatever_happens_to_their_folder(cli, cache):
    dsfetch.add("pets", write_all("in", photos(*PETS)))
    right = [(image.tobytes(), label) for image, label in dsfetch.load("pets")]
    folder, before = dsfetch.get("pets"), snapshot(cache, but="leases")

    def read(data):
        return [(image.tobytes(), label) for image, label in data]

    opened = dsfetch.load("pets")
    assert read(opened) == right
    assert snapshot(cache, but="leases") == before
    (folder / PETS[0]).chmod(0o644)
    write(folder / PETS[0], photo(9))
    assert read(opened) == right
    write(folder / "train/cat/mine.jpg", photo(8))
    os.remove(folder / PETS[1])
    assert read(dsfetch.load("pets")) == right
    shutil.copytree(cache, "moved", copy_function=shutil.copy)
    del opened
    cli("rm", "pets", "--yes")
    assert read(dsfetch.load("pets", cache="moved")) == right and not list(cache.glob("arrays/*"))


def test_png_output_is_replaced_whole_and_never_over_a_users_files(cli):
    np.savez("many.npz", x=pixels(3, 4, 4), y=[0, 1, 2])
    np.savez("few.npz", x=pixels(1, 4, 4, seed=1), y=[1])
    dsfetch.convert("many.npz", to="png", out="out")

    with pytest.raises(dsfetch.UsageError, match="--force"):
        dsfetch.convert("few.npz", to="png", out="out")
    dsfetch.convert("few.npz", to="png", out="out", force=True)
    assert list(contents(Path("out"))) == ["train/1/00000.png"]
    write(Path("out/train/notes.txt"), "mine")
    with pytest.raises(dsfetch.UsageError, match=r"notes\.txt"):
        dsfetch.convert("many.npz", to="png", out="out", force=True)


def test_captions_in_letters_that_no_font_has_become_numbers(cli, monkeypatch, caplog):
    monkeypatch.setattr("dsfetch.formats.images.grid._FOLDERS", ())
    write_all("in", photos("猫/a.jpg", "狗/b.jpg"))

    assert Image.open(io.BytesIO(dsfetch.load("./in")._repr_png_())).width
    assert "[1] 狗, [2] 猫" in caplog.text


def test_the_known_faults(shared):
    faults = shared / "faults"
    dsfetch.add("own", faults / "top-folder.zip")

    def converted(source, **options):
        shutil.rmtree("out", ignore_errors=True)
        return {p.stem: np.load(p) for p in dsfetch.convert(source, to="npy", out="out", **options)}

    for source in (faults / "training-testing", "own"):
        arrays = converted(source)
        assert arrays["train-labels"].tolist() == [0, 0, 1, 1, 2, 2]
        assert arrays["test-labels"].tolist() == [0, 1, 2]
    assert converted(faults / "val-images")["val-labels"].tolist() == [0, 1]
    assert converted(faults / "grey-among-colour")["train-images"].shape == (4, 8, 8, 3)
    assert len(np.unique(converted(faults / "sixteen-bit")["train-images"])) == 64
    assert len(dsfetch.inspect(faults / "three-empty")["damage"]) == 3
    assert len(converted(faults / "digits.pkl.gz", shape="28x28")["val-images"][0]) == 28
    for name, said in (("churn.csv", "a table, not images"), ("float-bytes.tfrecord", "--dtype")):
        with pytest.raises(dsfetch.UsageError, match=said):
            converted(faults / name)
    floats = converted(faults / "float-bytes.tfrecord", dtype="float32")["train-images"]
    assert floats.shape[1:] == (28, 28) and floats.max() == 1
    for name in ("lost-records.lmdb", "zeroed-page.lmdb", "damaged.mat"):
        assert not dsfetch.inspect(faults / name)["ok"]
    nets = [dsfetch.read_caffe_net(faults / f"axis.{kind}") for kind in ("caffemodel", "prototxt")]
    assert nets[0] == nets[1]
