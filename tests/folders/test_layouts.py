import gzip

import pytest

import dsfetch
from support import published
from support.files import MINI, MNIST_FILES, contents, files_in, snapshot, write


@pytest.mark.slow
def test_out_gives_writable_copies_and_replaces_only_with_force(cli, tmp_path):
    out = cli.path("get", "fashion-mini", "--out", "data")
    right = contents(dsfetch.get("fashion-mini"))
    assert contents(out) == right and out == tmp_path / "data"
    assert all(path.stat().st_nlink == 1 and path.stat().st_mode & 0o200 for path in files_in(out))
    before = snapshot(out)
    cli("get", "fashion-mini", "--out", out)
    assert snapshot(out) == before

    write(files_in(out)[0], "mine")
    files_in(out)[1].unlink()
    cli("get", "fashion-mini", "--out", out, exit=2)
    assert len(files_in(out)) == 3
    cli("get", "fashion-mini", "--out", out, "--force")
    assert contents(out) == right


@pytest.mark.parametrize(
    ("layout", "name", "paths"),
    [
        ("keras", "mnist", ["mnist.npz"]),
        ("keras", "cifar10", ["cifar-10-batches-py-target_archive", "cifar-10-batches-py.tar.gz"]),
        ("paddle", "cifar100", ["cifar/cifar-100-python.tar.gz"]),
        ("torchvision", "svhn", ["test_32x32.mat", "train_32x32.mat"]),
    ],
)
def test_files_go_where_the_framework_looks(tmp_path, layout, name, paths):
    published.install("mnist-npz" if name == "mnist" else name)

    copies = contents(dsfetch.get(name, out="out", layout=layout, offline=True))

    assert list(copies) == paths
    assert set(copies.values()) <= set(contents(tmp_path / "downloads").values())


@pytest.mark.slow
def test_paddle_gets_the_published_mnist_and_torchvision_the_unpacked(shared, mnist):
    dsfetch.import_files(shared / "data/mnist")

    assert contents(dsfetch.get("mnist", out="p", layout="paddle") / "mnist") == mnist
    raw = contents(dsfetch.get("mnist", out="t", layout="torchvision") / "MNIST/raw")
    assert raw == {name[:-3]: gzip.decompress(data) for name, data in mnist.items()}


@pytest.mark.slow
def test_a_hash_that_content_cannot_meet_is_explained(cli, tmp_path, mnist):
    dsfetch.import_files([write(tmp_path / n, gzip.decompress(d)) for n, d in mnist.items()])

    for layout in ("paddle", "keras"):
        said = cli("get", "mnist", "--out", "out", "--layout", layout, "--offline", exit=3).err
        assert f"{layout} checks the hash" in said
    assert not (tmp_path / "out").exists()


def test_for_keras_fashion_content_is_gzipped_again_with_a_warning(tmp_path, caplog):
    raw = {name: gzip.decompress((MINI / name).read_bytes()) for name in MNIST_FILES}
    entry = (MINI.parent / "fashion-mini.toml").read_text().replace("package:", "file:///absent/")
    write(tmp_path / "entries/fashion-mnist.toml", entry)
    write(tmp_path / "dsfetch.toml", 'registry = ["entries"]')
    dsfetch.import_files([write(tmp_path / name, data) for name, data in raw.items()])

    copies = contents(dsfetch.get("fashion-mnist", out="out", layout="keras") / "fashion-mnist")

    assert {name: gzip.decompress(data) for name, data in copies.items()} == raw
    assert "check the hash" in caplog.text


@pytest.mark.parametrize("flags", [["--layout", "keras"], ["--out", "o", "--layout", "paddle"]])
def test_an_impossible_layout_is_a_usage_error(cli, flags):
    assert "--out" in cli("get", "fashion-mini", *flags, exit=2).err
