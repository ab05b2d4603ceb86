"""Pickles of plain data and number arrays. Nothing that a file names is imported or called."""

from __future__ import annotations

import io
import pickle
import pickletools
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch.errors import DataError
from dsfetch.formats.items import Array


def load_dict(path: Path) -> dict[str, Any]:
    """A pickled dict, from Python 2 or 3, with text keys."""
    data = path.read_bytes()
    try:
        _check_memo(data)
        loaded = _Unpickler(io.BytesIO(data), encoding="latin1").load()
        return {
            _text(key): value.build() if isinstance(value, _ArrayStub) else value
            for key, value in loaded.items()
        }
    except Exception as exc:  # a damaged pickle can raise nearly anything
        raise DataError(
            f"{path} is not a pickle of plain data: {exc or type(exc).__name__}.",
            hint="Get the file as it was published.",
        ) from exc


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
