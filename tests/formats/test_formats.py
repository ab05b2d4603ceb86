"""Round trips, and the readers' corners."""

import pickle
import subprocess
import sys

import lmdb
import numpy as np
import pytest
from PIL import Image

import dsfetch
from dsfetch.formats.dispatch import WRITERS
from dsfetch.formats.protobuf import message_class
from support.files import contents, cut, encoded, pixels, write, zip_bytes
from support.published import cityscapes_files, pose_as


def round_trip(source, format, **options):
    dsfetch.convert(source, to=format, out="there", **options)
    return {path.name: np.load(path) for path in dsfetch.convert("./there", to="npy", out="back")}


@pytest.mark.parametrize(
    ("format", "split"),
    [
        ("idx", "test"),
        *(pytest.param(name, "test", marks=pytest.mark.slow) for name in WRITERS if name != "idx"),
        # In these, the 60,000 training images take a minute and show nothing more.
        *(
            pytest.param(name, "train", marks=pytest.mark.slow)
            for name in WRITERS
            if name not in ("png", "csv", "cntk-legacy")
        ),
    ],
)
def test_mnist_survives_every_format_bit_for_bit(shared, format, split):
    back = round_trip("mnist", format, split=[split], mirror=shared / "data", offline=True)

    data = dsfetch.load("mnist", split)
    for kind, array in (("images", data.images), ("labels", data.labels)):
        assert back[f"{split}-{kind}.npy"].dtype == array.dtype
        assert np.array_equal(back[f"{split}-{kind}.npy"], array)


@pytest.mark.quick_cases(15)
@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("shape", [(5, 7, 3), (32, 32, 3), (4, 6)], ids=str)
def test_colour_and_oblong_images_survive_too(format, shape):
    arrays = {"x_train": pixels(12, *shape), "y_train": np.arange(12)[::-1]}
    np.savez("own.npz", **arrays, x_test=arrays["x_train"][:3], y_test=[0, 1, 2])

    back = round_trip("own.npz", format)

    assert np.array_equal(back["train-images.npy"], arrays["x_train"])
    assert np.array_equal(back["train-labels.npy"], arrays["y_train"]) and len(back) == 4


@pytest.mark.parametrize("format", sorted(WRITERS.keys() - {"png"}))
def test_floats_stay_floats(format):
    images = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)
    np.savez("own.npz", x=images, y=[0, 1, 2])

    assert round_trip("own.npz", format)["train-images.npy"].tobytes() == images.tobytes()


ROWS = "7,0,1,2,3\n8,4,5,6,255\n"


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "label,pixel0,pixel1,pixel2,pixel3\r\n\r\n" + ROWS.strip(),
        "\ufeffMy digits\n\nLabel;a;b;c;d\n" + ROWS.replace(",", ";"),
        "2x2,2x1,1x2,1x1,label,note\n3,2,1,0,7,seen\n255,6,5,4,8,new\n",
        ",a,b,c,d,label\n0,0,1,2,3,7\n1,4,5,6,255,8\n",
        '"7"\t"0"\t"1"\t"2"\t"3,0"\t\n8\t4\t5\t6\t255\t\n',
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    images, labels = map(np.load, dsfetch.convert(write(tmp_path / "a", text), to="npy", out="o"))

    assert images.tolist() == [[[0, 1], [2, 3]], [[4, 5], [6, 255]]] and labels.tolist() == [7, 8]


@pytest.mark.parametrize(
    "row", ["9,1,2,3", "9,1,,3,4", "9,1,NaN,3,4", "9.5,1,2,3,4", "Total,1,2,3,4"]
)
def test_a_bad_csv_row_is_refused_by_line(tmp_path, row):
    with pytest.raises(dsfetch.DataError, match="line 3"):
        dsfetch.convert(write(tmp_path / "a", ROWS + row), to="npy", out="o")


def test_cntk_sequences_comments_and_a_missing_final_newline(tmp_path):
    path = write(tmp_path / "a", "3|x 1 2|# a |# b|y 4:1\r\n|x 3\r\n\r\n5 |y 0:2.5")

    first, second = dsfetch.read_cntk(path)

    assert first["x"].tolist() == [[1, 2], [3, 0]] and first["y"] == [{4: 1}]
    assert second == {"y": [{0: 2.5}]} and len(dsfetch.inspect(path)["warnings"]) == 3


