"""Real files from public projects, against answers from their formats' own libraries."""

import json

import numpy as np
import pytest

import dsfetch
from support.files import sha256, snapshot


@pytest.fixture
def samples(shared):
    answers = json.loads((shared / "samples/expected.json").read_text())["files"]

    def of(*formats):
        found = [(shared / "samples" / n, a) for n, a in answers.items() if a["format"] in formats]
        assert found
        return found

    return of


def test_tfrecord(samples):
    for path, right in samples("tfrecord"):
        facts = dsfetch.inspect(path)
        keys = {
            "format",
            "records",
            "compression",
            "payload",
            "features",
            "feature_lists",
        } & right.keys()
        assert facts["ok"] and {key: facts[key] for key in keys} == {
            key: right[key] for key in keys
        }
        assert sha256(b"".join(dsfetch.read_tfrecord(path, raw=True))) == right["payloads_sha256"]
        first = next(dsfetch.read_tfrecord(path))
        for name, feature in right.get("first_record", {}).items():
            values = [first[name]] if isinstance(first[name], bytes) else first[name]
            assert (values is None) if feature["kind"] is None else len(values) == feature["count"]
            if feature["kind"] in ("float", "int64"):
                assert values[:4].tolist() == feature["head"]
        assert all(len(first[name]) == n for name, n in right.get("first_record_steps", {}).items())


def test_lmdb(samples, shared):
    before = snapshot(shared / "samples")
    for path, right in samples("lmdb", "lmdb_derived"):
        if "entries" not in right:
            continue
        facts, images = dsfetch.inspect(path.parent), dsfetch.read_lmdb(path.parent)
        assert facts["ok"] and facts["records"] == len(images) == right["entries"]
        assert facts.get("label_counts") == right.get("label_counts")
        assert sha256(b"".join(key + b"\n" for key in images.keys)) == right["keys_sha256"]
        if right["values"] == "other":
            with pytest.raises(dsfetch.DataError, match="neither a Datum nor an image"):
                images[0]
            continue
        for items in (list(images), [images[index] for index in range(len(images))]):
            assert (
                sha256(b"".join(image.tobytes() for image, _ in items))
                == right["pixels_hwc_rgb_sha256"]
            )
            assert [label for _, label in items][:4] == right.get("labels", [-1, -1])[:4]
    assert snapshot(shared / "samples") == before


def test_a_digits_job_gives_its_splits_and_classes(shared):
    job = shared / "samples/lmdb_derived/digits_job"

    val = dsfetch.read_lmdb(job, "val")

    assert (len(val), val.splits, val.classes) == (30, ["train", "val"], list("0123456789"))
    assert val[0][0].shape == (28, 28) and dsfetch.inspect(job)["records"] == 150


def test_caffe_nets(samples):
    for path, right in samples("prototxt", "caffemodel"):
        facts = dsfetch.inspect(path)
        assert facts["ok"] and facts["format"] == right["format"]
        assert facts["layers"] == dsfetch.read_caffe_net(path)
        assert len(facts["layers"]) == right.get("layer_count", 0)
        assert facts["inputs"] == right.get("inputs", {})
        windowed = [layer for layer in facts["layers"] if layer["stride"]]
        for ours, theirs in zip(windowed, right["layers"], strict=True):
            theirs.pop("blob_shapes", None)
            assert {key: ours[key] for key in theirs} == theirs


@pytest.mark.parametrize(
    ("net", "layer", "shape"),
    [
        ("alexnet_deploy", "pool5", [10, 256, 6, 6]),
        ("googlenet_deploy", "inception_5b/output", [10, 1024, 7, 7]),
        ("resnet50_deploy", "pool1", [1, 64, 56, 56]),
        ("vgg16_v1_layers", "pool5", [10, 512, 7, 7]),
        ("lenet_v0", "pool2", [64, 50, 4, 4]),
        ("dilation10_cityscapes", "prob", [1, 19, 1024, 1024]),
        ("lenet_train_test", "conv1", None),
    ],
)
def test_output_shapes(shared, net, layer, shape):
    layers = dsfetch.read_caffe_net(shared / f"samples/prototxt/{net}.prototxt")

    assert {row["name"]: row["shape"] for row in layers}[layer] == shape


def test_caffe_blobs(samples):
    for path, right in samples("binaryproto"):
        blob = dsfetch.read_caffe_blob(path)
        assert list(blob.shape) == dsfetch.inspect(path)["shape"] == right["shape"]
        assert sha256(blob.tobytes()) == right["float32_le_sha256"]


def test_cntk_text(samples):
    for path, right in samples("ctf"):
        if not right["well_formed"]:
            continue
        facts, sequences = dsfetch.inspect(path), list(dsfetch.read_cntk(path))
        assert facts["records"] == len(sequences) == right["sequences"] and not facts["warnings"]
        for name, stream in right["streams"].items():
            assert all(
                facts["streams"][name][k] == stream[k] for k in ("format", "samples", "values")
            )
            rows = [row for sequence in sequences for row in sequence.get(name, [])]
            if stream["format"] == "dense":
                assert sha256(np.concatenate(rows).tobytes()) == stream["float64_le_sha256"]
            else:
                assert max(map(max, rows)) == stream["max_index"]


@pytest.mark.parametrize(
    ("name", "exit", "said"),
    [
        ("ctf/contains_blank_lines.txt", 0, "line 2 is blank; CNTK would stop there"),
        ("ctf/missing_trailing_newline.txt", 4, "line 2: the input 'features' is repeated"),
        ("ctf/invalid_input.txt", 4, "line 5: '2,0' is not a number"),
        ("lfs_pointer", 4, "Git LFS pointer"),
        ("idx/t10k-images-idx3-ubyte.gz", 0, "mnist/t10k-images-idx3-ubyte.gz (its content)"),
        ("idx/t10k-labels-idx1-ubyte.gz", 0, "0 (980), 1 (1,135)"),
        ("tfrecord_index/dali_train.idx", 0, "12,078,679"),
        ("prototxt/alexnet_deploy.prototxt", 0, "11x11"),
    ],
)
def test_what_inspect_says(cli, shared, name, exit, said):
    assert said in cli("inspect", shared / "samples" / name, exit=exit).out


def test_idx_and_both_cntk_layouts(samples, shared):
    for path, right in samples("idx"):
        array = dsfetch.read_idx(path)
        assert [list(array.shape), array.dtype, array.sum()] == [
            right[k] for k in ("shape", "dtype", "sum")
        ]
    [(legacy, right)] = samples("cntk_legacy")
    for path in (legacy, shared / "samples/ctf/Image_Test_cntk_text.txt"):
        images, labels = map(np.load, dsfetch.convert(path, to="npy", out=path.parent.name))
        assert (
            sha256(images.tobytes()) == right["pixels_uint8_sha256"]
            and labels.tolist() == right["labels"]
        )


def test_cityscapes(samples, shared):
    root = shared / "samples/cityscapes/datumaro_train_dataset"
    stored = {path.name: right.get("pixels") for path, right in samples("cityscapes")}
    assert dsfetch.inspect(root)["splits"] == {"test": 2, "train": 1, "val": 1}
    for split in ("train", "test"):
        data = dsfetch.read_cityscapes(root, split)
        instances = dsfetch.read_cityscapes(root, split, target="instances")
        for index, (_, path) in enumerate(data.pairs):
            assert instances[index][1].tolist() == stored[path.name]
            theirs = np.array(stored[path.name.replace("instanceIds", "labelTrainIds")])
            assert np.array_equal(data[index][1], np.where(theirs == 19, 255, theirs))
