"""Ordinary data that is easy to read wrongly. Each gives the truth, or a way on that works."""

import gzip
import json
import pickle
from pathlib import Path

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import dsfetch
from dsfetch.formats.protobuf import message_class
from dsfetch.formats.tables.parquet import hub_metadata
from support.everyday import photos
from support.files import (
    MINI,
    MNIST_FILES,
    idx_bytes,
    pixels,
    sha256,
    tar_bytes,
    write,
    write_all,
    zip_bytes,
)
from support.hubs import Repo
from support.ways import commands_from, printed, ways_from

IRIS = "length,width,species\n5.1,3.5,setosa\n7.0,3.2,versicolor\n6.3,3.3,virginica\n"


def pictures(names, **others):
    return photos(*(f"{name}.jpg" for name in names.split())) | others


def labelled(source, split="train", **options):
    data = dsfetch.load(source, split, **options)
    labels = [-1] * len(data) if data.labels is None else data.labels.tolist()
    return {path.stem: label for path, label in zip(data.paths, labels, strict=True)}


def smooth(count, side=32):
    """Like photos, in that a pixel is like its neighbours."""
    small = (Image.fromarray(image) for image in pixels(count, 4, 4, 3))
    return np.array([image.resize((side, side), Image.BILINEAR) for image in small])


def cntk_rows(path):
    return [
        (row["labels"][0].tolist(), row["features"][0].tolist()) for row in dsfetch.read_cntk(path)
    ]


@pytest.mark.parametrize(
    "lists",
    [
        {
            "meta/train.txt": "pie/1\nsoup/3\n",
            "meta/test.txt": "pie/2\nsoup/4\n",
            "meta/train.json": '{"pie": ["pie/1"], "soup": ["soup/3"]}',
            "meta/classes.txt": "pie\nsoup\n",
            "meta/labels.txt": "Pie\nSoup\n",
        },
        {"t.csv": "path,split\nimages/pie/1.jpg,train\npie/2.jpg,test\n3.jpg,Train\n4.jpg,TEST\n"},
        {
            "train.lst": "\ufeffpie\\1.JPG 0\r\nsoup\\3.JPG 1\r\n",
            "test.lst": "pie/2.jpg 0\nsoup/4.jpg 1",
        },
        {"testing_list.txt": "pie/2.jpg\nsoup/4.jpg\n"},
        {"t.csv": "file,label,is_train\n1.jpg,a,1\n2.jpg,a,0\n3.jpg,b,1\n4.jpg,b,0\n"},
    ],
    ids=["Food-101", "a column", "with numbers", "only a list of tests", "a flag"],
)
def test_lists_beside_class_folders_give_the_splits(lists):
    write_all("in", pictures("images/pie/1 images/pie/2 images/soup/3 images/soup/4") | lists)

    assert labelled("./in") == {"1": 0, "3": 1} and labelled("./in", "test") == {"2": 0, "4": 1}
    assert {s: f["records"] for s, f in dsfetch.inspect("in")["splits"].items()} == {
        "train": 2,
        "test": 2,
    }


@pytest.mark.parametrize(
    "side",
    [
        {"splits.json": '{"train": ["pie/1.jpg"], "test": ["soup/2.jpg"]}'},
        {"ids.json": '{"train": [0], "test": [1]}'},
        {"images.txt": "1 pie/1.jpg\n2 soup/2.jpg\n", "train_test_split.txt": "1 1\n2 0\n"},
        {"holdout.txt": "soup/2.jpg\n"},
        {"train1.txt": "pie/1.jpg\n", "test2.txt": "pie/1.jpg\n", "train2.txt": "soup/2.jpg\n"},
        {"labels.csv": "file,label\n1.jpg,soup\n2.jpg,pie\n"},
    ],
    ids=range(6),
)
def test_a_side_file_that_may_say_otherwise_is_refused(side):
    write_all("in", pictures("pie/1 soup/2") | side)

    assert ways_from("./in")[0].labels.tolist() == [0, 1]
    with pytest.raises(dsfetch.UsageError, match="|".join(side)):
        dsfetch.load("./in")


