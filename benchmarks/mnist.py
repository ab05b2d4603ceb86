"""Converting and loading the real MNIST."""

import dsfetch
from harness import DSFETCH, PYTHON, clear, main, mnist_folder, race, target, workspace
from support.files import MNIST_FILES, sha256

ROW_BY_ROW = """
import gzip, os, sys
import numpy as np
os.mkdir("out")
one_hot = [" ".join(row) for row in np.eye(10, dtype=int).astype(str)]
for split in ("train", "t10k"):
    def read(kind, skip):
        data = gzip.open(f"{sys.argv[1]}/{split}-{kind}-ubyte.gz").read()
        return np.frombuffer(data, np.uint8, offset=skip)
    with open(f"out/{split}.txt", "w") as out:
        for row, label in zip(read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)):
            out.write(f"|labels {one_hot[label]} |features {' '.join(row.astype(str))}\\n")
"""
POOCH = """
import gzip, numpy, pooch
for name, digest in {pins!r}.items():
    path = pooch.retrieve("http://127.0.0.1:9/", digest, fname=name, path={folder!r})
    numpy.frombuffer(gzip.open(path).read(), numpy.uint8)
"""


def convert():
    """both splits to CNTK text, on disk"""
    source = mnist_folder()
    command = [*DSFETCH, "convert", "mnist", "--to", "cntk", "--out", "out", "--offline"]
    with workspace():
        for split in ("train", "test"):
            dsfetch.load("mnist", split, mirror=source.parent, offline=True)
        cold = [*command, "--cache", "cold", "--mirror", source.parent]
        commands = {
            "row by row": [PYTHON, "-c", ROW_BY_ROW, source],
            "dsfetch": command,
            "dsfetch, from an empty cache": cold,
        }
        costs = race(commands, 3, lambda: clear("out", "cold"))
    target("speed-up", costs["row by row"].seconds / costs["dsfetch"].seconds, at_least=17)
    cold_speed_up = costs["row by row"].seconds / costs["dsfetch, from an empty cache"].seconds
    target("speed-up from an empty cache", cold_speed_up, at_least=12)
    target("peak MB", max(costs[name].megabytes for name in list(costs)[1:]), at_most=200)


def load():
    """a warm load of the training split"""
    source = mnist_folder()
    with workspace():
        images = dsfetch.load("mnist", mirror=source.parent, offline=True).images.filename
        pins = {name: sha256(source / name) for name in MNIST_FILES[:2]}
        scripts = {
            "numpy.load": f"import numpy; numpy.load({str(images)!r}, mmap_mode='r')",
            "dsfetch.load": "import dsfetch; dsfetch.load('mnist', 'train')",
            "Pooch and gunzip": POOCH.format(pins=pins, folder=str(source)),
        }
        costs = race({name: [PYTHON, "-c", script] for name, script in scripts.items()}, 31)
    target("ratio", costs["dsfetch.load"].seconds / costs["numpy.load"].seconds, at_most=1.3)


if __name__ == "__main__":
    main(convert, load)
