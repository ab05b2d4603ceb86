"""A labelled grid of images, as a PNG."""

from __future__ import annotations

import io
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dsfetch.errors import DataError, LocalError
from dsfetch.formats.images.pictures import pillow
from dsfetch.formats.items import Array
from dsfetch.formats.samples import Sample

Cell = tuple[Array, str]
_WIDTH, _GAP, _CAPTION = 840, 8, 20


def cells_of(samples: Iterable[Sample], classes: Sequence[str], count: int) -> list[Cell]:
    def name(label: int) -> str:
        return classes[label] if 0 <= label < len(classes) else str(label)

    def caption(label: Any) -> str:
        if label is None or not np.ndim(label):
            return "" if label is None else name(int(label))
        if len(label) == len(classes):  # a flag for each class
            return ", ".join(map(name, np.flatnonzero(label).tolist())) or "none"
        return " ".join(map(str, label))

    return [(image, caption(label)) for image, label in itertools.islice(samples, count)]


def draw(cells: Sequence[Cell]) -> bytes:
    if not cells:
        raise DataError("There is no image to draw.")
    images = [pillow().fromarray(_visible(image)) for image, _ in cells]
    aspect = min(max(images[0].height / images[0].width, 0.2), 2)
    columns = 4 if aspect < 0.7 else 8
    width = (_WIDTH - _GAP) // columns - _GAP
    height = round(width * aspect)
    rows = -(-len(cells) // columns)
    across = min(columns, len(cells)) * (width + _GAP) + _GAP
    sheet = pillow().new("RGB", (across, rows * (height + _CAPTION + _GAP) + _GAP), "white")
    pen, font = pillow("ImageDraw").Draw(sheet), pillow("ImageFont").load_default(13)
    for index, (image, (_, caption)) in enumerate(zip(images, cells, strict=True)):
        left = _GAP + index % columns * (width + _GAP)
        top = _GAP + index // columns * (height + _CAPTION + _GAP)
        scale = min(width / image.width, height / image.height)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        sheet.paste(
            image.resize(size, pillow().NEAREST if scale >= 1 else pillow().LANCZOS), (left, top)
        )
        caption = " ".join(caption[:80].split())
        while pen.textlength(caption, font) > width:
            caption = caption.removesuffix("...")[:-1] + "..."
        pen.text((left + width / 2, top + height + 3), caption, "#222", font, anchor="ma")
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG", optimize=True)
    return buffer.getvalue()


def for_notebook(cells: Callable[[], Sequence[Cell]]) -> bytes | None:
    """With no Pillow, or nothing to draw, the notebook falls back to text."""
    try:
        return draw(cells())
    except (LocalError, DataError):
        return None


def _visible(image: Array) -> Array:
    if not image.size:
        raise DataError("The images are empty.")
    while image.ndim > 3 or (image.ndim == 3 and image.shape[2] not in (1, 3, 4)):
        image = image[len(image) // 2]  # a volume's middle slice
    image = np.atleast_2d(image[:, :, 0] if image.shape[2:] == (1,) else image)
    if image.dtype == np.uint8:
        return image
    values = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
    stretched: Array = (values - values.min()) * (255 / (np.ptp(values) or 1))
    return stretched.astype(np.uint8)
