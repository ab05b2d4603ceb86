"""load and convert for each family of datasets, with its quirks put right."""

import gzip
import os
import pickle

import numpy as np
import pytest

import dsfetch
from support import published as p
from support.files import contents, idx_bytes, noise, pixels, tar_bytes, write, zip_bytes


@pytest.mark.quick_cases(6)
@pytest.mark.parametrize(
    ("name", "split", "images", "labels"),
    [
        ("mnist-npz", "test", p.GREY, p.LABELS),
        ("k49", "train", p.GREY, p.LABELS),
        ("emnist", "train", p.GREY, p.LABELS),
        ("emnist:letters", "test", p.GREY, p.LABELS),
        ("qmnist", "nist", p.GREY, p.LABELS),
        ("qmnist:extended", "train", p.GREY, p.QMNIST_LABELS),
        ("cifar10", "train", p.COLOUR, p.LABELS),
        ("cifar10:binary", "train", p.COLOUR, p.LABELS),
        ("cifar100", "train", p.COLOUR, p.LABELS),
        ("cifar100:coarse", "test", p.COLOUR, p.COARSE),
        ("cifar100:binary", "test", p.COLOUR, p.LABELS),
        ("svhn", "extra", p.COLOUR, p.LABELS),
        ("stl10", "train", p.LARGE, p.LABELS),
        ("stl10", "unlabeled", p.LARGE, None),
        ("usps", "test", p.FLOATS, p.LABELS),
        ("pathmnist", "val", p.COLOUR, p.LABELS),
        ("chestmnist", "train", p.GREY, p.FINDINGS),
        ("organmnist3d", "test", p.VOLUMES, p.LABELS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_split_loads_and_converts(name, split, images, labels):
    p.install(name.partition(":")[0])

    data = dsfetch.load(name, split, offline=True)

    assert data.images.dtype == images.dtype and np.array_equal(data.images, images)
    assert data.labels is None if labels is None else np.array_equal(data.labels, labels)
    dsfetch.convert(name, split=split, to="npy", out="out", offline=True)
    assert np.array_equal(np.load(f"out/{split}-images.npy"), images)
    [text] = dsfetch.convert(name, split=split, to="cntk", out="out", offline=True)
    assert text.read_text().count("|features") == p.COUNT


def test_variants_have_their_own_classes_and_cifar_text_is_planar():
    p.install("cifar100")

    assert len(dsfetch.load("cifar100").classes) == 100
    assert dsfetch.load("cifar100:coarse").classes[0] == "aquatic_mammals"
    [text] = dsfetch.convert("cifar100", split="test", to="cntk", out="out")
    assert text.name == "Test_cntk_text.txt"
    assert text.read_text().split("\n")[0].split()[102:] == list(map(str, p.PLANES[0]))


def test_qmnists_real_labels_load(shared, tmp_path):
    labels = (shared / "samples/idx/qmnist-train-labels-idx2-int.gz").read_bytes()
    files = {
        "qmnist-train-labels-idx2-int.gz": labels,
        "qmnist-train-images-idx3-ubyte.gz": gzip.compress(idx_bytes(pixels(60_000, 1, 1))),
    }
    p.pose_as("qmnist", files)
    dsfetch.import_files([write(tmp_path / name, data) for name, data in files.items()])

    assert dsfetch.load("qmnist").labels[:5].tolist() == [5, 0, 4, 1, 9]


class Payload:
    def __reduce__(self):
        return os.mkdir, ("was-run",)


@pytest.mark.parametrize("data", [Payload(), np.array([None, 1], object)], ids=["call", "objects"])
def test_a_pickle_cannot_run_code(tmp_path, data):
    archive = tar_bytes({"cifar-100-python/train": pickle.dumps({"data": data})})
    p.pose_as("cifar100", {"cifar-100-python.tar.gz": archive})
    dsfetch.import_files(write(tmp_path / "a", archive))

    with pytest.raises(dsfetch.DataError, match="not a pickle of plain data"):
        dsfetch.load("cifar100")
    assert not (tmp_path / "was-run").exists()


@pytest.mark.parametrize("wrap", ["folder", "zip"])
def test_an_unpacked_cifar_is_known_by_its_members(tmp_path, wrap):
    members = p.cifar10_members()
    p.pose_as("cifar10", {"cifar-10-python.tar.gz": tar_bytes(members)}, members)
    for name, data in (members if wrap == "folder" else {"c.zip": zip_bytes(members)}).items():
        write(tmp_path / "data" / name, data)

    assert dsfetch.import_files("data").missing == {"cifar10": []}

    assert contents(dsfetch.get("cifar10", offline=True)) == members
    assert np.array_equal(dsfetch.load("cifar10", offline=True).images, p.COLOUR)


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", ["kaggle.zip", "paddle.tar", "nested.zip", "torchvision"])
def test_real_mnist_is_found_in_what_people_have(tmp_path, mnist, wrapper):
    raw = {name[:-3]: gzip.decompress(data) for name, data in mnist.items()}
    build = {
        "kaggle.zip": lambda: {wrapper: zip_bytes({f"{n}/{n}": d for n, d in raw.items()}, 0)},
        "paddle.tar": lambda: {wrapper: tar_bytes(mnist, "w")},
        "nested.zip": lambda: {wrapper: zip_bytes({"in.zip": zip_bytes(mnist, 0)}, 0)},
        "torchvision": lambda: {f"MNIST/raw/{name}": data for name, data in (raw | mnist).items()},
    }
    clutter = {"a.jpg": noise(999), "b.zip": b"PK\3\4cut", "c.gz": b"\x1f\x8b\x08", "d": b""}
    for name, data in (build[wrapper]() | clutter).items():
        write(tmp_path / "Downloads" / name, data)

    assert dsfetch.import_files("Downloads").missing == {"mnist": []}
