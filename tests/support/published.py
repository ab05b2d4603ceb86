"""Small datasets in the layouts that their authors published, under the shipped entries."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import pickle
import tomllib
from pathlib import Path

import numpy as np
import tomlkit

import dsfetch
from support.files import ROOT, encoded, idx_bytes, pixels, tar_bytes, write, zip_bytes

COUNT = 10
GREY, COLOUR, LARGE = pixels(COUNT, 28, 28), pixels(COUNT, 32, 32, 3), pixels(COUNT, 96, 96, 3)
VOLUMES = pixels(COUNT, 28, 28, 28)
FLOATS = (pixels(COUNT, 16, 16) / 128 - 1).astype(np.float32)
LABELS = np.arange(COUNT)[::-1].astype(np.uint8)
COARSE = LABELS // 2
FINDINGS = pixels(COUNT, 14) % 2
QMNIST_LABELS = np.column_stack([LABELS, pixels(COUNT, 7)]).astype(np.int32)
PLANES = COLOUR.transpose(0, 3, 1, 2).reshape(COUNT, 3072)
SUBSETS = ("byclass", "bymerge", "balanced", "letters", "digits", "mnist")


def pose_as(name, files, members=(), keep_counts=False):
    """Pin the shipped entry to these files instead, and return the entry's path."""
    entry = tomllib.loads((ROOT / f"registry/{name}.toml").read_text(encoding="utf-8"))
    entry["files"] = [file for file in entry["files"] if file["name"] in files]
    for holder in (entry, *entry.get("variants", {}).values()) if not keep_counts else ():
        for split in holder.get("read", {}).get("splits", {}).values():
            split.pop("count", None)
    for file in entry["files"]:
        for key in ("sha1", "md5", "contents"):
            file.pop(key, None)
        data = files[file["name"]]
        file.update(size=len(data), sha256=hashlib.sha256(data).hexdigest())
        if members:
            file["contents"] = [
                {"name": n, "md5": hashlib.md5(d).hexdigest()} for n, d in members.items()
            ]
    return write(Path(os.environ["DSFETCH_REGISTRY"], f"{name}.toml"), tomlkit.dumps(entry))


def install(name):
    files = BUILDERS[name]()
    pose_as(name, files)
    dsfetch.import_files([write(Path("downloads", file), data) for file, data in files.items()])


def saved(save, **arrays):
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def python_2_batch(data, **labels):
    """What Python 2's cPickle made of a dict with a uint8 array, as CIFAR's files are."""

    def text(value):
        return b"T" + len(value).to_bytes(4, "little") + value

    def plain(value):
        return pickle.dumps(value, 2)[2:-1]

    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R(K\1"
        + plain(data.shape)
        + b"cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb\x89"
        + text(data.tobytes())
        + b"tb"
    )
    lists = b"".join(
        text(key.encode()) + b"(" + b"".join(b"K" + bytes([v]) for v in values) + b"l"
        for key, values in labels.items()
    )
    return b"\x80\2}(" + text(b"data") + array + lists + b"u."


def cifar10_members():
    batches = {f"data_batch_{n + 1}": slice(2 * n, 2 * n + 2) for n in range(5)}
    members = {
        f"cifar-10-batches-py/{name}": python_2_batch(PLANES[rows], labels=LABELS[rows])
        for name, rows in (batches | {"test_batch": slice(None)}).items()
    }
    return members | {
        "cifar-10-batches-py/batches.meta": pickle.dumps({"label_names": list("abcdefghij")}, 2)
    }


def cifar10():
    rows = np.column_stack([LABELS, PLANES])
    binary = {f"data_batch_{n + 1}.bin": rows[2 * n : 2 * n + 2] for n in range(5)} | {
        "test_batch.bin": rows
    }
    return {
        "cifar-10-python.tar.gz": tar_bytes(cifar10_members()),
        "cifar-10-binary.tar.gz": tar_bytes(
            {f"cifar-10-batches-bin/{n}": r.tobytes() for n, r in binary.items()}
        ),
    }


