"""One error class per exit code.

DsfetchError
├── LocalError        1  disk full, permission
├── UsageError        2  unknown name, bad option, bad settings or registry file
├── UnavailableError  3  no mirror answers, offline and not cached, login needed
└── DataError         4  checksum mismatch; damaged, unsafe or unrecognised file
"""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import ParamSpec, TypeVar

from dsfetch.windows import LONGEST_PATH

_P = ParamSpec("_P")
_T = TypeVar("_T")
_FULL = (errno.ENOSPC, errno.EDQUOT)
_IN_USE = (32, 33, 1224)  # Windows: the file is open, locked or mapped


class DsfetchError(Exception):
    """Something failed. `message` says what and why; `hint` says what to do next."""

    exit_code = 1

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message

    def _render_traceback_(self) -> list[str]:
        """A notebook shows this in place of a page of dsfetch's own code."""
        return f"{type(self).__name__}: {self}".splitlines()


class LocalError(DsfetchError):
    """This machine failed: a full disk, a permission, a missing package."""

    exit_code = 1


class NoSpaceError(LocalError):
    """A download would not fit."""


class UsageError(DsfetchError):
    """A name, an option or a settings file is wrong."""

    exit_code = 2


class UnavailableError(DsfetchError):
    """The data cannot be had from here."""

    exit_code = 3


class DataError(DsfetchError):
    """A file is not what it should be."""

    exit_code = 4


class ListingChangedError(DataError):
    """A download has corrected the listing that the work began with."""


def again_if_listing_changes(work: Callable[_P, _T]) -> Callable[_P, _T]:
    @wraps(work)
    def twice(*args: _P.args, **keywords: _P.kwargs) -> _T:
        with suppress(ListingChangedError):
            return work(*args, **keywords)
        return work(*args, **keywords)

    return twice


@contextmanager
def local_errors() -> Iterator[None]:
    """Turn this machine's failures into errors with a next step. Also works as a decorator."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as exc:
        where = f"{exc.filename2 or exc.filename}: " if exc.filename else ""
        raise LocalError(f"{where}{exc.strerror or exc}.", hint=_hint_for(exc)) from exc
    except MemoryError as exc:
        hint = "Close other programs, raise the memory limit, or work on less data at a time."
        raise LocalError("There is not enough memory for this.", hint=hint) from exc
    except UnicodeEncodeError as exc:
        if sys.getfilesystemencoding() == "utf-8":
            raise
        raise LocalError(
            f"This locale's encoding, {sys.getfilesystemencoding()}, cannot spell {exc.object}.",
            hint="Set PYTHONUTF8=1, or choose a UTF-8 locale, then run the same command.",
        ) from exc


class _OutputIsFullError(OSError):
    pass


@contextmanager
def writing_to(place: os.PathLike[str]) -> Iterator[None]:
    """For a folder outside the cache. If its disk is full, the cache is not to blame."""
    try:
        yield
    except OSError as exc:
        path = os.path.abspath(str(exc.filename2 or exc.filename or place))
        is_there = os.path.join(path, "").startswith(os.path.join(os.path.abspath(place), ""))
        if exc.errno in _FULL and is_there:
            raise _OutputIsFullError(exc.errno, exc.strerror, os.fspath(place)) from exc
        raise


def _hint_for(exc: OSError) -> str:
    if isinstance(exc, _OutputIsFullError):
        return "Free some space there, then run the same command. Or write to another disk."
    if exc.errno in _FULL:
        return (
            "Free some space, then run the same command: downloads resume.\nIf the cache is on "
            "that disk, use `dsfetch gc` or `dsfetch rm NAME`, or choose another with --cache."
        )
    if exc.errno in (errno.EMFILE, errno.ENFILE):
        return "Raise the limit with `ulimit -n 1024`, then run the same command."
    if exc.errno == errno.EFBIG:
        return (
            "This disk, or `ulimit -f`, limits a file's size. Raise that, or choose another disk."
        )
    if getattr(exc, "winerror", None) in _IN_USE:
        return "Close the program that has this file open, then run the same command."
    if sys.platform == "win32" and len(str(exc.filename)) >= LONGEST_PATH:
        return "The path is too long. Choose a shorter folder, or turn on long paths in Windows."
    if exc.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return (
            "Check its permissions, or choose a place that you can write to. A cache that you "
            "may only read belongs in DSFETCH_PATH."
        )
    return "Check the path, then run the command again."
