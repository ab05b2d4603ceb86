"""The real consumers. Each test needs its framework: pytest -m frameworks"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dsfetch
from support import everyday, published
from support.files import flip_bit, write, write_all
from support.published import cityscapes_files

pytestmark = pytest.mark.frameworks

LOADER = """
import sys
import torch
import dsfetch

if __name__ == "__main__":
    data = {source}
    loader = torch.utils.data.DataLoader(
        data, batch_size={size}, num_workers=2, multiprocessing_context="spawn"
    )
    images, labels = map(torch.cat, zip(*loader))
    print(images.dtype, list(images.shape), labels.dtype, list(labels.shape), int(labels.sum()))
"""


def batched(tmp_path, source, size=256):
    """What two spawned workers make of a dataset, with any warning an error."""
    pytest.importorskip("torch")
    script = write(tmp_path / "train.py", LOADER.format(source=source, size=size))
    environment = os.environ | {"PYTHONWARNINGS": "error::UserWarning"}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert not done.stderr
    return done.stdout.strip()


@pytest.fixture
def real_data(shared):
    dsfetch.import_files([shared / "data/mnist", "/usr/share/datasets/fashion-mnist"])


@pytest.fixture
def torchvision():
    return pytest.importorskip("torchvision").datasets


def test_a_dataloader_batches_mnist_with_no_warning(real_data, tmp_path):
    total = dsfetch.load("mnist").labels.sum()

    assert batched(tmp_path, 'dsfetch.load("mnist", "train")') == (
        f"torch.uint8 [60000, 28, 28] torch.int64 [60000] {total}"
    )


@pytest.mark.parametrize(
    ("name", "reader"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")]
)
def test_torchvision_reads_its_layout_with_no_network(torchvision, real_data, name, reader):
    root = dsfetch.get(name, out="data", layout="torchvision", offline=True)

    for split in ("train", "test"):
        theirs = getattr(torchvision, reader)(root, train=split == "train", download=False)
        ours = dsfetch.load(name, split)
        assert np.array_equal(theirs.data, ours.images) and np.array_equal(
            theirs.targets, ours.labels
        )


@pytest.mark.parametrize(
    ("name", "reader", "options", "theirs_to_ours"),
    [
        ("cifar10", "CIFAR10", {}, None),
        ("cifar100", "CIFAR100", {}, None),
        ("svhn", "SVHN", {}, None),
        ("stl10", "STL10", {}, None),
        ("qmnist", "QMNIST", {}, None),
        ("emnist:digits", "EMNIST", {"split": "digits"}, np.transpose),
        ("usps", "USPS", {}, None),
    ],
)
def test_torchvision_agrees_with_load(
    torchvision, monkeypatch, name, reader, options, theirs_to_ours
):
    published.install(name.partition(":")[0])
    # These files have the published layout, but not the published md5.
    for module in ("cifar", "svhn", "stl10"):
        monkeypatch.setattr(
            f"torchvision.datasets.{module}.check_integrity", lambda path, md5: os.path.exists(path)
        )
    root = dsfetch.get(name, out="data", layout="torchvision", offline=True)

    theirs = getattr(torchvision, reader)(root, download=False, **options)

    for (picture, label), (image, our_label) in zip(theirs, dsfetch.load(name), strict=True):
        image = ((image + 1) / 2 * 255).astype(np.uint8) if name == "usps" else image
        assert np.array_equal((theirs_to_ours or np.array)(np.array(picture)), image)
        assert label == our_label


@pytest.mark.parametrize(
    ("name", "split", "reader", "place", "options"),
    [
        ("imagenette", "train", "Imagenette", "", {"size": "160px"}),
        ("food101", "train", "Food101", "", {}),
        ("oxford-pets", "trainval", "OxfordIIITPet", "oxford-iiit-pet", {}),
        ("flowers102", "train", "Flowers102", "flowers-102", {}),
        ("caltech101", "train", "Caltech101", "caltech101", {}),
        ("eurosat", "train", "EuroSAT", "eurosat", {}),
        ("dtd", "val", "DTD", "dtd", {"split": "val"}),
        ("omniglot", "train", "Omniglot", "omniglot-py", {}),
    ],
)
def test_torchvision_agrees_on_photos(
    torchvision, monkeypatch, name, split, reader, place, options
):
    everyday.install(name)
    ours, folder = dsfetch.load(name, split, pil=True), dsfetch.get(name, out=f"data/{place}")
    for inner in folder.glob("*/*.tar.gz"):
        shutil.unpack_archive(inner, folder)
    monkeypatch.setattr(getattr(torchvision, reader), "_check_integrity", lambda _: True, False)

    theirs = getattr(torchvision, reader)("data", **options)

    if name == "omniglot":  # torchvision numbers these in the order of the disk's listing
        theirs = [(image, ours.classes.index(theirs._characters[n])) for image, n in theirs]
        theirs.sort(key=lambda item: item[1])
    assert len(ours) > 1 and [(image.tobytes(), label) for image, label in theirs] == [
        (image.tobytes(), label) for image, label in ours
    ]


def test_a_pipeline_moves_over_from_image_folder(torchvision, shared):
    from torchvision import transforms

    steps = transforms.Compose([transforms.Resize(20), transforms.ToTensor()])
    shutil.unpack_archive(shared / "everyday/images_background_small1.zip", "in")
    [folder] = Path("in").glob("images*")

    theirs = torchvision.ImageFolder(folder, steps, str)
    ours = dsfetch.load(folder, pil=True, transform=steps, target_transform=str)

    assert theirs.classes == ours.classes
    assert all(a[0].equal(b[0]) and a[1] == b[1] for a, b in zip(theirs, ours, strict=True))


def test_workers_batch_photos_and_rows(tmp_path):
    write_all(tmp_path / "in", everyday.photos("cat/a.jpg", "dog/b.jpg", "dog/c.jpg"))
    dsfetch.add("pets", tmp_path / "in")

    for source in ("./in", "pets"):
        assert batched(tmp_path, f"dsfetch.load({source!r}, size=5)", 2) == (
            "torch.uint8 [3, 5, 5, 3] torch.int64 [3] 2"
        )
    from torch.utils.data import DataLoader

    table = dsfetch.load(write(tmp_path / "t.csv", "text,label\na,1\nb,0\n"))
    [batch] = DataLoader(table, 2, num_workers=1, multiprocessing_context="spawn")
    assert batch["text"] == ["a", "b"] and batch["label"].tolist() == [1, 0]


def test_keras_reads_its_layout_with_no_network(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))  # read once, when Keras is imported
    pytest.importorskip("tensorflow")
    dsfetch.get("fashion-mnist", out=tmp_path / "datasets", layout="keras", offline=True)
    import keras

    # Debian's files have the published content, but not the published hashes.
    monkeypatch.setattr("keras.src.utils.file_utils.validate_file", lambda *_, **__: True)

    (images, labels), _ = keras.datasets.fashion_mnist.load_data()

    ours = dsfetch.load("fashion-mnist")
    assert np.array_equal(images, ours.images) and np.array_equal(labels, ours.labels)


def test_a_dataloader_batches_lmdb_and_cityscapes(tmp_path):
    dsfetch.convert("fashion-mini", split="test", to="lmdb", out=".")
    for name, data in cityscapes_files().items():
        write(tmp_path / name, data)
    total = dsfetch.load("fashion-mini", "test").labels.sum()

    assert batched(tmp_path, 'dsfetch.read_lmdb("test_lmdb")', 16) == (
        f"torch.uint8 [100, 28, 28] torch.int64 [100] {total}"
    )
    assert batched(tmp_path, 'dsfetch.read_cityscapes(".", "train")', 2).startswith(
        "torch.uint8 [4, 2, 4, 3] torch.int64 [4, 2, 4]"
    )


def test_tensorflow_reads_what_convert_and_repair_write():
    tf = pytest.importorskip("tensorflow")
    [path] = dsfetch.convert("fashion-mini", split="test", to="tfrecord", out=".")
    ours = [(image.tobytes(), label) for image, label in dsfetch.load("fashion-mini", "test")]

    def read(name):
        schema = {
            "image_raw": tf.io.FixedLenFeature([], tf.string),
            "label": tf.io.FixedLenFeature([], tf.int64),
        }
        examples = (
            tf.io.parse_single_example(r, schema) for r in tf.data.TFRecordDataset(str(name))
        )
        return [(example["image_raw"].numpy(), int(example["label"])) for example in examples]

    assert read(path) == ours
    flip_bit(path, 100)
    with pytest.raises(tf.errors.DataLossError):
        read(path)
    assert read(dsfetch.repair(path, out="mended")["path"]) == ours[1:]


def test_tensorflow_decodes_the_photos_that_convert_keeps():
    tf = pytest.importorskip("tensorflow")
    write_all("in", files := everyday.photos("cat/a.jpg", "dog/b.jpg"))
    [path] = dsfetch.convert("./in", to="tfrecord", out=".", keep_encoded=True)
    schema = {
        "image_raw": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    examples = [tf.io.parse_single_example(r, schema) for r in tf.data.TFRecordDataset(str(path))]

    assert [example["image_raw"].numpy() for example in examples] == list(files.values())
    for example, (image, label) in zip(examples, dsfetch.load("./in"), strict=True):
        assert tf.io.decode_image(example["image_raw"]).shape == image.shape
        assert int(example["label"]) == label
