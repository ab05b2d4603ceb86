"""Which blobs are gated. Each has an empty file in `gated/`, named for its hash and the reason."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from dsfetch import fs
from dsfetch.access import Access, Gate, access_in, restrict
from dsfetch.errors import LocalError
from dsfetch.store.cache import Cache

_FOLDER = "gated"
_GATES: tuple[Gate, ...] = ("login", "owner")


def gate_of(cache: Cache, sha256: str) -> Gate:
    paths = ((gate, f"{root}/{_FOLDER}/{sha256}.{gate}") for gate in _GATES for root in cache.roots)
    return next((gate for gate, path in paths if os.path.exists(path)), "")


def any_gated(cache: Cache) -> bool:
    """False spares a look for each file."""
    for root in cache.roots:
        with suppress(OSError), os.scandir(root / _FOLDER) as listing:
            if next(listing, None):
                return True
    return False


def settle(cache: Cache, staged: str, location: str, access: Access) -> None:
    """Give a file that is about to become the blob at `location` its mode and its mark.

    Bytes that were here for everyone stay so, since others may need them. Bytes that needed a
    login stay gated, even if they come again from a file that anyone can read.
    """
    sha256 = os.path.basename(location)
    try:
        old = os.stat(location)
    except FileNotFoundError:
        old = None
    had = access_in(old)._replace(gate=gate_of(cache, sha256)) if old else None
    if had and ((had.everyone and not had.gate) or (had.gate == "login" and _can_read(location))):
        access = had
    elif had and not access.everyone:  # as when it is repaired from a copy in the cache
        access = access._replace(gate=access.gate or had.gate)
    if os.path.getsize(staged):  # an empty file tells nothing, and is part of many datasets
        restrict(staged, access)
        _mark(cache, sha256, access.gate)
    if old and old.st_uid != os.stat(staged).st_uid:
        _keep_open_to_its_owner(staged, location, old)


def _mark(cache: Cache, sha256: str, gate: Gate) -> None:
    if gate:
        (cache.folder(_FOLDER) / f"{sha256}.{gate}").touch()
    for other in set(_GATES) - {gate}:
        fs.remove(cache.home / _FOLDER / f"{sha256}.{other}")


def _keep_open_to_its_owner(staged: str, location: str, old: os.stat_result) -> None:
    """Our copy takes the place of another user's, who must still be able to read it."""
    mode = stat.S_IMODE(os.stat(staged).st_mode) | old.st_mode & 0o044
    if not mode & 0o044:
        raise LocalError(
            f"Another user keeps the same file in {location}, and only its owner may read it.",
            hint="For private files, use a cache of your own: --cache DIR",
        )
    os.chmod(staged, mode)


def _can_read(path: str) -> bool:
    return fs.may(path, os.R_OK)
