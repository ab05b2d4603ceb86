"""The main job, on the real MNIST and the shipped registry."""

import gzip
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import dsfetch
from conftest import Command
from dsfetch.session import Session
from support.files import MNIST_FILES, ROOT, flip_bit, sha256, write
from support.programs import nginx

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


def assert_folder_is_right(folder, facts):
    assert {path.name + ".gz": sha256(path) for path in folder.iterdir()} == {
        name: content["sha256"] for name, content in facts["content"].items()
    }


def assert_arrays_are_right(name, facts):
    for split, right in facts["splits"].items():
        data = dsfetch.load(name, split, offline=True)
        assert list(data.images.shape) == right["shape"]
        assert sha256(data.images.tobytes()) == right["images_sha256"]
        assert data.labels.dtype == np.int64
        assert sha256(data.labels.astype(np.uint8).tobytes()) == right["labels_uint8_sha256"]


def assert_text_is_right(cli, facts, out):
    for layout in ("cntk", "cntk-legacy"):
        cli("convert", "mnist", "--to", layout, "--out", out, "--offline")
    written = {
        path.name: {"size": path.stat().st_size, "sha256": sha256(path)} for path in out.iterdir()
    }
    assert written == facts["converted"]


@pytest.mark.slow
def test_mirror_cn_asks_only_hosts_in_china(cli, mirror, proxy, mnist, expected, hosts_in_china):
    gateway = proxy(mirror(mnist))

    folder = cli.path("get", "mnist", "--mirror", "cn")

    assert_folder_is_right(folder, expected["mnist"])
    assert gateway.hosts and set(gateway.hosts) <= hosts_in_china


def test_a_saved_region_is_used_without_the_flag(cli, mirror, proxy, mnist, hosts_in_china):
    gateway = proxy(mirror(mnist))
    cli("mirror", "use", "cn")

    cli("get", "mnist", "--split", "test")

    assert gateway.hosts and set(gateway.hosts) <= hosts_in_china


@pytest.mark.slow
def test_a_blocked_region_falls_back_and_dead_origins_come_last(
    cli, mirror, proxy, mnist, hosts_in_china
):
    of_github = [one for one in Session({}).mirrors.known if one.pinned_only]
    blocked = hosts_in_china | {urlsplit(one.bases[0]).hostname for one in of_github}
    gateway = proxy(mirror(mnist), blocked=blocked)

    cli("get", "mnist", "--mirror", "cn", "--no-fallback", exit=3)
    assert set(gateway.hosts) <= blocked
    cli("get", "mnist", "--mirror", "cn")

    assert "yann.lecun.com" not in gateway.hosts
    urls = cli.json("info", "mnist")["files"][0]["urls"]
    own = [url for url in urls if not any(one.claims(url) for one in of_github)]
    assert own == urls[: len(own)]
    assert [urlsplit(url).hostname for url in own[-2:]] == ["yann.lecun.com", "web.archive.org"]


def test_a_region_with_no_copy_says_so_and_falls_back(cli, mirror, proxy):
    gateway = proxy(mirror())

    assert "cn has no copy of iris" in cli("get", "iris", "--mirror", "cn", exit=3).err
    assert set(gateway.hosts) == {"archive.ics.uci.edu"}


def test_import_names_what_is_lacking_and_get_fetches_only_that(
    cli, mirror, proxy, mnist, tmp_path
):
    first, *others = MNIST_FILES
    write(tmp_path / first, mnist[first])

    lacking = cli("import", f"./{first}").out.partition("lacks")[2]

    assert all(name in lacking for name in others) and first not in lacking
    proxy(server := mirror(mnist))
    cli("get", "mnist")
    assert sorted(seen.path.rpartition("/")[2] for seen in server.requests) == sorted(others)


def test_after_import_arrays_and_text_are_right_offline(cli, shared, expected, tmp_path):
    assert "mnist is complete" in cli("import", shared / "data/mnist").out

    assert_arrays_are_right("mnist", expected["mnist"])
    assert_text_is_right(cli, expected["mnist"], tmp_path / "Data")


def test_a_repacked_copy_is_known_by_its_content(cli, shared):
    report = cli.json("import", shared / "samples/idx/t10k-images-idx3-ubyte.gz")

    assert [(i["dataset"], i["content_only"]) for i in report["imported"]] == [("mnist", True)]


def test_a_users_own_idx_files_convert_to_the_same_text(cli, mnist, expected, tmp_path):
    images = write(tmp_path / "t10k-images.idx3-ubyte", gzip.decompress(mnist[MNIST_FILES[2]]))
    labels = write(tmp_path / "labels.gz", mnist[MNIST_FILES[3]])

    written = cli.path("convert", labels, images, "--to", "cntk", "--out", "Data")

    assert sha256(written) == expected["mnist"]["converted"][written.name]["sha256"]
    assert images.exists() and labels.exists()


@pytest.mark.system
def test_a_plain_nginx_folder_is_a_mirror(cli, shared, expected):
    with nginx(shared / "data") as (url, _):
        folder = cli.path("get", "mnist", "--mirror", url, "--no-fallback")

    assert_folder_is_right(folder, expected["mnist"])


@pytest.mark.system
def test_debians_fashion_mnist_imports(cli, expected):
    assert "fashion-mnist is complete" in cli("import", DEBIAN_FASHION).out

    assert_arrays_are_right("fashion-mnist", expected["fashion-mnist"])
    for split in ("train", "test"):
        mini, full = dsfetch.load("fashion-mini", split), dsfetch.load("fashion-mnist", split)
        assert np.array_equal(mini.images, full.images[: len(mini)])
        assert np.array_equal(mini.labels, full.labels[: len(mini)])


@pytest.mark.system
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_does_the_whole_job(
    source, outer_environment, mirror, proxy, mnist, shared, expected, tmp_path
):
    def install(*command):
        subprocess.run(command, check=True, env=outer_environment, capture_output=True)

    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        install(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
        [target] = tmp_path.glob("dist/*.whl")
    quickly = ("--no-compile", target)
    install(sys.executable, "-m", "venv", "--without-pip", "env")
    install(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", *quickly)
    cli = Command([tmp_path / "env/bin/dsfetch"])
    proxy(mirror(mnist))

    assert str(ROOT) not in cli("info").out
    assert len(cli("convert", "fashion-mini", "--to", "npy", "--out", "mini").out.split()) == 4
    cli("import", shared / "data/mnist" / MNIST_FILES[0])
    folder = cli.path("get", "mnist", "--mirror", "cn")
    flip_bit(next(folder.iterdir()))
    cli("verify", exit=4)
    cli("verify", "--repair")
    assert_folder_is_right(folder, expected["mnist"])
    assert_text_is_right(cli, expected["mnist"], tmp_path / "Data")
    hint = cli("convert", "mnist", "--to", "png", "--out", "png", exit=1).err.splitlines()[1:]
    for line in hint:
        install(*shlex.split(line.partition(": ")[2]))
    cli("convert", "fashion-mini", "--to", "png", "--out", "png")