def test_training_folders_and_a_test_table_share_their_numbers():
    table = "Filename;Width;ClassId\nd.jpg;8;0\ne.jpg;9;1\nf.jpg;8;2\n"
    names = "train/00000/a train/00001/b train/00002/c test/d test/e test/f"
    write_all("in", pictures(names) | {"test/GT-final_test.csv": table})

    assert labelled("./in") == {"a": 0, "b": 1, "c": 2}
    assert labelled("./in", "test") == {"d": 0, "e": 1, "f": 2}


def test_a_table_that_numbers_the_training_folders_names_the_classes_of_a_test_table():
    tables = {"train.csv": "file,label\na.jpg,5\nb.jpg,3\n", "test.csv": "file,label\nc.jpg,3\n"}
    write_all("in", pictures("train/cat/a train/dog/b test/c") | tables)

    assert labelled("./in", "test") == {"c": 1}


def test_classes_are_numbered_once_whatever_is_missing(hubs):
    write_all(
        "table", pictures("b c") | {"labels.csv": "file,label\na.jpg,ant\nb.jpg,bee\nc.jpg,cat\n"}
    )
    files = pictures("train/ant/a train/bee/b test/bee/c")
    hubs.hf["datasets/a/b"] = Repo(files)

    assert labelled("./table") == {"b": 1, "c": 2}
    assert (
        labelled(write_all("d", files) / "test") == labelled("hf://datasets/a/b/test") == {"c": 1}
    )


def test_names_match_in_any_unicode_form():
    write_all(
        "in",
        pictures("cafe\u0301 b") | {"labels.csv": "file,label\ncafé.jpg,y\nb.jpg,x\n".encode()},
    )

    assert sorted(labelled("./in").values()) == [0, 1]


@pytest.mark.parametrize("kind", ["folders", "npz", "csv", "tfrecord"])
def test_one_hot_labels_are_as_wide_in_a_split_that_lacks_the_last_class(kind):
    np.savez(
        "in.npz", x_train=pixels(3, 8, 8), y_train=[0, 1, 2], x_test=pixels(1, 8, 8), y_test=[0]
    )
    dsfetch.convert("in.npz", to=kind.replace("folders", "png"), out="in")

    [path] = dsfetch.convert("./in", to="cntk", out="out", split="test")

    assert cntk_rows(path)[0][0] == [1, 0, 0]


def test_numbered_folders_get_the_same_labels_by_path_and_by_an_entry(register):
    files = pictures("train/1/a train/2/b train/10/c test/10/d")
    splits = {split: {"folder": split} for split in ("train", "test")}
    register("own", files, read={"reader": "photos", "splits": splits})
    dsfetch.import_files(write_all("in", files))

    for source in ("./in", "own"):
        assert labelled(source) == {"a": 1, "b": 2, "c": 10} and labelled(source, "test") == {
            "d": 10
        }


def test_a_width_is_no_label():
    write_all("in", pictures("a b") | {"labels.csv": "file,width\na.jpg,8\nb.jpg,9\n"})

    assert [data.labels is None for data in ways_from("./in", "width")] == [False, True]


def test_web_dataset_shards_are_not_classes():
    for number in range(2):
        write(
            Path(f"in/0000{number}.tar"),
            tar_bytes(pictures(f"k{number}") | {f"k{number}.cls": b"7"}, "w"),
        )

    [data] = ways_from("./in", "k0.cls")

    assert len(data) == 2 and data.labels is None


def test_archives_in_an_archive_give_their_pictures_and_not_the_sample_submission(caplog):
    inner = {"train.zip": pictures("train/cat.0 train/dog.0"), "test1.zip": pictures("test1/1")}
    files = {name: zip_bytes(own) for name, own in inner.items()}
    write(Path("dogs.zip"), zip_bytes(files | {"sampleSubmission.csv": b"id,label\n1,0\n"}))

    assert labelled("dogs.zip", label="first") == {"cat.0": 0, "dog.0": 1}
    assert labelled("dogs.zip", "test") == {"1": -1} and "sampleSubmission.csv" in caplog.text


