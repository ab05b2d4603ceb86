import numpy as np
import pytest

import dsfetch
from support.files import MINI, MNIST_FILES, contents, cut, idx_bytes, pixels, write


def own_files(folder, images, labels):
    return [write(folder / "a", idx_bytes(images)), write(folder / "b", idx_bytes(labels))]


def test_npy_and_npz_are_what_numpy_and_keras_expect(tmp_path):
    dsfetch.convert("fashion-mini", to="npy", out=tmp_path)
    [archive] = dsfetch.convert("fashion-mini", to="npz", out=tmp_path)

    keras = np.load(archive)
    assert list(keras) == ["x_train", "y_train", "x_test", "y_test"]
    assert keras["y_train"].dtype == np.uint8
    for split in ("train", "test"):
        data = dsfetch.load("fashion-mini", split)
        for key, name, array in (("x", "images", data.images), ("y", "labels", data.labels)):
            assert np.array_equal(np.load(tmp_path / f"{split}-{name}.npy"), array)
            assert np.array_equal(keras[f"{key}_{split}"], array)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_cntk_text_equals_joining_strings_row_by_row(tmp_path, dtype):
    images, labels = pixels(40, 3, 5).astype(dtype), np.arange(40, dtype="u1") % 12
    source = own_files(tmp_path, images, labels)

    [text] = dsfetch.convert(source, to="cntk", out="out")
    [legacy] = dsfetch.convert(source, to="cntk-legacy", out="out")

    assert (text.name, legacy.name) == ("Train-3x5_cntk_text.txt", "Train-3x5.txt")
    rows = [
        (label, " ".join(image.ravel().astype(str)))
        for image, label in zip(images, labels, strict=True)
    ]
    one_hot = [" ".join(row) for row in np.eye(12, dtype=int).astype(str)]
    assert text.read_text() == "".join(f"|labels {one_hot[k]} |features {row}\n" for k, row in rows)
    assert legacy.read_text() == "".join(f"{label} {row}\n" for label, row in rows)


def test_four_files_in_any_order_give_what_the_dataset_gives(tmp_path):
    dsfetch.convert([MINI / name for name in reversed(MNIST_FILES)], to="cntk", out="files")
    dsfetch.convert("fashion-mini", to="cntk", out="dataset")

    assert contents(tmp_path / "files") == contents(tmp_path / "dataset")


def test_a_failure_midway_leaves_no_output(cli, tmp_path):
    source = own_files(tmp_path, pixels(3000, 28, 28), np.zeros(3000, "u1"))
    cut(source[0], 2_000_000)

    assert "cut off" in cli("convert", *source, "--to", "cntk", "--out", "out", exit=4).err
    assert not (tmp_path / "out").exists()


def test_labels_of_other_images_are_refused(cli):
    source = MINI / MNIST_FILES[0], MINI / MNIST_FILES[3]

    assert "100 labels for 500" in cli("convert", *source, "--to", "npy", "--out", "o", exit=4).err


def test_a_different_file_is_replaced_only_with_force(cli, tmp_path):
    command = ("convert", "fashion-mini", "--to", "npz", "--out", "out")
    right = (path := cli.path(*command)).read_bytes()
    cli(*command)
    write(path, "mine")

    assert "--force" in cli(*command, exit=2).err
    assert path.read_text() == "mine"
    cli(*command, "--force")
    assert contents(tmp_path / "out") == {path.name: right}