@pytest.mark.parametrize("rest", ["", "|labels 1 0 |features 1 2 3 4\n"])
def test_a_short_cntk_image_is_refused_by_its_own_line(tmp_path, rest):
    text = "|labels 1 0 |features 1 2 3 4\n\n|labels 0 1 |features 1 2 3\n\n" + rest

    with pytest.raises(dsfetch.DataError, match="line 3: it has 3 values"):
        dsfetch.convert(write(tmp_path / "a", text), to="npy", out="o")


def database(path, *values):
    with lmdb.open(str(path), lock=False) as environment, environment.begin(write=True) as writing:
        for index, value in enumerate(values):
            writing.put(b"%08d" % index, value)
    return path


def test_each_kind_of_datum_and_the_channel_order(tmp_path):
    image, flat = pixels(4, 5, 3), np.full((8, 8), 90, np.uint8)
    planes = image.transpose(2, 0, 1)[::-1]
    raw = {"channels": 3, "height": 4, "width": 5}
    datums = [
        {**raw, "data": planes.tobytes(), "label": 1},
        {**raw, "float_data": planes.ravel() / 2, "label": 2},
        {**raw, "data": encoded(image), "encoded": True, "label": 3},
        {"data": encoded(flat, "JPEG"), "encoded": True, "label": 4},
    ]
    path = database(
        tmp_path / "db", *(message_class("Datum")(**d).SerializeToString() for d in datums)
    )

    items = pickle.loads(pickle.dumps(dsfetch.read_lmdb(path)))

    for (got, _), right in zip(items, [image, image / np.float32(2), image, flat], strict=True):
        assert got.dtype == right.dtype and np.array_equal(got, right) and got.flags.writeable
    assert [label for _, label in items] == [1, 2, 3, 4]
    assert np.array_equal(dsfetch.read_lmdb(path, channel_order="rgb")[0][0], image[:, :, ::-1])


@pytest.mark.parametrize("size", [0, 100, 4096, 20_000])
def test_a_truncated_database_is_an_error_not_a_crash(cli, tmp_path, size):
    cut(database(tmp_path / "db", *[encoded(pixels(64, 64))] * 9) / "data.mdb", size)

    assert not cli.json("inspect", "db", exit=4)["ok"]


def test_a_forked_worker_reads_a_database_that_its_parent_opened():
    [path] = dsfetch.convert("fashion-mini", split="test", to="lmdb", out=".")
    script = (
        "import dsfetch, os, sys; db = dsfetch.read_lmdb(sys.argv[1]); label = db[0][1]\n"
        "if os.fork(): sys.exit(os.wait()[1] != 0 or db[0][1] != label)\n"
        "os._exit(db[0][1] != label)"
    )

    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 0


def test_prototxt_syntax_corners_and_caffes_defaults(tmp_path):
    text = """input: 'da' "ta" input_shape < dim: [1, 3, 0x10, 021] >;  # 16 x 17
        layer { name: "c#1" type: "Convolution" bottom: "data" top: "c" fork_param { x: 1.5f }
            convolution_param: { num_output: 4, kernel_size: [3, 5] pad_w: 2 dilation: 2 } }
        layer { name: "p" type: "Pooling" bottom: "c" top: "p" pooling_param { kernel_size: 3 } }"""

    conv, pool = dsfetch.read_caffe_net(write(tmp_path / "net", text))

    assert [conv[key] for key in ("name", "kernel", "pad", "shape")] == [
        "c#1",
        [3, 5],
        [0, 2],
        [1, 4, 12, 13],
    ]
    assert (pool["stride"], pool["shape"]) == ([1, 1], [1, 4, 10, 11])
    for bad, cause in (("kernel_size: [3, 5]", "no kernel size"), ("{ x: 1.5f }", "line 3")):
        with pytest.raises(dsfetch.DataError, match=cause):
            dsfetch.read_caffe_net(write(tmp_path / "net", text.replace(bad, "")))


