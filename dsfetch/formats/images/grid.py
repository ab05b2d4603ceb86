"""A labelled grid of images, or the head of a table, as a PNG."""

from __future__ import annotations

import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dsfetch import fs, progress
from dsfetch.errors import DataError, LocalError
from dsfetch.formats.images.pictures import pillow
from dsfetch.formats.items import Array
from dsfetch.formats.samples import Sample
from dsfetch.text import some

Cell = tuple[Array, str]
_WIDTH, _GAP, _CAPTION = 840, 8, 20
_WIDEST, _LONGEST = 420, 90  # of a text: in pixels, and in letters
_SIZE = 13
_FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "$WINDIR/Fonts"),
)
_LIKELY = re.compile(r"cjk|wqy|msyh|simhei|pingfang|heiti|hiragino|fallback|unicode|dejavusans\.")
_MOST_TRIED = 300


def usual_font() -> Any:
    return pillow("ImageFont").load_default(_SIZE)


def font_for(text: str) -> Any | None:
    letters = {letter for letter in text if not letter.isascii() and not letter.isspace()}
    return next((font for font in _fonts() if _has_all(font, letters)), None)


def _fonts() -> Iterator[Any]:
    yield usual_font()
    folders = (os.path.expandvars(os.path.expanduser(folder)) for folder in _FOLDERS)
    paths = [entry.path for folder in folders for entry in fs.walk(folder)]
    paths = [path for path in paths if path.lower().endswith((".ttf", ".ttc", ".otf"))]
    for path in sorted(paths, key=lambda path: not _LIKELY.search(path.lower()))[:_MOST_TRIED]:
        with suppress(OSError, ImportError):
            yield pillow("ImageFont").truetype(path, _SIZE)


def _has_all(font: Any, letters: set[str]) -> bool:
    """A font draws the same box for each letter that it lacks."""
    try:
        box = bytes(font.getmask("\U0010fffd")) if letters else b""
        return all(bytes(font.getmask(letter)) != box for letter in letters)
    except (OSError, ValueError):
        return False


def cells_of(samples: Iterable[Sample], classes: Sequence[str], count: int) -> list[Cell]:
    def name(label: int) -> str:
        return classes[label] if 0 <= label < len(classes) else str(label)

    def caption(label: Any) -> str:
        if isinstance(label, str):
            return label
        if label is None or not np.ndim(label):
            return "" if label is None or label == -1 else name(int(label))
        if len(label) == len(classes):  # a flag for each class
            return ", ".join(map(name, np.flatnonzero(label).tolist())) or "none"
        return " ".join(map(str, label))

    return [(image, caption(label)) for image, label in itertools.islice(samples, count)]


def draw(cells: Sequence[Cell]) -> bytes:
    if not cells:
        raise DataError("There is no image to draw.")
    images = [pillow().fromarray(np.ascontiguousarray(_visible(image))) for image, _ in cells]
    aspect = min(max(images[0].height / images[0].width, 0.2), 2)
    columns = 4 if aspect < 0.7 else 8
    width = (_WIDTH - _GAP) // columns - _GAP
    height = round(width * aspect)
    rows = -(-len(cells) // columns)
    across = min(columns, len(cells)) * (width + _GAP) + _GAP
    sheet = pillow().new("RGB", (across, rows * (height + _CAPTION + _GAP) + _GAP), "white")
    pen = pillow("ImageDraw").Draw(sheet)
    font, captions = _legible([caption for _, caption in cells])
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left = _GAP + index % columns * (width + _GAP)
        top = _GAP + index // columns * (height + _CAPTION + _GAP)
        scale = min(width / image.width, height / image.height)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        sheet.paste(
            image.resize(size, pillow().NEAREST if scale >= 1 else pillow().LANCZOS), (left, top)
        )
        caption = _cut_to(width, caption, font)
        pen.text((left + width / 2, top + height + 3), caption, "#222", font, anchor="ma")
    return _png(sheet)


def draw_table(rows: Sequence[Sequence[str]]) -> bytes:
    """The first row is the header."""
    font, cells = _legible([cell[:_LONGEST] for row in rows for cell in row])
    count = len(rows[0])
    widths = [
        min(_WIDEST, max(map(font.getlength, cells[at::count]))) + 2 * _GAP for at in range(count)
    ]
    sheet = pillow().new("RGB", (int(sum(widths)) + 1, len(rows) * _CAPTION + _GAP), "white")
    pen = pillow("ImageDraw").Draw(sheet)
    pen.rectangle((0, 0, sheet.width, _CAPTION), "#e4e4e4")
    for index, cell in enumerate(cells):
        row, column = divmod(index, count)
        corner = (sum(widths[:column]) + _GAP, row * _CAPTION + 3)
        pen.text(corner, _cut_to(_WIDEST, cell, font), "#222", font)
    return _png(sheet)


def _legible(texts: list[str]) -> tuple[Any, list[str]]:
    """A font that has all the letters. With none, numbers stand for the texts that need one."""
    texts = [" ".join(text[:_LONGEST].split()) for text in texts]
    if font := font_for("".join(texts)):
        return font, texts
    others = dict.fromkeys(text for text in texts if not text.isascii())
    numbers = {text: f"[{number}]" for number, text in enumerate(others, 1)}
    key = some([f"{number} {text}" for text, number in numbers.items()], 100)
    progress.warn(f"No font here has all the letters, so the picture has numbers: {key}.")
    return usual_font(), [numbers.get(text, text) for text in texts]


def _cut_to(width: float, text: str, font: Any) -> str:
    while font.getlength(text) > width:
        text = text.removesuffix("...")[:-1] + "..."
    return text


def _png(sheet: Any) -> bytes:
    sheet.save(buffer := io.BytesIO(), "PNG", optimize=True)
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
    if image.ndim == 3 and 4 < image.shape[2] < min(image.shape[:2]) // 2:
        image = image[:, :, 3:0:-1]  # of a satellite's bands, usually red, green and blue
    while image.ndim > 3 or (image.ndim == 3 and image.shape[2] not in (1, 3, 4)):
        image = image[len(image) // 2]  # a volume's middle slice
    image = np.atleast_2d(image[:, :, 0] if image.shape[2:] == (1,) else image)
    if image.dtype == np.uint8:
        return image
    values = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
    stretched: Array = (values - values.min()) * (255 / (np.ptp(values) or 1))
    return stretched.astype(np.uint8)
