"""Finding a font that has the letters of some captions."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dsfetch import fs
from dsfetch.formats.images.pictures import pillow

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