def test_a_copy_inside_the_dataset_is_read_once(caplog):
    files = pictures("ill/a well/b")
    write_all("scans/scans", files)

    assert labelled(write_all("scans", files)) == {"a": 0, "b": 1} and "a copy" in caplog.text


@pytest.mark.parametrize(
    ("names", "others", "layout", "line"),
    [
        (
            "train2017/a",
            {"annotations/train2017.json": '{"images": [{"file_name": "a"}], "annotations": []}'},
            "COCO",
            "CocoDetection",
        ),
        (
            "images/train/a",
            {"labels/train/a.txt": "0 .5 .5 .1 .1", "d.yaml": "nc: 1"},
            "YOLO",
            "d.yaml",
        ),
        (
            "VOCdevkit/VOC2012/JPEGImages/a VOCdevkit/VOC2012/SegmentationClass/a",
            {"VOCdevkit/VOC2012/Annotations/a.xml": "<annotation/>"},
            "Pascal VOC",
            "VOCDetection",
        ),
    ],
    ids=["coco", "yolo", "voc"],
)
def test_a_layout_with_boxes_is_named(names, others, layout, line):
    write_all("in", pictures(names) | others)

    assert [len(data) for data in ways_from("./in", layout)] == [1]
    with pytest.raises(dsfetch.UsageError, match=line):
        dsfetch.load("./in")


@pytest.mark.parametrize("suffix", ["csv", "tfrecord"])
def test_two_of_three_shards_are_not_the_whole(suffix, cli):
    np.savez("in.npz", x=pixels(2, 8, 8), y=[0, 1])
    data = dsfetch.convert("in.npz", to=suffix, out="one")[0].read_bytes()
    names = [write(Path(f"in/train-0000{n}-of-00003.{suffix}"), data) for n in (0, 2)]

    for source in ("./in", names):
        assert list(map(len, ways_from(source, "2 of the 3"))) == [2]
    assert "2 of the 3" in cli("inspect", "in").out


def test_a_tar_that_ends_between_two_members_is_cut_off():
    whole = tar_bytes({"a/1.txt": b"one", "b/2.txt": b"two", "b/3.txt": b"three"}, "w")

    with pytest.raises(dsfetch.DataError, match="cut off"):
        dsfetch.load(write(Path("texts.tar"), whole[:2048]))


@pytest.mark.parametrize("name", ["data_batch_1", "batch.pkl"])
@pytest.mark.parametrize("shape", [None, "32x32x3"])
def test_a_cifar_batch_gives_its_pictures(name, shape):
    images = pixels(2, 32, 32, 3)
    batch = {"data": images.transpose(0, 3, 1, 2).reshape(2, -1), "labels": [1, 0]}

    data = dsfetch.load(write(Path(name), pickle.dumps(batch)), shape=shape)

    assert np.array_equal(data.images, images) and data.labels.tolist() == [1, 0]


@pytest.mark.parametrize("format", ["npz", "csv"])
def test_flat_planes_are_not_scrambled(format):
    images = smooth(3)
    for name, stored in (("planes", images.transpose(0, 3, 1, 2)), ("pixels", images)):
        np.savez(f"{name}.npz", x=stored.reshape(3, -1), y=[0, 1, 2])
        dsfetch.convert(f"{name}.npz", to=format, out=name)

    [data] = ways_from("./planes", "colours first", shape="32x32x3")

    assert np.array_equal(data.images, images)
    assert np.array_equal(dsfetch.load("./pixels", shape="32x32x3").images, images)


def test_planes_are_not_resized_along_the_wrong_axes(cli):
    np.save("x.npy", (images := smooth(2)).transpose(0, 3, 1, 2))
    np.save("right.npy", images)

    [data] = ways_from("x.npy", "colours first", size=16)
    commands_from(cli, "convert", "x.npy", "--to", "npy", "--out", "out", "--size", 16)

    assert np.array_equal(data[:][0], dsfetch.load("right.npy", size=16)[:][0])
    assert np.array_equal(np.load("out/train-images.npy"), data[:][0])


