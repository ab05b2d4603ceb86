"""Writing into the user's folders: whole files only, and over a different one only if forced."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dsfetch import fs, owner
from dsfetch.errors import UsageError
from dsfetch.text import some


@contextmanager
def staging_in(out: Path) -> Iterator[Path]:
    """A hidden folder in `out`, from which finished files are renamed into place."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file.", hint="Give --out a folder.")
    is_new = not out.exists()
    for stale in out.glob(".dsfetch-*.tmp"):
        if owner.is_running(stale.name) is False:
            fs.remove(stale)
    try:
        with fs.staging_folder(out) as folder:
            yield folder
    except BaseException:
        if is_new:
            with suppress(OSError):
                out.rmdir()
        raise


@contextmanager
def one_file(out: Path, *, force: bool) -> Iterator[BinaryIO]:
    if out.is_dir():
        raise UsageError(f"{out} is a folder.", hint="Give --out the name of a file.")
    with staging_in(out.parent) as staging:
        with open(staging / out.name, "wb") as stream:
            yield stream
        publish(staging, out.parent, force=force)


def changed_files(files: Mapping[str, Path], out: Path, *, force: bool) -> dict[str, Path]:
    """Those of `files` that `out` does not already hold. Raises before anything is replaced."""
    changed, blocked = {}, []
    for name, source in files.items():
        target = out / name
        if not os.path.lexists(target):
            changed[name] = source
        elif not (target.is_file() and _same_bytes(source, target)):
            changed[name] = source
            blocked.append(str(target))
    if blocked and not force:
        raise UsageError(
            f"These files already exist, with other content: {some(blocked, 4)}.",
            hint="Add --force to replace them, or choose another --out.",
        )
    return changed


def publish(staging: Path, out: Path, *, force: bool) -> None:
    """Move everything in `staging` to the same path under `out`."""
    files = {os.path.relpath(entry, staging): Path(entry) for entry in fs.walk(staging)}
    for name, source in changed_files(files, out, force=force).items():
        if source.stat().st_size >= 1 << 20:
            fs.sync_file(source)
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        fs.replace(source, out / name)


def _same_bytes(source: Path, target: Path) -> bool:
    filecmp.clear_cache()  # it would trust an earlier answer for the same size and time
    return filecmp.cmp(source, target, shallow=False)
