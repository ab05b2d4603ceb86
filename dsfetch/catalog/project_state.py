"""What one copy of a project knows about itself. It is in a folder that git ignores."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dsfetch import fs
from dsfetch.digest import is_key, key_of
from dsfetch.errors import UsageError

FOLDER = ".dsfetch-project"


class ProjectState:
    def __init__(self, project_file: fs.StrPath) -> None:
        self._folder = Path(os.path.realpath(project_file)).parent / FOLDER

    def id(self) -> str:
        """It moves with the project, and a new project in the old place has another."""
        with suppress(OSError):
            if is_key(text := (self._folder / "id").read_text("latin-1").strip()):
                return text
        return ""

    def renew(self, new_id: str) -> None:
        """Start as a project that has no past."""
        for path in self._prepared().glob("added-*"):
            fs.remove(path)
        fs.write_atomically(self._folder / "id", f"{new_id}\n".encode())

    def lock_file(self) -> Path:
        return self._prepared() / "lock"

    def scratch_file(self, kind: str, *about: object) -> Path:
        """For an unfinished command. Its name depends on the place, so a clone cannot bring one."""
        return self._prepared() / f"{kind}-{key_of(str(self._folder), *about)}.txt"

    def added_from(self, dataset: str, source: Path) -> set[str] | None:
        """The names that a folder gave when it was last added; None if it never was."""
        with suppress(FileNotFoundError):
            return set(self._record(dataset, source).read_text("utf-8", "replace").split("\n"))
        return None

    def note_added(self, dataset: str, source: Path, names: Iterable[str]) -> None:
        self._prepared()
        fs.write_atomically(self._record(dataset, source), "\n".join(names).encode(), durable=False)

    def _record(self, dataset: str, source: Path) -> Path:
        real, project = source.resolve(), self._folder.parent
        place = real.relative_to(project) if real.is_relative_to(project) else real
        return self._folder / f"added-{key_of(dataset, place.as_posix())}"

    def _prepared(self) -> Path:
        if self._folder.is_symlink():  # a cloned project could lead anywhere
            raise UsageError(f"{self._folder} is a link.", hint="Delete it.")
        if not os.path.lexists(self._folder / ".gitignore"):
            fs.write_atomically(self._folder / ".gitignore", b"*\n", durable=False)
        return self._folder