def test_files_that_an_entry_knows_are_read_as_it_says():
    upright = pixels(2, 28, 28)
    for variant in ("letters", "digits"):
        write(
            Path(f"in/emnist-{variant}-test-images-idx3-ubyte"),
            idx_bytes(upright.swapaxes(1, 2).copy()),
        )
        write(
            Path(f"in/emnist-{variant}-test-labels-idx1-ubyte.gz"),
            gzip.compress(idx_bytes(np.uint8([1, 2]))),
        )

    found = ways_from("./in", "several datasets", "test")

    assert sorted(data.labels.tolist() for data in found) == [[0, 1], [1, 2]]
    assert all(np.array_equal(data.images, upright) for data in found)


def test_an_archive_that_an_entry_knows_by_its_hash_is_read_as_it_says(register):
    archive = zip_bytes(pictures("all/x/a all/y/b all/y/c") | {"one.lst": b"y/b.jpg\n"})
    read = {"reader": "photos", "splits": {"train": {"folder": "all", "list": "one.lst"}}}
    register("own", {"own.zip": archive}, read=read)

    assert labelled(write(Path("renamed.zip"), archive)) == {"b": 1}


def test_an_unknown_order_of_colours_is_asked_for():
    image = pixels(4, 4, 3)
    datum = message_class("Datum")(
        channels=3, height=4, width=4, data=image.transpose(2, 0, 1).tobytes()
    )
    for name, key in (("cifar10_train_lmdb", b"00000"), ("imageset", b"00000000_cat.jpg")):
        with lmdb.open(name, lock=False) as database, database.begin(write=True) as writing:
            writing.put(key, datum.SerializeToString())

    bgr, rgb = (data[0][0] for data in ways_from("./cifar10_train_lmdb", "order of colours"))

    assert np.array_equal(rgb, image) and np.array_equal(bgr, image[:, :, ::-1])
    assert np.array_equal(dsfetch.load("./imageset")[0][0], bgr)


def test_types_are_chosen_once_for_all_splits(hubs):
    files = {"train.csv": b"code,land\nV45,DE\n", "test.csv": b"code,land\n250.10,NA\n250.2,NA\n"}
    hubs.hf["datasets/a/b"] = Repo(files)

    for source in (write_all("in", files), "hf://datasets/a/b"):
        assert dsfetch.load(source, "test")[:] == {
            "code": ["250.10", "250.2"],
            "land": ["NA", "NA"],
        }


def test_numbered_lines_are_rows():
    table = dsfetch.load(write(Path("rooms.txt"), "1|Room 100\n2|Room 101\n3|Room 102\n"))

    assert table["column2"] == ["Room 100", "Room 101", "Room 102"]


@pytest.mark.parametrize("name", ["t.csv", "no header.csv"])
def test_every_load_says_the_same_whatever_the_files_name(name, caplog):
    header = ",".join(["label", *(f"pixel{n}" for n in range(64))])
    write(Path(name), f"My digits\n{header}\n" + "1," * 64 + "2\n")

    for _ in range(2):
        caplog.clear()
        assert dsfetch.load(name).images.shape == (1, 8, 8) and "My digits" in caplog.text


@pytest.mark.parametrize("targets", [[49377, 120, 7000], [0.25, 1.5, 2]])
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_amounts_are_one_value_a_row_in_cntk_text(targets, format):
    write(Path("t.csv"), "rooms,area,price\n" + "".join(f"2,50.5,{t}\n" for t in targets))
    [source] = dsfetch.convert("t.csv", to=format, out="in")

    [path] = dsfetch.convert(source, to="cntk", out="out", label="price")

    assert cntk_rows(path) == [([target], [2, 50.5]) for target in targets]
    assert np.load(dsfetch.convert(path, to="npy", out="back")[1]).tolist() == targets


def test_nan_is_not_written_as_cntk_text():
    np.savez("in.npz", x=np.array([[1, np.nan]]), y=[0])

    with pytest.raises(dsfetch.DataError, match="NaN"):
        dsfetch.convert("in.npz", to="cntk", out="out")


