"""File operations that are atomic, portable and follow the umask."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from dsfetch import owner
from dsfetch.digest import CHUNK, Digest, Hasher

StrPath = str | os.PathLike[str]
BINARY = getattr(os, "O_BINARY", 0)
_FICLONE = 0x40049409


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


def replace(source: Path, target: Path) -> None:
    try:
        os.replace(source, target)
    except PermissionError:
        if sys.platform != "win32" or not target.is_file():
            raise
        target.chmod(stat.S_IWRITE)  # Windows will not replace a read-only file
        os.replace(source, target)


def remove(path: Path) -> None:
    """Delete a file or a tree, read-only or not. One that is already gone is fine."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if path.is_dir() and not path.is_symlink():
            for child in path.iterdir():
                remove(child)
            path.rmdir()
        else:
            if sys.platform == "win32":
                path.chmod(stat.S_IWRITE)
            path.unlink()


def make_read_only(path: Path) -> None:
    with suppress(PermissionError):  # some mounts (SMB, FAT) have no modes
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o222)


def sync_file(path: Path | str) -> None:
    # Windows flushes only a handle that may write, and opens no folder.
    with suppress(PermissionError):
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as exc:
            if exc.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)


def clone(source: Path, target: Path) -> None:
    """Copy a file, sharing its blocks where the filesystem can. The copy is writable."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), open(source, "rb") as reader, open(target, "wb") as writer:
            fcntl.ioctl(writer, _FICLONE, reader.fileno())
            return
    shutil.copyfile(source, target)


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK):
        yield chunk


def take(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """The next `size` bytes in chunks, or as many as there are."""
    while size > 0 and (chunk := stream.read(min(size, CHUNK))):
        size -= len(chunk)
        yield chunk


def copy_hashing(chunks: Iterable[bytes], out: IO[bytes], algorithms: Iterable[str] = ()) -> Digest:
    hasher = Hasher(algorithms)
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
