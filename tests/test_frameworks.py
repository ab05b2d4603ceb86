"""The real consumers. Each test needs its framework: pytest -m frameworks"""

import os
import subprocess
import sys

import numpy as np
import pytest
from test_formats import cityscapes_files

import dsfetch
from support import published
from support.files import flip_bit, write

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