def test_torchvisions_folder_with_each_file_twice_converts():
    for name in MNIST_FILES:
        write(Path("MNIST/raw", name), packed := (MINI / name).read_bytes())
        write(Path("MNIST/raw", name.removesuffix(".gz")), gzip.decompress(packed))

    ours, right = (
        dsfetch.convert(source, to="cntk", out=source[-3:])
        for source in ("./MNIST/raw", "fashion-mini")
    )

    assert [sha256(path.read_bytes()) for path in ours] == [
        sha256(path.read_bytes()) for path in right
    ]


@pytest.mark.parametrize("source", ["iris.csv", "iris.data", "iris.jsonl"])
def test_a_table_with_named_classes_converts_and_prints_them(source, cli):
    header, *rows = (line.split(",") for line in IRIS.split())
    objects = (dict(zip(header, [float(a), float(b), c], strict=True)) for a, b, c in rows)
    texts = {
        "csv": IRIS,
        "data": IRIS.partition("\n")[2],
        "jsonl": "\n".join(map(json.dumps, objects)),
    }

    done = cli("convert", write(Path(source), texts[source[5:]]), "--to", "cntk", "--out", "out")

    assert "0 is setosa, 1 is versicolor, 2 is virginica" in done.err
    assert cntk_rows(done.out.strip())[1] == ([0, 1, 0], [7, 3.2])


def test_hints_name_the_column_of_pixels_and_the_scale(cli):
    write(
        Path("fer.csv"),
        "emotion,pixels,Usage\n0,70 80 82 72,Training\n2,151 150 147 155,PublicTest\n",
    )
    np.save("x.npy", np.full((1, 2, 2), 0.5, np.float32))

    for flags in ([], ["--label", "emotion", "--shape", "2x2"]):
        assert (
            "in one cell, in 'pixels'"
            in cli("convert", "fer.csv", "--to", "npy", "--out", "o", *flags, exit=2).err
        )
    cli("convert", "fer.csv", "--to", "parquet", "--out", "o")
    commands_from(
        cli,
        "convert",
        "x.npy",
        "--to",
        "npy",
        "--out",
        "p",
        "--dtype",
        "uint8",
        cause="from 0 to 1",
    )


def test_an_entry_with_no_read_table_is_read_like_its_files():
    assert dsfetch.info("titanic")["loadable"]
    with pytest.raises(dsfetch.UnavailableError, match="titanic"):  # so it got as far as its file
        dsfetch.load("titanic", offline=True)


def test_a_built_in_entry_with_no_read_table_loads_by_name():
    from support.everyday import install

    files = pictures("flower_photos/daisy/a flower_photos/roses/b") | {
        "flower_photos/LICENSE.txt": b"a.jpg"
    }
    install("tf-flowers", {"flower_photos.tgz": tar_bytes(files)})

    assert labelled("tf-flowers", offline=True) == {"a": 0, "b": 1}


@pytest.mark.parametrize("labels", [[1, 0], ["dog", "cat"]])
def test_an_npz_may_name_its_classes(labels):
    np.savez("in.npz", x=pixels(2, 4, 4), y=labels, class_names=["cat", "dog"])

    data = dsfetch.load("in.npz")

    assert data.classes == ["cat", "dog"] and data.labels.tolist() == [1, 0]


def test_a_sample_submission_is_named_and_is_never_the_data(caplog):
    write_all(
        "in", {"train.csv": "n\n1\n", "test.csv": "n\n2\n", "gender_submission.csv": "n\n0\n"}
    )

    assert dsfetch.load("./in")["n"] == [1] and "gender_submission.csv" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        {"data.h5": b"\x89HDF\r\n", "metadata.csv": "n\n1\n"},
        {f"{n}.dcm": b"" for n in range(12)} | {"train.csv": "n\n1\n"},
    ],
    ids=["hdf5", "dicom"],
)
def test_a_table_about_data_that_is_not_read_is_not_passed_off_as_it(files):
    write_all("in", files)

    assert [table["n"] for table in ways_from("./in", "only describe")] == [[1]]


