import gzip
import lzma

import pytest

import dsfetch
from support.files import MINI, MNIST_FILES, contents, files_in, flip_bit, noise, snapshot, write
from support.mirror import LOGIN_PAGE

NAME = MNIST_FILES[0]
PUBLISHED = (MINI / NAME).read_bytes()
RAW = gzip.decompress(PUBLISHED)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9912422\n"
FORMS = {
    "renamed": ("train-images-idx3-ubyte (1).gz", PUBLISHED, False),
    "packed with no suffix": ("download", PUBLISHED, False),
    "gzipped twice": ("x.gz.gz", gzip.compress(PUBLISHED), False),
    "dotted": ("train-images.idx3-ubyte", RAW, True),
    "gunzipped but named .gz": (NAME, RAW, True),
    "gzipped again": ("again.gz", gzip.compress(RAW, 1), True),
    "gzipped again twice": ("again", gzip.compress(gzip.compress(RAW, 1)), True),
    "as xz": ("images.xz", lzma.compress(RAW, preset=0), True),
    "under another file's name": (MNIST_FILES[3], PUBLISHED, False),
}


@pytest.mark.parametrize("by_folder", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_file_is_known_by_content_and_left_untouched(form, by_folder, tmp_path):
    name, data, content_only = FORMS[form]
    path = write(tmp_path / "deep/down" / name, data)
    before = snapshot(tmp_path)

    report = dsfetch.import_files(tmp_path if by_folder else path)

    assert report.imported == [(str(path), "fashion-mini", NAME, content_only, True)]
    assert report.missing == {"fashion-mini": MNIST_FILES[1:]}
    assert snapshot(tmp_path) == before
    folder = dsfetch.get("fashion-mini", only=NAME, mirror=tmp_path / "empty", fallback=False)
    assert contents(folder) == {NAME[:-3]: RAW}


@pytest.mark.parametrize(
    ("data", "called"),
    [
        (PUBLISHED[:50_000], "cut off"),
        (RAW[:50_000], "cut off"),
        (gzip.compress(RAW[:50_000]), "cut off"),
        (LOGIN_PAGE, "HTML page"),
        (gzip.compress(LOGIN_PAGE), "HTML page"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"", "empty"),
        (PUBLISHED[:-6] + b"\0" * 6, "damaged"),
        (RAW[:-1] + b"\1", "other content"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_called_what_it_is_and_good_ones_still_go_in(cli, tmp_path, data, called):
    write(tmp_path / NAME, data)

    done = cli("import", NAME, MINI / MNIST_FILES[1], exit=4)

    assert NAME in done.err and called in done.err
    assert [file["cached"] for file in cli.json("info", "fashion-mini")["files"]] == [0, 1, 0, 0]


def test_a_folder_fails_only_if_it_holds_nothing_known(cli, tmp_path, cache):
    write(tmp_path / "notes.txt", "hello")
    write(tmp_path / NAME, PUBLISHED[:999])

    assert "cut off" in cli("import", ".", exit=4).err
    assert not files_in(cache / "blobs")
    write(tmp_path / "good", PUBLISHED)
    assert "cut off" in cli("import", ".").err


def test_content_is_never_passed_off_as_the_published_file(tmp_path):
    dsfetch.import_files(write(tmp_path / "raw", RAW))

    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.get("fashion-mini", only=NAME, unpack=False, mirror=tmp_path, fallback=False)


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256"])
def test_a_file_with_any_one_hash_and_no_size_is_recognised(register, tmp_path, algorithm):
    files = {"scan.dat": noise(5000)}
    register("own", files, algorithm=algorithm, sized=False)
    write(tmp_path / "renamed.bin", files["scan.dat"])

    dsfetch.import_files(tmp_path)

    assert contents(dsfetch.get("own", offline=True)) == files


def test_importing_again_replaces_a_damaged_blob(cache):
    dsfetch.import_files(MINI / NAME)
    flip_bit(files_in(cache / "blobs")[0])

    assert dsfetch.import_files(MINI / NAME).imported[0].new
    assert dsfetch.verify().checked == 1


def test_a_path_that_does_not_exist_is_a_usage_error(cli):
    assert "nowhere does not exist" in cli("import", "nowhere", exit=2).err


@pytest.mark.quick_cases(5)
@pytest.mark.parametrize("by_folder", [False, True])
@pytest.mark.parametrize(
    ("name", "dataset", "archive"),
    [
        ("emnist-letters-train-labels-idx1-ubyte.gz", "emnist", "gzip.zip"),
        ("emnist-byclass-test-labels-idx1-ubyte", "emnist", "gzip.zip"),
        ("glove.twitter.27B.25d.txt", "glove", "glove.twitter.27B.zip"),
        ("covtype.data", "covertype", "covtype.data.gz"),
        ("train-labels-idx1-ubyte", "kmnist", "train-labels-idx1-ubyte.gz"),
    ],
)
def test_a_file_from_inside_a_pinned_archive_names_it(name, dataset, archive, by_folder, tmp_path):
    labels = bytes([0, 0, 8, 1, 0, 0, 0, 3, 1, 2, 3])
    path = write(tmp_path / "in" / name, gzip.compress(labels) if name.endswith(".gz") else labels)

    with pytest.raises(dsfetch.DataError) as failure:
        dsfetch.import_files(path.parent if by_folder else path)

    assert f"from {dataset}: that dataset needs {archive}," in failure.value.message


@pytest.mark.parametrize("name", ["notes.bin", "valid"])
def test_any_other_file_names_no_archive(name, tmp_path):
    with pytest.raises(dsfetch.DataError, match="not a file of any registered dataset"):
        dsfetch.import_files(write(tmp_path / name, noise(300)))