def test_cityscapes_targets_size_transform_and_a_missing_label(tmp_path):
    for name, data in cityscapes_files().items():
        write(tmp_path / name, data)

    def mask(**options):
        return dsfetch.read_cityscapes(tmp_path, "train", **options)[0][1].tolist()

    assert mask() == [[0, 0, 13, 13], [255, 255, 18, 18]]
    assert mask(size=(2, 2), target="label_ids") == [[7, 26], [0, 33]]
    assert mask(coarse=True, target="label_ids")[0] == [7, 7, 21, 21]
    assert mask(transform=lambda image, mask: (image[::-1], mask[::-1]))[0][0] == 255
    (tmp_path / "gtFine/train/ulm/ulm_1_2_gtFine_labelIds.png").unlink()
    with pytest.raises(dsfetch.DataError, match="ulm_1_2"):
        mask()
    assert not dsfetch.inspect(tmp_path)["ok"]


def test_cityscapes_loads_by_name_and_previews_in_its_colours(cli, tmp_path):
    files = cityscapes_files()
    packages = {
        f"{top}_trainvaltest.zip": zip_bytes({n: d for n, d in files.items() if n.startswith(top)})
        for top in ("gtFine", "leftImg8bit")
    }
    pose_as("cityscapes", packages)
    dsfetch.import_files([write(tmp_path / name, data) for name, data in packages.items()])

    image, mask = dsfetch.load("cityscapes", "train", size=(4, 8))[3]

    assert (image.shape, image.dtype, mask.shape, mask.dtype) == (
        (4, 8, 3),
        "uint8",
        (4, 8),
        "int64",
    )
    colours = Image.open(cli.path("preview", "cityscapes", "--out", "a.png")).getcolors(1 << 20)
    assert {(128, 64, 128), (0, 0, 142)} <= {colour for _, colour in colours}


def test_a_notebook_shows_what_preview_draws(cli):
    drawn = cli.path("preview", "fashion-mini", "--count", 16, "--out", "a.png").read_bytes()

    assert dsfetch.load("fashion-mini")._repr_png_() == drawn


def test_a_folder_of_named_classes(cli, tmp_path):
    for name in ("dog/b.jpg", "cat/a.png", "cat/deep/c.PNG"):
        write(tmp_path / "pets" / name, encoded(pixels(4, 4, 3)))
    write(tmp_path / "pets/cat/Thumbs.db", b"")

    assert np.load(dsfetch.convert("./pets", to="npy", out="o")[1]).tolist() == [0, 0, 1]
    write(tmp_path / "pets/dog/large.png", encoded(pixels(9, 9)))
    assert "one size" in cli("convert", "./pets", "--to", "npy", "--out", "p", exit=4).err
    cli("preview", "./pets", "--out", "pets.png")
    assert not contents(tmp_path / "p")


@pytest.mark.slow
def test_nothing_in_a_folder_is_left_out_or_joined_silently(cli, tmp_path):
    dsfetch.convert("fashion-mini", split="train", to="tfrecord", out="data")
    assert cli.json("inspect", "data")["files"] == {"train.tfrecord": "tfrecord"}
    dsfetch.convert("fashion-mini", split="train", to="csv", out="data")
    write(tmp_path / "data/test.tfrecord", "version https://git-lfs.github.com/spec/v1\n")

    command = ("convert", "./data", "--to", "npy", "--out", "o")

    assert "test.tfrecord is a Git LFS" in cli(*command, exit=4).err
    cli("inspect", "data", exit=4)
    (tmp_path / "data/test.tfrecord").unlink()
    assert "both records and tables: train.tfrecord, train.csv" in cli(*command, exit=2).err
    (tmp_path / "data/train.csv").unlink()
    write(tmp_path / "data/figures/a.png", encoded(pixels(4, 4)))
    assert "Left out 1 file of data: figures/a.png" in cli(*command).err


def test_cntk_text_that_ends_inside_a_sample_is_cut_off(tmp_path):
    text = "|x 1 2 3\n|x 4 5"

    assert not dsfetch.inspect(write(tmp_path / "a", text))["ok"]
    assert "pads with zeros" in dsfetch.inspect(write(tmp_path / "a", text + "\n"))["warnings"][0]