def test_a_command_that_a_refusal_prints_keeps_the_other_flags(cli):
    write_all("my data", pictures("p1/ill/a p2/well/b"))

    converted = commands_from(cli, "convert", "my data", "--to", "npy", "--out", "o", "--size", 4)
    drawn = commands_from(cli, "preview", "my data", "--out", "a.png")

    assert ["0 is p1" in done.err for done in converted] == [True, True, False]
    assert len(drawn) == 3
    assert np.load("o/train-images.npy").shape == (2, 4, 4, 3)
    assert len(printed(dsfetch.inspect("my data")["warnings"][0], "dsfetch.load(")) == 3


def test_very_deep_folders_are_refused_quickly():
    write_all("in", pictures("d/" * 300 + "a"))

    with pytest.raises(dsfetch.UsageError, match="200 deep"):
        dsfetch.load("./in")


@pytest.mark.parametrize(
    "table",
    [
        {"19.trans.txt": "a MISTER QUILTER IS HERE\nb NOR IS HE THE LESS SO\nc HE TELLS US\n"},
        {"metadata.csv": "".join(f"{n}|it is take {n}.|it is take {n}.\n" for n in "abc")},
    ],
    ids=["LibriSpeech", "LJ Speech"],
)
def test_transcripts_are_no_classes(table):
    write_all("in", {f"{name}.wav": b"RIFF" for name in "abc"} | table)

    data = dsfetch.load("./in")

    assert len(data) == 3 and not data.classes


def test_a_class_in_a_list_may_have_a_space():
    write_all("in", pictures("a b c") | {"list.txt": "a.jpg cat\nb.jpg sea lion\nc.jpg cat\n"})

    assert list(dsfetch.load("./in").classes) == ["cat", "sea lion"]


def test_only_columns_that_may_be_classes_are_offered():
    rows = "a.jpg  0.25  mono\nb.jpg  1.0   poly\nc.jpg  0.5   mono\n"
    write_all("in", pictures("a b c") | {"labels.csv": rows})

    assert [list(data.classes) for data in ways_from("./in")] == [["mono", "poly"], []]
    assert dsfetch.load("in/labels.csv")["column2"] == [0.25, 1, 0.5]


def test_ever_smaller_samples_are_not_joined():
    write_all("in", {f"train_{n}.csv": "x,y\n" + "1,2\n" * (800 >> n) for n in range(4)})

    assert len(ways_from("./in", "train_0.csv")[0]) == 800


def test_a_mask_beside_each_photo_is_no_item():
    files = photos(*(f"{name}.{suffix}" for name in ("ok/a", "bad/b") for suffix in ("jpg", "png")))

    assert len(ways_from(write_all("in", files), "mask")[0]) == 4


def test_cityscapes_does_not_hide_the_data_beside_it():
    scene = "x/leftImg8bit/train/ulm/ulm_0_0_leftImg8bit.png"
    files = photos(scene, "x/gtFine/train/ulm/ulm_0_0_gtFine_labelIds.png") | pictures("cat/a")

    assert len(ways_from(write_all("in", files), "cat/a.jpg")[0]) == 1


def test_a_read_me_file_may_name_an_item():
    texts = {f"{kind}/{kind}{n}.txt": "A film." for kind in ("neg", "pos") for n in range(2)}
    write_all("in", texts | {"poldata.README.2.0": "The file neg0.txt is a review."})

    assert dsfetch.load("./in")["label"] == [0, 0, 1, 1]


def test_the_pictures_of_a_voc_folder_keep_their_splits():
    lists = {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/test.txt": "b\n"}
    boxes = {f"Annotations/{name}.xml": "<annotation/>" for name in "ab"}
    write_all("in", pictures("JPEGImages/a JPEGImages/b") | lists | boxes)

    assert [path.stem for path in ways_from("./in", "VOC")[0].paths] == ["a"]


def test_examples_beside_a_dataset_lead_to_its_own_folder():
    write_all("in", pictures("Dataset/0/a Dataset/1/b Examples/c"))

    assert ways_from("./in", "two levels")[-1].labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("column", "cells", "right"),
    [
        (
            "phase",
            "Training PublicTest Training PrivateTest",
            "train=ac PublicTest=b PrivateTest=d",
        ),
        ("mode", "train test train holdout", "train=ac test=b holdout=d"),
        ("is_train", "1.0 0.0 1.0 0.0", "train=ac test=bd"),
        ("in_test_set", "N Y N Y", "train=ac test=bd"),
        ("is_validated", "1 0 1 0", "train=abcd"),
        ("usage", "Casual Sports Casual Formal", "train=abcd"),
    ],
)
def test_which_columns_give_splits(column, cells, right):
    rows = "".join(f"{name}.jpg,{cell}\n" for name, cell in zip("abcd", cells.split(), strict=True))
    write_all("in", pictures("cat/a cat/b dog/c dog/d") | {"meta.csv": f"file,{column}\n{rows}"})

    for split, names in (pair.split("=") for pair in right.split()):
        assert "".join(labelled("./in", split)) == names


