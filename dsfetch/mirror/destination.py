"""Where a mirror goes: a folder, or an object store. Each write appears whole or not at all."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from dsfetch import fs, owner
from dsfetch.errors import (
    DataError,
    DsfetchError,
    LocalError,
    UnavailableError,
    UsageError,
    writing_to,
)
from dsfetch.mirror import bucket_lock
from dsfetch.store.blobs import Blob
from dsfetch.store.locks import exclusive
from dsfetch.transfer.protocols import buckets
from dsfetch.transfer.urls import local_path

_TEMPORARY = re.compile(r"\.dsfetch-[0-9a-f]{8}-\d+-[0-9a-f]{8}\.tmp")


class Stored(NamedTuple):
    size: int
    time: float


class Destination(Protocol):
    address: str

    def listing(self) -> dict[str, Stored]: ...
    def open(self, path: str) -> IO[bytes]: ...
    def alone(self) -> AbstractContextManager[Callable[[], None]]:
        """Wait until no other sync is at work. What it gives raises if one has since taken over."""

    def put(self, blob: Blob, path: str) -> None: ...

    def write(self, path: str, data: bytes) -> None: ...
    def copy(self, old: str, new: str) -> None: ...
    def remove(self, path: str) -> None: ...


def open_destination(address: str) -> Destination:
    scheme, is_url, _ = address.partition("://")
    if not is_url or scheme == "file":
        return Folder(local_path(address) if is_url else address)
    if scheme not in buckets.SCHEMES:
        hint = "Give a folder, or an object store such as s3://BUCKET/PATH."
        raise UsageError(f"A mirror cannot be written to {scheme}://.", hint=hint)
    return Bucket(address)


class Folder:
    def __init__(self, address: str) -> None:
        self.address = os.path.abspath(os.path.expanduser(address))
        self._root = Path(self.address)
        if self._root.is_file():
            raise UsageError(f"{address} is a file.", hint="Give a folder.")

    def listing(self) -> dict[str, Stored]:
        found = {}
        for entry in fs.walk(self._root):
            with suppress(FileNotFoundError):
                status = entry.stat()
                path = os.path.relpath(entry, self._root).replace(os.sep, "/")
                # A program can set the first time back, but not the second.
                found[path] = Stored(status.st_size, max(status.st_mtime, status.st_ctime))
        return found

    def open(self, path: str) -> IO[bytes]:
        return open(self._root / path, "rb")

    @contextmanager
    def alone(self) -> Iterator[Callable[[], None]]:
        self._root.mkdir(parents=True, exist_ok=True)
        with exclusive(self._root / ".dsfetch-lock", f"syncing {self.address}"):
            yield lambda: None

    def write(self, path: str, data: bytes) -> None:
        with writing_to(self._root):
            fs.write_atomically(self._root / path, data)

    def put(self, blob: Blob, path: str) -> None:
        with writing_to(self._root), fs.atomic_file(self._root / path) as out:
            fs.clone(blob.path, Path(out.name))
            blob.confirm()

    def copy(self, old: str, new: str) -> None:
        with writing_to(self._root), fs.atomic_file(self._root / new) as out:
            fs.clone(self._root / old, Path(out.name))

    def remove(self, path: str) -> None:
        fs.remove(self._root / path)
        with suppress(OSError):
            for parent in Path(path).parents[:-1]:
                (self._root / parent).rmdir()


def is_abandoned_write(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool(_TEMPORARY.fullmatch(name)) and owner.is_running(name) is False


def part_size(size: int) -> int:
    """For an upload in parts. S3 takes at most 10,000 of them."""
    return max(16, -(-size // (10_000 << 20))) << 20


class Bucket:
    def __init__(self, address: str) -> None:
        self.address = address.rstrip("/")
        self._store, self._root = buckets.filesystem(self.address)

    def listing(self) -> dict[str, Stored]:
        with self._errors(), suppress(FileNotFoundError):
            found = {}
            for name, info in self._store.find(self._root, detail=True).items():
                time = bucket_lock.modified(info)
                found[name.removeprefix(f"{self._root}/")] = Stored(info["size"], time)
            return found
        return {}

    def open(self, path: str) -> IO[bytes]:
        with self._errors():
            stream: IO[bytes] = self._store.open(f"{self._root}/{path}", "rb", block_size=8 << 20)
            return stream

    @contextmanager
    def alone(self) -> Iterator[Callable[[], None]]:
        with ExitStack() as stack:
            with self._errors():
                check = stack.enter_context(bucket_lock.claimed(self._store, self._root))
            yield self._errors()(check)

    def write(self, path: str, data: bytes) -> None:
        with self._errors():
            self._store.pipe_file(f"{self._root}/{path}", data, chunksize=part_size(len(data)))

    def put(self, blob: Blob, path: str) -> None:
        with self._errors():
            size = part_size(blob.path.stat().st_size)
            self._store.put_file(blob.location, f"{self._root}/{path}", chunksize=size)
        try:
            blob.confirm()
        except DataError:
            self.remove(path)
            raise

    def copy(self, old: str, new: str) -> None:
        with self._errors():
            self._store.cp_file(f"{self._root}/{old}", f"{self._root}/{new}")

    def remove(self, path: str) -> None:
        with self._errors():
            self._store.rm_file(f"{self._root}/{path}")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except DsfetchError:
            raise
        except Exception as exc:  # each store's library has its own classes
            kind = LocalError if isinstance(exc, PermissionError) else UnavailableError
            hint = "Check that the bucket exists, and AWS_ENDPOINT_URL and the credentials."
            raise kind(f"{self.address}: {exc}", hint=hint) from exc
