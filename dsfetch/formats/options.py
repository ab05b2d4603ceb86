"""What the user says about files, where the files themselves cannot say it."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dsfetch.errors import UsageError
from dsfetch.text import is_encoding

Sides = str | int | Sequence[int]  # 224, "224x224" or (224, 224)
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
NO_SEPARATOR = "\x1f"
_MOST_PIXELS = 1 << 28


class ReadOptions(NamedTuple):
    channel_order: str | None = None
    label: str | None = None  # a column's name, first, last or none
    shape: tuple[int, ...] | None = None  # empty for rows that are not images
    dtype: str | None = None
    size: tuple[int, ...] | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    as_images: bool = False  # the caller has no use for a table


KEYWORDS = ReadOptions._fields[:-1]


def checked(**given: Any) -> ReadOptions:
    parsers = {
        "channel_order": _channel_order,
        "label": str,
        "shape": _shape,
        "dtype": _dtype,
        "size": size_of,
        "header": _header,
        "separator": _separator,
        "encoding": _encoding,
        "as_images": bool,
    }
    parsed: dict[str, Any] = {k: parsers[k](v) for k, v in given.items() if v is not None}  # type: ignore[operator]
    return ReadOptions(**parsed)


def size_of(value: Sides) -> tuple[int, ...]:
    """Height and width. One number is both."""
    return (_sides(value, "size", "224x224", range(1, 3)) * 2)[:2]


def _shape(value: Any) -> tuple[int, ...]:
    is_none = isinstance(value, str) and value == "none"
    return () if is_none else _sides(value, "shape", "28x28 or 32x32x3", range(1, 6))


def _sides(value: Any, what: str, example: str, counts: range) -> tuple[int, ...]:
    try:
        if isinstance(value, str):
            sides = tuple(map(int, re.split(r"[xX*,\u00d7]", value)))
        else:
            sides = tuple(map(operator.index, value if hasattr(value, "__len__") else [value]))
    except (ValueError, TypeError):
        sides = ()
    if len(sides) not in counts or min(sides) < 1 or math.prod(sides) > _MOST_PIXELS:
        raise UsageError(f"{value!r} is not a {what}.", hint=f"Write it like {example}.")
    return sides


def _dtype(value: Any) -> str:
    import numpy as np

    try:
        if (dtype := np.dtype(value)).kind in "buif":
            return str(dtype.name if dtype.isnative else dtype.str)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise UsageError(f"{value!r} is not a type of number.", hint="Use one like uint8 or float32.")


def _channel_order(value: str) -> str:
    if str(value).lower() not in ("bgr", "rgb"):
        raise UsageError(f"{value!r} is not a channel order.", hint="Use bgr or rgb.")
    return value.lower()


def _header(value: Any) -> bool:
    if not isinstance(value, bool):  # to pandas, header=0 means that there is one
        raise UsageError(f"header={value!r} is not understood.", hint="Use True or False.")
    return value


def _separator(value: str) -> str:
    if value == "none":
        return NO_SEPARATOR
    separator = _SEPARATORS.get(value.lower(), value) if isinstance(value, str) else ""
    if not separator or re.search(r'["\r\n\0]', separator):
        raise UsageError(f"{value!r} is not a separator.", hint='Use one like ";", tab or space.')
    return separator


def _encoding(value: str) -> str:
    if not is_encoding(str(value)):
        raise UsageError(f"{value!r} is not an encoding.", hint="Use one like gbk or latin-1.")
    return value
