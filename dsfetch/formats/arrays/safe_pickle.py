"""Pickles of plain data and number arrays. Nothing that a file names is imported or called."""

from __future__ import annotations

import io
import pickle
import pickletools
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch import notes
from dsfetch.archives.compression import open_content
from dsfetch.errors import DataError
from dsfetch.formats.items import Array, Items, from_array, read_up_to
from dsfetch.formats.samples import Facts, array_facts
from dsfetch.text import some

_LARGEST = 4 << 30
_SAVE = "If you trust it, read it with pickle.load, and save its arrays with numpy.savez."


def matches(head: bytes) -> bool:
    """Of the old kinds, which have no mark, only those that start with an array are known."""
    return (head[:1] == b"\x80" and head[1:2] in b"\2\3\4\5" and len(head) > 2) or (
        head[:1] == b"(" and b"cnumpy.core.multiarray\n" in head
    )


def load(path: Path) -> Any:
    """From Python 2 or 3. The keys of its dicts are text."""
    with open_content(path) as stream:
        data = bytes(read_up_to(stream, _LARGEST + 1))
    if len(data) > _LARGEST:
        raise DataError(f"{path} is over 4 GiB, which is the limit for a pickle.", hint=_SAVE)
    try:
        _check_memo(data)
        return _built(_Unpickler(io.BytesIO(data), encoding="latin1").load(), 2)
    except Exception as exc:  # a damaged pickle can raise nearly anything
        cause = str(exc) or type(exc).__name__
        raise DataError(f"{path} is not a pickle of plain data: {cause}.", hint=_SAVE) from exc


def load_dict(path: Path) -> dict[str, Any]:
    if not isinstance(loaded := load(path), dict):
        raise DataError(f"{path} does not hold a dict.", hint="Get the file as it was published.")
    return loaded


def arrays(path: Path) -> dict[str, Items]:
    """Those of a dict; or of pairs of images and labels, as in mnist.pkl.gz."""
    named = loaded = load(path)
    if not isinstance(loaded, dict):
        named = _named_by_place(loaded, path)
    found, others = {}, []
    for key, value in named.items():
        if isinstance(value, list) and value and all(type(item) is int for item in value):
            with suppress(OverflowError):
                value = np.array(value, np.int64)
        if isinstance(value, np.ndarray) and value.ndim:
            found[str(key)] = from_array(value.astype(value.dtype.newbyteorder("="), copy=False))
        else:
            others.append(str(key))
    if not found:
        raise DataError(f"{path} is a pickle with no arrays that dsfetch knows.", hint=_SAVE)
    if others:
        text = f"Left out of {path}, since they are not arrays: {some(others)}."
        notes.add(notes.Code.LEFT_OUT_COLUMNS, text)
    return found


def inspect(path: Path) -> Facts:
    return {"arrays": {name: array_facts(array) for name, array in arrays(path).items()}}


def _named_by_place(loaded: Any, path: Path) -> dict[str, Any]:
    def is_pair(value: Any) -> bool:
        return isinstance(value, list) and len(value) == 2 and isinstance(value[0], np.ndarray)

    if is_pair(loaded):
        return dict(zip("xy", loaded, strict=True))
    if not isinstance(loaded, list) or len(loaded) not in (2, 3) or not all(map(is_pair, loaded)):
        return {"x": loaded}
    splits = ("train", "val", "test") if len(loaded) == 3 else ("train", "test")
    text = f"{path} does not name its splits. They are read as {', '.join(splits)}."
    notes.add(notes.Code.SPLITS, text)
    pairs = zip(splits, loaded, strict=True)
    return {f"{kind}_{split}": pair[at] for split, pair in pairs for at, kind in enumerate("xy")}


def _built(value: Any, depth: int) -> Any:
    if isinstance(value, _ArrayStub):
        return value.build()
    if depth and isinstance(value, dict) and (depth == 2 or len(value) < 100):
        return {_text(key): _built(inner, 0) for key, inner in value.items()}
    if depth and isinstance(value, list | tuple) and len(value) < 100:
        return [_built(inner, depth - 1) for inner in value]
    return value


def _text(value: str | bytes) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else value


def _bytes(value: str | bytes, encoding: str = "latin1") -> bytes:
    return value.encode("latin1") if isinstance(value, str) else value


# Stand-ins that only record their arguments. NumPy's own constructors can be made to treat a
# file's bytes as pointers.
class _DtypeStub:
    def __init__(self, code: str, *_: object) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]


class _ArrayStub:
    def __init__(self, *_: object) -> None:
        self.state: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state[-4:]

    def build(self) -> Array:
        shape, kind, is_fortran, data = self.state
        dtype = np.dtype(_text(kind.order) + _text(kind.code))
        if dtype.kind not in "buif":
            raise pickle.UnpicklingError(f"it holds an array of {dtype}")
        return np.frombuffer(_bytes(data), dtype).reshape(shape, order="F" if is_fortran else "C")


def _from_buffer(data: bytes, kind: _DtypeStub, shape: tuple[int, ...], order: str) -> _ArrayStub:
    array = _ArrayStub()
    array.state = (shape, kind, order == "F", data)
    return array


_ALLOWED = {
    "numpy.dtype": _DtypeStub,
    "numpy.ndarray": _ArrayStub,
    "numpy.core.multiarray._reconstruct": _ArrayStub,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _bytes,
}


def _check_memo(data: bytes) -> None:
    """The unpickler would allocate as much memory as a memo index claims."""
    stream = io.BytesIO(data)
    while True:
        # genops stops after a Python 2 string that is not ASCII. It can go on from there.
        with suppress(UnicodeDecodeError):
            for opcode, argument, _ in pickletools.genops(stream):
                if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
                    raise pickle.UnpicklingError("a memo index is too large")
            return


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed: Any = _ALLOWED.get(f"{module}.{name}".replace("numpy._core", "numpy.core"))
        if allowed is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return lambda *arguments: allowed(*arguments)  # a pickle can set attributes on this alone