def test_an_attribute_among_several_is_not_taken_for_the_label():
    write_all("in", pictures("a b") | {"train.csv": "id,Action,Score\na,0,63\nb,1,42\n"})

    assert [data.labels.tolist() for data in ways_from("./in")[:2]] == [[0, 1], [63, 42]]


def test_the_way_past_a_side_file_keeps_the_labels_of_a_table():
    table = {"labels.csv": "file,label\nIMG_1.jpg,dog\nIMG_2.jpg,cat\n", "more.xlsx": b"PK"}
    write_all("in", pictures("IMG_1 IMG_2") | table)

    assert [data.labels.tolist() for data in ways_from("./in", "more.xlsx")] == [[1, 0]]


def test_side_files_cannot_put_known_labels_and_splits_in_doubt():
    sides = {"model.h5": b"\x89HDF", "train/bow.feat": "1 0:9\n", "train_0.tfrec": b""}
    write_all("in", pictures("train/cat/a train/dog/b test/dog/c") | sides)

    assert labelled("./in", "test") == {"c": 1}


def test_most_of_the_data_is_not_left_out_for_lying_beside_a_split():
    write_all("in", pictures("data/train/cat/a data/train/dog/b data/val/dog/c test/dog/d"))
    write_all("flat", pictures("train/a test/b plane/c"))

    assert ways_from("./in", "outside")[0].labels.tolist() == [0, 1]
    assert list(ways_from("./flat", "outside")[0].classes) == ["plane", "test", "train"]


def test_pictures_of_the_classes_beside_the_splits_are_no_test_pictures():
    tables = {
        "Meta.csv": "Path,ClassId,ShapeId\nMeta/1.jpg,1,1\n",
        "Test.csv": "Path,ClassId\nTest/00001.jpg,0\n",
    }
    write_all("in", pictures("Train/0/a Train/1/b Test/00001 Meta/1") | tables)

    assert labelled("./in", "test") == {"00001": 0}


def test_a_database_gives_no_labels_if_none_are_wanted():
    np.savez("a.npz", x=pixels(2, 4, 4), y=[3, 4])
    [database] = dsfetch.convert("a.npz", to="lmdb", out="out")

    assert [label for _, label in dsfetch.load(database, label="none")] == [-1, -1]


@pytest.mark.parametrize(
    ("labels", "is_named"), [([0, 1, 2], True), ([-1, 0, 2], True), ([-1, 0, 1], False)]
)
def test_a_list_of_classes_names_only_labels_that_count_from_zero(labels, is_named):
    np.savez("a.npz", x=pixels(3, 4, 4), y=labels, classes=(classes := ["bad", "fair", "good"]))

    assert dsfetch.load("a.npz").classes == (classes if is_named else [])


def test_parquet_shards_must_number_their_classes_alike():
    def save(year, classes):
        Path(f"in/year={year}").mkdir(parents=True)
        table = pa.table({"text": ["a"], "label": [1]}, metadata=hub_metadata(classes, {}))
        pq.write_table(table, path := Path(f"in/year={year}/{year}.parquet"))
        return path

    first, _ = save(2020, ("no", "yes")), save(2021, ("no", "yes"))
    assert dsfetch.load("./in").classes == ["no", "yes"]

    other = save(2022, ("yes", "no"))
    for source in ("./in", [first, other]):
        with pytest.raises(dsfetch.DataError, match="number their classes differently"):
            dsfetch.load(source)
