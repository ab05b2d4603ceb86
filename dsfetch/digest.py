"""Checksums: what a pin is, and how bytes are measured against one."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from dsfetch.windows import long_path

HEX_LENGTHS = {"sha256": 64, "sha1": 40, "md5": 32}  # those that their length tells apart
# This stands in for a hash that a host does not state. It names whatever its URL first gives.
FIRST_DOWNLOAD = "first_download"
ALGORITHMS = {"sha256": 64, "sha512": 128, "sha1": 40, "git_sha1": 40, "md5": 32}  # strongest first
CHUNK = 1 << 20


class Pin(NamedTuple):
    algorithm: str
    hex: str

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.hex}"

    @property
    def key(self) -> str:
        """As holds and aliases name it."""
        return self.hex if self.algorithm == "sha256" else f"{self.algorithm}-{self.hex}"


class Digest(NamedTuple):
    """The size and hashes of some bytes. It always has a sha256."""

    size: int
    hashes: dict[str, str]
    other_pins: tuple[Pin, ...] = ()  # that also stand for these bytes

    @property
    def aliases(self) -> list[str]:
        pins = (*map(Pin._make, self.hashes.items()), *self.other_pins)
        return [pin.key for pin in pins if pin.algorithm != "sha256"]

    @property
    def sha256(self) -> str:
        return self.hashes["sha256"]

    @property
    def pin(self) -> Pin:
        return Pin("sha256", self.sha256)

    def meets(self, pin: Pin) -> bool:
        return self.hashes.get(pin.algorithm) == pin.hex


def new_states(algorithms: Iterable[str], size: int | None) -> dict[str, Any]:
    """For sha256 and `algorithms`. Git's blob id begins with the size, so it needs that."""
    names = {"sha256", *algorithms} - {FIRST_DOWNLOAD}
    # FIPS builds refuse md5 unless it is marked as not for security.
    states = {name: hashlib.new(name.removeprefix("git_"), usedforsecurity=False) for name in names}
    if "git_sha1" in states:
        states["git_sha1"].update(f"blob {size}\0".encode())
    return states


class Hasher:
    """Computes sha256, and any other algorithms asked for, in one pass."""

    def __init__(self, algorithms: Iterable[str] = (), size: int | None = None) -> None:
        self._states = new_states(algorithms, size)
        self.size = 0

    def update(self, data: bytes | memoryview) -> None:
        for state in self._states.values():
            state.update(data)
        self.size += len(data)

    def digest(self) -> Digest:
        return Digest(self.size, {name: state.hexdigest() for name, state in self._states.items()})


def digest_of(data: bytes | memoryview, algorithms: Iterable[str] = ()) -> Digest:
    hasher = Hasher(algorithms, len(data))
    hasher.update(data)
    return hasher.digest()


def digest_file(path: Path | str, algorithms: Iterable[str] = ()) -> Digest:
    with open(long_path(path), "rb", buffering=0) as stream:
        hasher = Hasher(algorithms, os.fstat(stream.fileno()).st_size)
        while chunk := stream.read(CHUNK):
            hasher.update(chunk)
    return hasher.digest()


def is_hex(text: str, algorithm: str) -> bool:
    return len(text) == ALGORITHMS[algorithm] and not text.strip("0123456789abcdef")


def key_of(*inputs: object) -> str:
    """A short, stable name for whatever is made from `inputs`."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def is_key(text: str) -> bool:
    """Whether `key_of` could have given it."""
    return len(text) == 16 and not text.strip("0123456789abcdef")
