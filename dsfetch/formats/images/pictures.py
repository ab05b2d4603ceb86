"""Image files, and folders of them by class."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dsfetch import fs
from dsfetch.errors import DataError, UsageError
from dsfetch.extras import require
from dsfetch.formats.items import Array, Items, Splits
from dsfetch.formats.samples import Facts, ReadOptions, Sample, Samples, each, sample_facts

PictureKind = Literal["png", "jpeg", "webp"]
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_SPLITS = ("train", "val", "valid", "validation", "test", "extra", "nist")


def pillow(module: str = "Image") -> Any:
    return require(f"PIL.{module}", extra="images", purpose="Working with image files")


def kind_of(head: bytes) -> PictureKind | None:
    if head.startswith(b"\x89PNG\r\n"):
        return "png"
    if head.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    return "webp" if head[:4] == b"RIFF" and head[8:12] == b"WEBP" else None


def decode(data: bytes, label: object, *, as_stored: bool = False) -> Array:
    """Pixels as uint8, grey or RGB. `as_stored` keeps a mask's values, whatever its depth."""
    image_module = pillow()
    try:
        with warnings.catch_warnings(
            action="error", category=image_module.DecompressionBombWarning
        ):
            image = image_module.open(io.BytesIO(data), formats=_FORMATS)
        if as_stored or image.mode in ("L", "RGB"):
            return np.array(image)
        if image.mode.startswith("I;16"):
            return np.array(np.array(image) >> 8, np.uint8)
        return np.array(image.convert("L" if image.mode in ("1", "LA") else "RGB"))
    except Exception as exc:  # Pillow has no one class for a bad file
        cause = "no known format" if "identify" in str(exc) else exc
        raise DataError(f"{label} is not a whole image ({cause}).") from exc


def inspect_file(path: Path) -> Facts:
    return {"shape": list(decode(path.read_bytes(), path, as_stored=True).shape)}


def inspect_folder(path: Path) -> Facts:
    found = {
        part.split or "train": sample_facts(part.read()) | {"classes": list(part.classes)}
        for part in folder_samples(path, ReadOptions())
    }
    return {"records": sum(facts["records"] for facts in found.values()), "splits": found}


def folder_samples(folder: Path, options: ReadOptions) -> list[Samples]:
    """CLASS/IMAGE, or SPLIT/CLASS/IMAGE. Classes that are numbers keep them as their labels."""
    inner = _folders_in(folder)
    roots = {p.name: p for p in inner if p.name in (*_SPLITS, "unlabeled")} or {"": folder}
    names = sorted({path.name for root in roots.values() for path in _folders_in(root)})
    is_numbered = all(name.removeprefix("-").isdecimal() for name in names)
    labels = {name: int(name) if is_numbered else index for index, name in enumerate(names)}
    classes = () if is_numbered else tuple(names)
    return [Samples(split, partial(_read, root, labels), classes) for split, root in roots.items()]


def _folders_in(folder: Path) -> list[Path]:
    return [p for p in fs.children(folder) if p.is_dir() and not p.name.startswith((".", "__"))]


def images_in(folder: Path) -> Iterator[Path]:
    for name, path in fs.walk_all(folder, lambda name: name.startswith(".")):
        if name.lower().endswith(SUFFIXES):
            yield Path(path)


def _read(root: Path, labels: dict[str, int]) -> Iterator[Sample]:
    files: list[tuple[Path, int | None]] = [
        (path, labels[inner.name]) for inner in _folders_in(root) for path in images_in(inner)
    ]
    files = files or [(path, None) for path in images_in(root)]
    stems = {path.stem for path, _ in files}
    if len(stems) == len(files) and all(map(str.isdecimal, stems)):  # numbered across the classes
        files.sort(key=lambda file: int(file[0].stem))
    for path, label in files:
        yield decode(path.read_bytes(), path), label


def check_writable(items: Items, split: str, format: str, dtypes: tuple[type, ...]) -> None:
    is_picture = len(items.shape) == 2 or items.shape[2:] == (3,)
    if (
        not is_picture
        or items.dtype not in dtypes
        or (items.labels is not None and items.labels.ndim > 1)
    ):
        raise UsageError(
            f"{format} cannot hold {split!r}: {items.dtype} items of shape {items.shape}.",
            hint="It takes grey or RGB images with one label each. npy and tfrecord take any.",
        )


def write_png(splits: Splits, folder: Path, name: str) -> None:
    image_module = pillow()
    # Padded, so that readers which sort the folders' names get the same labels.
    most = max(
        (int(i.labels.max()) for i in splits.values() if i.labels is not None and i.count),
        default=0,
    )
    for split, items in splits.items():
        check_writable(items, split, "png", (np.uint8,))
        digits = max(5, len(str(items.count)))
        for index, (image, label) in enumerate(each(items)):
            inner = folder / split / ("" if label is None else f"{label:0{len(str(most))}}")
            inner.mkdir(parents=True, exist_ok=True)
            image_module.fromarray(image).save(inner / f"{index:0{digits}}.png", compress_level=1)
