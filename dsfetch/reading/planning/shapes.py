"""The shape of images that are stored flat."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dsfetch import notes
from dsfetch.formats.items import Array
from dsfetch.formats.shaping import from_planes, is_colour
from dsfetch.formats.unclear import as_planes

_IMAGES_SEEN = 20


def shape_in_name(path: Path, size: int) -> tuple[int, ...] | None:
    """From a name like Train-28x28. CNTK's CIFAR files have no shape in their names."""
    named = re.search(r"\d{1,9}(x\d{1,9}){1,2}", path.name)
    shape = tuple(map(int, named[0].split("x"))) if named else ()
    if re.fullmatch(r"[A-Z][a-z]+(_cntk_text)?\.txt", path.name):
        shape = (32, 32, 3)
    return shape if shape and math.prod(shape) == size else None


def square_shape(size: int) -> tuple[int, ...] | None:
    """The shape of a square image, grey or RGB, with this many values."""
    for channels in (1, 3):
        if size >= 4 and channels * (side := math.isqrt(size // channels)) ** 2 == size:
            return (side, side) if channels == 1 else (side, side, 3)
    return None


def assumed_square(size: int, label: object, more: str = "") -> tuple[int, ...]:
    """For a file that does not say. Another shape would hold the same values in the same order."""
    if (shape := square_shape(size)) is None:
        return (size,)
    sides = "x".join(map(str, shape))
    text = f"{label} does not say its images' shape. It is read as --shape {sides}.{more}"
    notes.add(notes.Code.SHAPE, text)
    return shape


def check_not_planes(images: Iterable[Array], shape: tuple[int, ...], label: object) -> None:
    """Colours lie pixel by pixel, or plane by plane. In the wrong order, a photo is rougher."""
    if not is_colour(shape) or min(shape[:2]) < 4:
        return
    flat = [image.ravel() for image in itertools.islice(images, _IMAGES_SEEN)]
    flat = [values.astype(np.float64) for values in flat if len(values) == math.prod(shape)]

    def steps(found: Iterable[Array]) -> Array:
        """From each pixel to the next: down, and across."""
        sums = [[abs(np.diff(image, axis=axis)).sum() for axis in (0, 1)] for image in found]
        return np.asarray(np.array(sums).reshape(-1, 2).sum(axis=0))

    with np.errstate(all="ignore"):
        by_planes = steps(from_planes(values, shape) for values in flat)
        if (by_planes < 0.8 * steps(values.reshape(shape) for values in flat)).all():
            raise as_planes((shape[2], *shape[:2]), label)
