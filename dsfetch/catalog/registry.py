"""Finding a dataset's entry. Only the entries asked for are parsed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from dsfetch.catalog.entry import parse_entry
from dsfetch.catalog.settings import PROJECT_FILE, Settings
from dsfetch.catalog.tables import Table, read_table
from dsfetch.errors import UsageError
from dsfetch.model import Dataset, loose
from dsfetch.text import nearest


class Registry:
    def __init__(self, settings: Settings, last_folders: Sequence[Path] = ()) -> None:
        self._settings = settings
        self._last_folders = last_folders
        self._parsed: dict[str, Dataset] = {}

    @cached_property
    def _sources(self) -> dict[str, tuple[str, Table | Path]]:
        """Each dataset's name and where it is defined, by loose name. The first source wins."""
        sources: dict[str, tuple[str, Table | Path]] = {}
        if project := self._settings.project:
            for name, table in project.named_tables("datasets"):
                if sources.setdefault(loose(name), (name, table))[0] != name:
                    raise table.error("", f"has the same name as {sources[loose(name)][0]}")
        for folder in (
            *self._settings.registry_folders,
            *filter(os.path.isdir, self._last_folders),
        ):
            for file in sorted(os.listdir(folder)):
                if file.lower().endswith(".toml") and _is_entry(file):
                    sources.setdefault(loose(file[:-5]), (file[:-5], folder / file))
        return sources

    def reload(self) -> None:
        self.__dict__.pop("_sources", None)
        self._parsed.clear()

    def __contains__(self, name: str) -> bool:
        return loose(name.partition(":")[0]) in self._sources

    def __iter__(self) -> Iterator[Dataset]:
        return map(self.entry, self.names())

    def names(self) -> list[str]:
        return sorted(name for name, _ in self._sources.values())

    def project_names(self) -> list[str]:
        project = self._settings.project
        return [name for name, _ in project.named_tables("datasets")] if project else []

    def source(self, name: str) -> Path:
        """The file that defines a dataset."""
        source = self._sources[loose(name)][1]
        return source if isinstance(source, Path) else Path(source.source)

    def entry(self, name: str) -> Dataset:
        """A dataset with all of its variants."""
        key = loose(name)
        if key not in self._sources:
            if os.path.exists(name):
                hint = "Use `dsfetch import` for a known dataset, or `dsfetch add` for your own."
                raise UsageError(f"{name} is a path, not a dataset's name.", hint=hint)
            raise UsageError(
                f"No dataset is named {name!r}.",
                hint=f"{nearest(name, self.names())}`dsfetch list` shows them all.",
            )
        if key not in self._parsed:
            spelling, source = self._sources[key]
            table = read_table(source) if isinstance(source, Path) else source
            self._parsed[key] = parse_entry(spelling, table)
        return self._parsed[key]

    def resolve(self, name: str) -> Dataset:
        """The dataset that NAME or NAME:VARIANT means."""
        if not isinstance(name, str):
            raise TypeError(f"A dataset's name is a str, not a {type(name).__name__}.")
        name, _, variant = (name, "", "") if os.path.isabs(name) else name.partition(":")
        return self.entry(name).choose(variant)


def _is_entry(file: str) -> bool:
    # Editors and macOS leave hidden twins, and people keep their settings beside their entries.
    return not file.startswith(".") and file not in (PROJECT_FILE, "mirrors.toml", "pyproject.toml")
