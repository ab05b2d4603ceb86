"""`load` beside torchvision and pandas. The first two need PyTorch and torchvision."""

import os
import shutil
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np

import dsfetch
from harness import PYTHON, TMPFS, clear, main, mnist_folder, race, target, warm_memory, workspace
from support.files import encoded, pixels, write


def timed(works, rounds):
    """In this process, since importing torch takes longer than some of these."""
    times = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    for name, runs in times.items():
        print(f"  {name:<34} {statistics.median(runs):8.3f} s ({min(runs):.3f} to {max(runs):.3f})")
    return [statistics.median(runs) for runs in times.values()]


def mnist():
    """one pass through a DataLoader, normalised, in shuffled batches of 64"""
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler
    from torchvision import datasets, transforms

    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1307, 0.3081)])

    def by_item(data):
        return lambda: sum(len(labels) for _, labels in DataLoader(data, 64, shuffle=True))

    def by_batch():
        batches = BatchSampler(RandomSampler(data := dsfetch.load("mnist")), 64, drop_last=False)
        for images, _ in DataLoader(data, batch_size=None, sampler=batches):
            images = (images.unsqueeze(1) / 255 - 0.1307) / 0.3081

    mirror = mnist_folder().parent
    with workspace():
        root = dsfetch.get("mnist", mirror=mirror, offline=True, out="data", layout="torchvision")
        works = {
            "torchvision": by_item(datasets.MNIST(root, transform=steps)),
            "dsfetch, the same transforms": by_item(
                dsfetch.load("mnist", pil=True, transform=steps)
            ),
            "dsfetch, whole batches": by_batch,
        }
        theirs, same, fastest = timed(works, 9)
    target("speed-up with whole batches", theirs / fastest, at_least=10)
    target("ratio with the same transforms", same / theirs, at_most=1)


def photos():
    """100,000 JPEG files of 160 x 213, in 100 classes"""
    from PIL import Image
    from torchvision.datasets import ImageFolder

    smooth = [Image.fromarray(pixels(20, 27, 3, seed=n)).resize((213, 160)) for n in range(50)]
    files = [encoded(np.array(image), "JPEG") for image in smooth]
    with workspace(TMPFS):
        for n in range(100_000):  # a decoder stops before the number, which makes each differ
            write(Path(f"photos/{n % 100:03}c/{n}.jpg"), files[n % 50] + str(n).encode())
        dsfetch.add("own", "photos")
        dsfetch.load(shutil.make_archive("photos", "zip", "photos"))
        ours, theirs = dsfetch.load("own", pil=True), ImageFolder("photos")
        works = {
            "ImageFolder, opening": lambda: ImageFolder("photos"),
            "dsfetch, opening": lambda: dsfetch.load("own", pil=True),
            "dsfetch, opening the plain folder": lambda: dsfetch.load("./photos", pil=True),
            "dsfetch, opening their zip again": lambda: dsfetch.load("photos.zip", pil=True),
            "ImageFolder, 5,000": lambda: sum(theirs[n][1] for n in range(0, 100_000, 20)),
            "dsfetch, 5,000": lambda: sum(ours[n][1] for n in range(0, 100_000, 20)),
        }
        their_opening, our_opening, plain, zipped, their_pass, our_pass = timed(works, 21)
    target("ratio for opening", our_opening / their_opening, at_most=1)
    target("ratio for opening the plain folder", plain / their_opening, at_most=1)
    target("ratio for opening the zip", zipped / their_opening, at_most=1)
    target("ratio for the pass", our_pass / their_pass, at_most=1)


def more_photos():
    """opening a plain folder of 100,000 and of 1,000,000 photos, in 100 classes"""
    picture = encoded(pixels(4, 4, 3), "JPEG")
    with workspace(TMPFS):
        for count in (100_000, 1_000_000):
            for n in range(count):
                path = Path(f"{count}/{n % 100:03}c/{n}.jpg")
                write(path, picture) if n < 100 else os.link(path.with_stem(str(n % 100)), path)
        works = {f"{n:,}": partial(dsfetch.load, f"./{n}") for n in (100_000, 1_000_000)}
        few, many = timed(works, 7)
    target("ratio for ten times the files", many / few, at_most=12)


def write_sales(path, size, change=lambda row: row):
    """Ids, prices with gaps, dates, words, and quoted text."""
    random, words = (
        np.random.default_rng(0),
        ["red", "green", "blue", "small", "large", "old", "new", "wooden"],
    )
    lines = (
        f"{n},{random.integers(10**6)},{random.random() * 500:.2f},{random.normal():.6f},"
        f"{random.integers(9) or ''},2024-{n % 12 + 1:02}-{n % 28 + 1:02},{words[n % 8]},"
        f'"{", ".join(random.choice(words, 4))} {random.integers(10**9)}"\n'
        for n in range(200_000)
    )
    rows = "".join(line if n % 1000 else change(line) for n, line in enumerate(lines))
    with open(path, "w") as out:
        out.write("id,customer,price,score,count,date,kind,note\n")
        out.writelines([rows] * (size // len(rows) + 1))


def in_turns(scripts, before):
    return race({name: [PYTHON, "-c", text] for name, text in scripts.items()}, 5, before).values()


def table():
    """a CSV file of 1 GB, and its first row"""
    load = "import dsfetch; dsfetch.load('sales.csv', cache={!r})[0]"
    with workspace():
        write_sales("sales.csv", 10**9)
        dsfetch.load("sales.csv", cache="warm")
        pandas = {"pandas.read_csv": "import pandas; pandas.read_csv('sales.csv').iloc[0]"}
        cold = pandas | {"dsfetch, the first load": load.format("cold")}
        theirs, first = in_turns(cold, lambda: (clear("cold"), warm_memory(3)))
        mapped = {"importing pyarrow alone": "import pyarrow", "dsfetch, warm": load.format("warm")}
        again, _, warm = in_turns(pandas | mapped, lambda: time.sleep(3))  # for memory to be freed
    target("warm speed-up", again.seconds / warm.seconds, at_least=20)
    target("warm MB", warm.megabytes, at_most=200)
    target("ratio of the first load", first.seconds / theirs.seconds, at_most=1.3)
    target("MB of the first load", first.megabytes, at_most=300)


def irregular_table():
    """the first load of that file, with one irregular row in every thousand"""
    changes = {
        "clean": lambda row: row,
        "empty rows": lambda row: row + ",,,,,,,\n\n",
        "stray quotes": lambda row: row.replace(",red,", ',5" red,'),
    }
    load = "import dsfetch; dsfetch.load('{}.csv', cache='cold')[0]"
    with workspace():
        for name, change in changes.items():
            write_sales(f"{name}.csv", 10**9, change)
        scripts = {name: load.format(name) for name in changes}
        clean, empty, stray = in_turns(scripts, lambda: (clear("cold"), warm_memory(3)))
    target("ratio with empty rows", empty.seconds / clean.seconds, at_most=3)
    target("ratio with stray quotes", stray.seconds / clean.seconds, at_most=3)


if __name__ == "__main__":
    main(mnist, photos, more_photos, table, irregular_table)