def cifar100():
    batch = {"data": PLANES, "fine_labels": LABELS.tolist(), "coarse_labels": COARSE.tolist()}
    members = {"train": pickle.dumps(batch, 2), "test": pickle.dumps(batch, 5)}
    members["meta"] = pickle.dumps({"fine_label_names": list("abcdefghij")})
    rows = np.column_stack([COARSE, LABELS, PLANES]).tobytes()
    return {
        "cifar-100-python.tar.gz": tar_bytes(
            {f"cifar-100-python/{n}": d for n, d in members.items()}
        ),
        "cifar-100-binary.tar.gz": tar_bytes(
            {f"cifar-100-binary/{s}.bin": rows for s in ("train", "test")}
        ),
    }


def emnist():
    members = {}
    for subset in SUBSETS:
        arrays = {"images-idx3": GREY.swapaxes(1, 2), "labels-idx1": LABELS + (subset == "letters")}
        for split in ("train", "test"):
            for kind, array in arrays.items():
                members[f"gzip/emnist-{subset}-{split}-{kind}-ubyte.gz"] = gzip.compress(
                    idx_bytes(array)
                )
    return {"gzip.zip": zip_bytes(members)}


def qmnist():
    sets = [("qmnist-train", gzip, "gz"), ("qmnist-test", gzip, "gz"), ("xnist", lzma, "xz")]
    arrays = {"images-idx3-ubyte": GREY, "labels-idx2-int": QMNIST_LABELS}
    return {
        f"{prefix}-{kind}.{suffix}": codec.compress(idx_bytes(array))
        for prefix, codec, suffix in sets
        for kind, array in arrays.items()
    }


def svhn():
    from scipy.io import savemat

    arrays = {"X": COLOUR.transpose(1, 2, 3, 0), "y": np.where(LABELS, LABELS, 10)[:, None]}
    data = saved(lambda file: savemat(file, arrays))
    return {f"{split}_32x32.mat": data for split in ("train", "test", "extra")}


def stl10():
    members = {
        f"{s}_X.bin": LARGE.transpose(0, 3, 2, 1).tobytes() for s in ("train", "test", "unlabeled")
    }
    members |= {f"{split}_y.bin": (LABELS + 1).tobytes() for split in ("train", "test")}
    return {"stl10_binary.tar.gz": tar_bytes({f"stl10_binary/{n}": d for n, d in members.items()})}


def usps():
    lines = [
        f"{label + 1} " + " ".join(f"{n}:{value:.7f}" for n, value in enumerate(image.ravel(), 1))
        for image, label in zip(FLOATS, LABELS, strict=True)
    ]
    return dict.fromkeys(
        ("usps.bz2", "usps.t.bz2"), bz2.compress(" \n".join(lines).encode() + b" \n")
    )


def medmnist(name, images, labels):
    arrays = {"images": images, "labels": labels}
    keys = {f"{s}_{kind}": a for s in ("train", "val", "test") for kind, a in arrays.items()}
    return lambda: {f"{name}.npz": saved(np.savez_compressed, **keys)}


BUILDERS = {
    **{build.__name__: build for build in (cifar10, cifar100, emnist, qmnist, svhn, stl10, usps)},
    "mnist-npz": lambda: {
        "mnist.npz": saved(np.savez, x_test=GREY, x_train=GREY, y_train=LABELS, y_test=LABELS)
    },
    "k49": lambda: {
        f"k49-{split}-{kind}.npz": saved(np.savez_compressed, arr_0=array)
        for split in ("train", "test")
        for kind, array in (("imgs", GREY), ("labels", LABELS))
    },
    "pathmnist": medmnist("pathmnist", np.asfortranarray(COLOUR), LABELS[:, None]),
    "chestmnist": medmnist("chestmnist", GREY, FINDINGS),
    "organmnist3d": medmnist("organmnist3d", VOLUMES, LABELS[:, None]),
}


MASK = np.array([[7, 7, 26, 26], [0, 0, 33, 33]], np.uint8)


def cityscapes_files():
    files = {
        "leftImg8bit/train/.DS_Store": b"",
        "leftImg8bit/train/ulm/._ulm_1_1_leftImg8bit.png": b"",
    }
    for frame in range(4):
        files[f"leftImg8bit/train/ulm/ulm_1_{frame}_leftImg8bit.png"] = encoded(pixels(2, 4, 3))
        files[f"gtFine/train/ulm/ulm_1_{frame}_gtFine_labelIds.png"] = encoded(MASK)
        files[f"gtCoarse/train/ulm/ulm_1_{frame}_gtCoarse_labelIds.png"] = encoded(MASK // 7 * 7)
    return files
