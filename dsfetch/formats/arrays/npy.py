"""NumPy's .npy and .npz, streamed in both directions."""

from __future__ import annotations

import io
import tokenize
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from dsfetch import notes
from dsfetch.archives.compression import open_content
from dsfetch.errors import DataError
from dsfetch.formats import foreign
from dsfetch.formats.items import (
    Array,
    Items,
    Splits,
    check_shape,
    compact_labels,
    from_array,
    read_batches,
)
from dsfetch.formats.problems import Problems
from dsfetch.formats.samples import Facts, array_facts

MAGIC = b"\x93NUMPY"


class _NotPlainError(DataError):
    pass


def open_array(path: Path) -> Items:
    return _open(lambda: open_content(path), path)


def open_arrays(path: Path) -> dict[str, Items]:
    """The arrays of numbers or of text in an .npz, by name, in the archive's order."""
    from dsfetch.archives import zip_members

    @contextmanager
    def open_member(name: str) -> Iterator[io.BufferedReader]:
        for member in zip_members.members([path], path):
            if member.name == name:
                yield member.open()
                return

    names = [member.name for member in zip_members.members([path], path) if member.kind == "file"]
    found = {}
    for name in names:
        try:
            found[name.removesuffix(".npy")] = _open(partial(open_member, name), f"{path}:{name}")
        except _NotPlainError:
            notes.add(notes.Code.LEFT_OUT_COLUMNS, f"Left out {name} of {path}: it holds objects.")
    return found


def inspect_npy(path: Path) -> Facts:
    return array_facts(open_array(path))


def inspect_npz(path: Path) -> Facts:
    found, problems = {}, Problems()
    for name, array in open_arrays(path).items():
        try:
            found[name] = array_facts(array)
        except DataError as exc:
            problems.add(exc)
    problems.raise_any()
    return {"arrays": found}


def _open(opener: Callable[[], AbstractContextManager[io.BufferedReader]], label: object) -> Items:
    with opener() as stream:
        shape, is_fortran, dtype = _read_header(stream, label)
    if dtype.kind not in "buifSU" or not dtype.itemsize:
        message = f"{label} holds {dtype} values, not numbers or text."
        raise _NotPlainError(message, hint="Save a plain array.")
    shape = shape or (1,)
    check_shape(shape, label)

    def read() -> Iterator[Array]:
        with opener() as stream:
            _read_header(stream, label)
            if is_fortran:  # no row is complete until the last byte, so it cannot be streamed
                batches = read_batches(stream, shape[-1], shape[-2::-1], dtype, label)
                empty = np.empty((0, *shape[-2::-1]), dtype.newbyteorder("="))
                yield from from_array(np.concatenate([empty, *batches]).T).read()
            else:
                yield from read_batches(stream, shape[0], shape[1:], dtype, label)
            if stream.read(1):  # this also makes a zip or a gzip check its CRC
                hint = "If several arrays were saved to this file, save each to its own."
                raise DataError(f"{label} has more data after its array.", hint=hint)

    return Items(shape[0], shape[1:], dtype.newbyteorder("="), read)


def _read_header(
    stream: io.BufferedReader, label: object
) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    head = stream.read(8)
    if not head.startswith(MAGIC) or len(head) < 8:
        raise foreign.not_a("an .npy file", label, head + stream.read(500))
    is_old = head[6] == 1
    length = stream.read(2 if is_old else 4)
    header = io.BytesIO(length + stream.read(min(int.from_bytes(length, "little"), 1 << 16)))
    parse = npy_format.read_array_header_1_0 if is_old else npy_format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse(header)
    except (ValueError, TypeError, SyntaxError, LookupError, tokenize.TokenError) as exc:
        raise DataError(f"{label} is damaged: its header cannot be read.") from exc


def write_array(items: Items, out: IO[bytes]) -> None:
    header = {
        "descr": npy_format.dtype_to_descr(items.dtype),
        "fortran_order": False,
        "shape": (items.count, *items.shape),
    }
    npy_format.write_array_header_1_0(out, header)
    for batch in items.read():
        out.write(batch.tobytes())


def write_pair(items: Items, folder: Path, prefix: str = "") -> None:
    with open(folder / f"{prefix}images.npy", "wb") as out:
        write_array(items, out)
    if items.labels is not None:
        with open(folder / f"{prefix}labels.npy", "wb") as out:
            write_array(from_array(items.labels), out)


def write_npy(splits: Splits, folder: Path, name: str) -> None:
    for split, items in splits.items():
        write_pair(items, folder, f"{split}-")


def write_npz(splits: Splits, folder: Path, name: str) -> None:
    with zipfile.ZipFile(folder / f"{name}.npz", "w") as archive:
        for split, items in splits.items():
            arrays = {f"x_{split}": items}
            if items.labels is not None:
                arrays[f"y_{split}"] = from_array(compact_labels(items.labels))
            for key, array in arrays.items():
                # With a fixed date and system, the same data gives the same bytes everywhere.
                member = zipfile.ZipInfo(f"{key}.npy")
                member.create_system = 3
                with archive.open(member, "w", force_zip64=True) as out:
                    write_array(array, out)
