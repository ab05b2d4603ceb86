"""Empty library caches for a recorded program, so that it asks for all that it needs."""

from __future__ import annotations

import filecmp
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.proxy.child import startup
from dsfetch.proxy.child.library_caches import library_caches
from dsfetch.store.cache import Cache
from dsfetch.store.trees import RESCUED
from dsfetch.text import plural, some

_HUB_OFFLINE = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_DATASETS_OFFLINE")


class EmptyCaches:
    """A program may save its own work in them, so nothing is deleted that the real caches lack."""

    def __init__(self, cache: Cache, run_folder: Path) -> None:
        # This disk has room for the downloads, and `gc` leaves this folder alone after a crash.
        self._root = Path(tempfile.mkdtemp(prefix="recording-", dir=cache.folder(RESCUED)))
        self.variables: dict[str, str] = {}
        self.folders: dict[str, list[str]] = {}  # by library: the real one, and the empty one
        offline = _hub_offline_variable()
        for name, library in library_caches().items():
            if offline and name.startswith(("hf", "transformers", "sentence")):
                continue
            (empty := self._root / name).mkdir()
            self.folders[name] = [str(library.folder), str(empty)]
            self.variables |= dict.fromkeys(library.variables, str(empty))
            for file in (f for pattern in library.settings for f in library.folder.glob(pattern)):
                with suppress(OSError):
                    _copy(file, empty / file.relative_to(library.folder))
        (run_folder / startup.MOVED_CACHES).write_text(json.dumps(self.folders))
        progress.note("dsfetch: libraries get empty caches, so that they ask for all they need.")
        if offline:
            progress.warn(
                f"{offline} is set, so Hugging Face's files are not recorded. Unset it for that."
            )

    def add_to_real_caches(self) -> None:
        """They gain what the program would have put there. No file in them is replaced."""
        for file, real in self._files():
            if not os.path.lexists(real):
                with suppress(OSError):
                    _place(file, real)

    def remove(self) -> None:
        self.add_to_real_caches()
        # All are compared first, since a link may lead to another of them.
        for file in [file for file, real in self._files() if _is_same(file, real)]:
            with suppress(OSError):
                fs.remove(file)
        for folder, _, _ in os.walk(self._root, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
        if kept := [str(file.relative_to(self._root)) for file, _ in self._files()]:
            progress.warn(
                f"The program saved {plural(len(kept), 'file')} that the libraries' own caches "
                f"have in another version, or cannot take: {some(kept, 3)}.\n"
                f"They are in {self._root}. Delete that folder if you do not need them."
            )

    def _files(self) -> Iterator[tuple[Path, Path]]:
        """Each file or link, and its place in the real caches."""
        for real, empty in self.folders.values():
            for parent, folders, files in os.walk(empty):
                links = (name for name in folders if os.path.islink(os.path.join(parent, name)))
                for path in (Path(parent, name) for name in (*files, *links)):
                    yield path, real / path.relative_to(empty)


def _hub_offline_variable() -> str:
    """With one of these and an empty cache, the program would only fail."""
    is_on = (n for n in _HUB_OFFLINE if os.environ.get(n, "").lower() in ("1", "on", "yes", "true"))
    return next(is_on, "")


def _place(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if file.is_symlink():
        target.symlink_to(os.readlink(file))
        return
    try:
        os.link(file, target)
    except FileExistsError:
        raise
    except OSError:  # another disk
        _copy(file, target)


def _copy(file: Path, target: Path) -> None:
    with open(file, "rb") as source, fs.atomic_file(target) as copy:
        shutil.copymode(file, copy.name)
        shutil.copyfileobj(source, copy)


def _is_same(file: Path, real: Path) -> bool:
    with suppress(OSError):
        if file.is_symlink() and real.is_symlink() and os.readlink(file) == os.readlink(real):
            return True
        return file.samefile(real) or filecmp.cmp(file, real, shallow=False)
    return False
