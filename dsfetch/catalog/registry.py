"""Finding a dataset's entry. Only the entries asked for are parsed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.catalog.entry import parse_entry
from dsfetch.catalog.settings import PROJECT_FILE, SHIPPED, Settings
from dsfetch.catalog.tables import Table, read_table
from dsfetch.errors import UsageError
from dsfetch.model import Dataset, Entry, Provenance, addresses_like, loose, split_name
from dsfetch.text import nearest, some

MAIN_FOLDER = SHIPPED / "registry"
WIDER_FOLDER = MAIN_FOLDER / "wider"
# A main entry cannot gain files, since they name its folder. Its later variants are in NAME-more.
MORE = "-more"
HUBS_FOLDER, BUNDLED_FOLDER = "hubs", "bundled"  # in a cache
# All of a cache's folders of entries, strongest first. `entries` is only read.
ENTRY_FOLDERS = (HUBS_FOLDER, BUNDLED_FOLDER, "entries")
_Key = tuple[str, str]  # the loose name, and the version


class _Definition(NamedTuple):
    spelling: str  # NAME or NAME@VERSION
    where: Table | Path
    provenance: Provenance

    @property
    def path(self) -> Path:
        return self.where if isinstance(self.where, Path) else Path(self.where.source)


class Registry:
    """A version is an entry called NAME@VERSION. NAME itself may then say only `version = "V"`."""

    def __init__(self, settings: Settings, last_folders: Sequence[Path] = ()) -> None:
        self._settings = settings
        self._last_folders = last_folders
        self._parsed: dict[_Key, Entry] = {}
        self._complaints: set[str] = set()

    @cached_property
    def _definitions(self) -> dict[_Key, _Definition]:
        """The first source of each name wins."""
        found: dict[_Key, _Definition] = {}
        if project := self._settings.project:
            for name, table in project.named_tables("datasets"):
                first = found.setdefault(_key(name), _Definition(name, table, Provenance.PROJECT))
                if first.spelling != name:
                    raise table.error("", f"has the same name as {first.spelling}")
        cached = {
            folder: Provenance.HUB if folder.name == HUBS_FOLDER else Provenance.BUNDLE
            for folder in self._last_folders
            if fs.may(folder, os.R_OK) and os.path.isdir(folder)
        }
        for folder, source in (self._settings.registry_folders | cached).items():
            for file in sorted(filter(_is_entry, os.listdir(folder))):
                if (key := _key(file[:-5])) not in found:
                    found[key] = _Definition(file[:-5], folder / file, source)
        return found

    @cached_property
    def _wider(self) -> dict[_Key, str]:
        """These are looked at only when no other entry has a name."""
        names = sorted(file[:-5] for file in os.listdir(WIDER_FOLDER) if _is_entry(file))
        return {_key(name): name for name in names}

    def reload(self) -> None:
        self._settings.reload()
        self.__dict__.pop("_definitions", None)
        self._parsed.clear()

    def __contains__(self, text: str) -> bool:
        """Not counting the wider registry, whose names yield to paths, mirrors and bundles."""
        key = _key(text)
        return key in self._definitions or (not key[1] and bool(self.versions(text)))

    def knows(self, text: str) -> bool:
        return text in self or _key(text) in self._wider

    def __iter__(self) -> Iterator[Entry]:
        return self.entries([*self.names(), *self.wider_names()])

    def entries(self, names: Iterable[str], *, with_files: bool = True) -> Iterator[Entry]:
        """Those that can be read, with each of their versions. The current one comes first."""
        for name in names:
            forms = [name, *(f"{name}@{version}" for version in self.versions(name))]
            entries = (self.readable(form, with_files=with_files) for form in forms)
            yield from {entry.version: entry for entry in entries if entry}.values()

    def readable(self, name: str, *, with_files: bool = True) -> Entry | None:
        """An entry, or None with a warning: one damaged entry must not stop work on others."""
        try:
            entry = self.entry(name)
            if with_files:
                iter(entry.files)
            return entry
        except (UsageError, OSError) as error:
            from dsfetch import progress

            message = error.message if isinstance(error, UsageError) else f"{error}."
            if message not in self._complaints:
                self._complaints.add(message)
                progress.warn(f"Left out {name}: {message}")
            return None

    def names(self) -> list[str]:
        """Without versions, and without the wider registry."""
        spellings = {key[0]: found.spelling for key, found in reversed(self._definitions.items())}
        return sorted(spelling.partition("@")[0] for spelling in spellings.values())

    def wider_names(self) -> list[str]:
        taken = {name for name, _ in self._definitions}
        return [name for key, name in self._wider.items() if key[0] not in taken]

    def own_names(self) -> list[str]:
        """Those with an entry or a version that was not shipped."""
        own = {key[0] for key, one in self._definitions.items() if one.path.parent != MAIN_FOLDER}
        return [name for name in self.names() if loose(name) in own]

    def versions(self, text: str) -> list[str]:
        name = _key(text)[0]
        own = (found for key, found in self._definitions.items() if key[0] == name and key[1])
        return [found.spelling.partition("@")[2] for found in own]

    def other_names(self, entry: Entry) -> list[str]:
        """How to name the other versions, and the bundles that pinned the same name differently."""
        versions = [f"{entry.name}@{v}" for v in self.versions(entry.name) if v != entry.version]
        renamed = re.compile(re.escape(entry.name[:50]) + "-[0-9a-f]{6}")
        return versions + [
            found.spelling
            for found in self._definitions.values()
            if renamed.fullmatch(found.spelling) and found.path.parent in self._last_folders
        ]

    def project_names(self) -> list[str]:
        project = self._settings.project
        names = (name for name, _ in project.named_tables("datasets")) if project else ()
        return list(dict.fromkeys(name.partition("@")[0] for name in names))

    def source(self, text: str) -> Path:
        """The file that defines a dataset."""
        return self._definition(self._find(text)).path

    def provenance(self, text: str) -> Provenance:
        return self._definition(self._find(text)).provenance

    def hides(self, shipped_name: str) -> bool:
        return self.provenance(shipped_name) not in (Provenance.MAIN, Provenance.WIDER)

    def more_variants(self, name: str) -> list[str]:
        more = name + MORE
        is_there = more not in self and _key(more) in self._wider
        return list(self.entry(more).variants) if is_there else []

    def spelt_out(self, text: str) -> str:
        """NAME-more:VARIANT for a NAME:VARIANT that is there. Any other text stays as it is."""
        name, version, variant = split_name(text)
        if variant and not version and name in self:
            is_own = loose(variant) in map(loose, self.entry(name).variants)
            if not is_own and loose(variant) in map(loose, self.more_variants(name)):
                return f"{name}{MORE}:{variant}"
        return text

    def entry(self, text: str) -> Entry:
        """The entry that NAME[@VERSION] means. A variant in `text` may lead to NAME-more."""
        key = self._find(text)
        if (entry := self._parsed.get(key)) is None:
            spelling, where, provenance = self._definition(key)
            table = read_table(where) if isinstance(where, Path) else where
            if "version" in table.values and not key[1]:
                table.allow("format", "version")
                if (key[0], table.text("version").casefold()) not in self._definitions:
                    raise table.error(
                        "version", f"names no entry {spelling}@{table.text('version')}"
                    )
                entry = self.entry(f"{spelling}@{table.text('version')}")
            else:
                entry = parse_entry(spelling, table, provenance)
            self._parsed[key] = entry
        return entry

    def resolve(self, name: str) -> Dataset:
        """The dataset that NAME[@VERSION][:VARIANT] means."""
        if not isinstance(name, str):
            raise TypeError(f"A dataset's name is a str, not a {type(name).__name__}.")
        return self.entry(name).choose(split_name(name)[2])

    def _definition(self, key: _Key) -> _Definition:
        if key in self._definitions:
            return self._definitions[key]
        name = self._wider[key]
        return _Definition(name, WIDER_FOLDER / f"{name}.toml", Provenance.WIDER)

    def _find(self, text: str) -> _Key:
        if (key := _key(self.spelt_out(text))) in self._definitions:
            return key
        name, version, _ = split_name(text)
        if (versions := self.versions(text)) and not version:
            return key[0], versions[-1].casefold()
        if key in self._wider:
            return key
        if version and self.knows(name):
            hint = f"Its versions: {some(versions, 20)}." if versions else "It has no versions."
            raise UsageError(f"{name} has no version {version!r}.", hint=hint)
        if os.path.exists(text):
            hint = "Use `dsfetch import` for a known dataset, or `dsfetch add` for your own."
            raise UsageError(f"{text} is a path, not a dataset's name.", hint=hint)
        raise UsageError(
            f"No dataset is named {name!r}.",
            hint=addresses_like(text)
            or f"{nearest(name, self.names() + self.wider_names())}"
            "`dsfetch list WORD` searches them all.",
        )


@cache
def shipped_entry(name: str) -> Entry | None:
    """The one with exactly this name, even if another entry has taken its place."""
    for folder, source in ((MAIN_FOLDER, Provenance.MAIN), (WIDER_FOLDER, Provenance.WIDER)):
        if (path := folder / f"{name}.toml").is_file():
            return parse_entry(name, read_table(path), source)
    return None


def _key(text: str) -> _Key:
    name, version, _ = split_name(text)
    return loose(name), version.casefold()


def _is_entry(file: str) -> bool:
    # Editors and macOS leave hidden copies, and people keep their settings beside their entries.
    is_other = file.startswith(".") or file in (PROJECT_FILE, "mirrors.toml", "pyproject.toml")
    return file.lower().endswith(".toml") and not is_other
