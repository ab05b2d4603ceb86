"""File operations that are atomic, portable and follow the umask."""

from __future__ import annotations

import errno
import io
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from dsfetch import owner
from dsfetch.digest import CHUNK, Digest, Hasher
from dsfetch.errors import UsageError
from dsfetch.windows import long_path

StrPath = str | os.PathLike[str]
BINARY = getattr(os, "O_BINARY", 0)
NO_LINK = getattr(os, "O_NOFOLLOW", 0)
BLOCK = 4096  # about what a file takes on a disk, beside its bytes
_FICLONE = 0x40049409
_FEW_FILES = 16
_PAUSES = (0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds


def temporary_name(target: Path) -> Path:
    return target.with_name(f".dsfetch-{owner.new_token()}.tmp")


@contextmanager
def atomic_file(target: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(target)
    try:
        with open(temporary, "xb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        replace(temporary, target)
    except BaseException as exc:
        remove(temporary)
        if isinstance(exc, OSError) and exc.filename in (None, str(temporary)):
            exc.filename, exc.filename2 = str(target), None
        raise


def write_atomically(target: Path, data: bytes, *, durable: bool = True) -> None:
    with atomic_file(target, durable=durable) as stream:
        stream.write(data)


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is removed afterwards. Unlike tempfile's, it follows the umask."""
    folder = temporary_name(parent / "staging")
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        remove(folder)


def replace(source: StrPath, target: StrPath) -> None:
    """Rename a file over another, or a folder to a name that is free."""
    _patiently(lambda: os.replace(long_path(source), long_path(target)), target)


def remove(path: StrPath) -> None:
    """Delete a file or a tree, read-only or not. One that is already gone is fine."""
    path = long_path(path)
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISDIR(os.lstat(path).st_mode) and not _is_junction(path):
            for name in os.listdir(path):
                remove(os.path.join(path, name))
            _patiently(lambda: os.rmdir(path), path)
        else:
            _patiently(lambda: os.unlink(path), path)


def _is_junction(path: str) -> bool:
    """A Windows link to a folder, which lstat does not report as a link."""
    if sys.platform == "win32":
        return os.lstat(path).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return False


def _patiently(change: Callable[[], None], target: StrPath) -> None:
    """Windows refuses to change a read-only file, or one that a virus scanner has open."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        try:
            return change()
        except OSError as exc:
            if exc.errno not in (errno.EACCES, errno.ENOTEMPTY):
                raise
        with suppress(OSError):
            os.chmod(long_path(target), stat.S_IWRITE)
        time.sleep(pause)
    return change()


def may(path: StrPath, mode: int) -> bool:
    """Whether this process may read or write there, with all the rights that it runs with."""
    return os.access(path, mode, effective_ids=os.access in os.supports_effective_ids)


def is_shortage(error: OSError) -> bool:
    """Whether the process lacks descriptors or memory. That says nothing about the file."""
    return error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def make_read_only(path: StrPath) -> None:
    with suppress(PermissionError):  # some mounts (SMB, FAT) have no modes
        os.chmod(long_path(path), stat.S_IMODE(os.stat(long_path(path)).st_mode) & ~0o222)


def sync_file(path: StrPath) -> None:
    """Flush a file or a folder to the disk."""
    with suppress(PermissionError):  # Windows opens no folder
        descriptor = _open_to_sync(long_path(path))
        try:
            os.fsync(descriptor)
        except OSError as exc:
            if exc.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)


def sync_files(paths: Sequence[str]) -> None:
    """Flush files that are on one disk. For many, Linux can do that in one step."""
    if sys.platform == "linux" and len(paths) > _FEW_FILES:
        import ctypes

        descriptor = os.open(paths[0], os.O_RDONLY)
        try:
            if getattr(ctypes.CDLL(None), "syncfs", lambda descriptor: -1)(descriptor) == 0:
                return
        finally:
            os.close(descriptor)
    for path in paths:
        sync_file(path)


def write_new(path: str, data: bytes | bytearray, mode: int = 0o666) -> None:
    """Write a small file that does not exist yet, with as few system calls as possible."""
    descriptor = os.open(long_path(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, mode)
    try:
        view = memoryview(data)
        while view:
            view = view[os.write(descriptor, view) :]
    except OSError as exc:
        exc.filename = path
        raise
    finally:
        os.close(descriptor)


def _open_to_sync(path: str) -> int:
    if sys.platform != "win32":
        return os.open(path, os.O_RDONLY)
    mode = os.stat(path).st_mode
    os.chmod(path, stat.S_IWRITE)  # Windows flushes only a handle that may write
    try:
        return os.open(path, os.O_RDWR)
    finally:
        os.chmod(path, mode)


def reflink(source: StrPath, target: StrPath) -> bool:
    """Copy a file so that both share their blocks. False where the disk cannot do that."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), open(source, "rb") as reader, open(target, "wb") as writer:
            fcntl.ioctl(writer, _FICLONE, reader.fileno())
            return True
        remove(target)
    return False


def clone(source: StrPath, target: StrPath) -> None:
    """Copy a file, sharing its blocks where the filesystem can. The copy is writable."""
    if not reflink(source, target):
        import shutil

        shutil.copyfile(long_path(source), long_path(target))


def open_data(data: Path | bytearray) -> io.BufferedReader:
    """For bytes that are in a file or in memory."""
    raw: Any = io.FileIO(data) if isinstance(data, Path) else io.BytesIO(data)
    return io.BufferedReader(raw)


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK):
        yield chunk


def take(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """The next `size` bytes in chunks, or as many as there are."""
    while size > 0 and (chunk := stream.read(min(size, CHUNK))):
        size -= len(chunk)
        yield chunk


def copy_hashing(
    chunks: Iterable[bytes], out: IO[bytes], algorithms: Iterable[str] = (), size: int | None = None
) -> Digest:
    hasher = Hasher(algorithms, size)
    for chunk in chunks:
        hasher.update(chunk)
        out.write(chunk)
    return hasher.digest()


def walk(folder: StrPath) -> Iterator[os.DirEntry[str]]:
    """Every file under `folder`, in name order. Links to folders are not followed."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path)
        elif os.path.isfile(entry) if entry.is_symlink() else entry.is_file():
            yield entry


def children(folder: Path) -> list[Path]:
    """What a folder holds, in name order; nothing if it does not exist."""
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def walk_all(
    folder: Path, is_skipped: Callable[[str], bool], empty: list[str] | None = None
) -> Iterator[tuple[str, str]]:
    """The relative name and the path of every file of a user's folder, in name order.

    Links are followed. What cannot be read is an error, and so is a link that leads in a circle.
    The names of folders with nothing in them are added to `empty`.
    """

    def inside(
        path: str, prefix: str, above: frozenset[tuple[int, int]]
    ) -> Iterator[tuple[str, str]]:
        status = os.stat(path)
        if status.st_ino and (status.st_dev, status.st_ino) in above:
            raise UsageError(
                f"{path} is a link to a folder that holds it.", hint="Remove the link."
            )
        with os.scandir(path) as listing:
            entries = sorted((e for e in listing if not is_skipped(e.name)), key=lambda e: e.name)
        if prefix and not entries and empty is not None:
            empty.append(prefix)
        for entry in entries:
            if entry.is_dir():
                yield from inside(
                    entry.path, f"{prefix}{entry.name}/", above | {(status.st_dev, status.st_ino)}
                )
            elif entry.is_file():
                yield prefix + entry.name, entry.path
            else:
                problem = (
                    "a link that leads to no file" if entry.is_symlink() else "not a plain file"
                )
                raise UsageError(f"{entry.path} is {problem}.", hint="Repair it, or move it away.")

    return inside(str(folder), "", frozenset())
