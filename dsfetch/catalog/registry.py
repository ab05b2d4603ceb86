"""Finding a dataset's entry. Only the entries asked for are parsed."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs
from dsfetch.catalog.entry import parse_entry
from dsfetch.catalog.lab_folder import LabFolder, Listing, Taken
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

    def __init__(
        self,
        settings: Settings,
        last_folders: Sequence[Path] = (),
        labs: Callable[[], list[LabFolder]] = list,
    ) -> None:
        """`labs` is called only for a name that a lab may have, so other names cost no more."""
        self._find_labs = labs
        self._by_name: dict[str, dict[_Key, _Definition]] = {}
        self._settings = settings
        self._last_folders = last_folders
        self._parsed: dict[_Key, Entry] = {}
        self._complaints: set[str] = set()
        self._on_labs: list[tuple[LabFolder, Listing]] | None = None

    @cached_property
    def _local(self) -> dict[_Key, _Definition]:
        """All but those of labs. The first source of each name wins."""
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
    def _local_by_name(self) -> dict[str, dict[_Key, _Definition]]:
        found: dict[str, dict[_Key, _Definition]] = {}
        for key, definition in self._local.items():
            found.setdefault(key[0], {})[key] = definition
        return found

    def _definitions_of(self, name: str) -> dict[_Key, _Definition]:
        """Of one loose name. A lab's replace a bundle's only when the user has taken them."""
        if (found := self._by_name.get(name)) is None:
            found = self._local_by_name.get(name, {})
            taken = self.taken(name) if self._is_unclaimed(name) else None
            if taken and not self.is_built_in(name):
                own = dict(_definitions_in(*taken))
                found = own | found | ({} if taken[1].current is None else own)
            self._by_name[name] = found
        return found

    @property
    def _definitions(self) -> dict[_Key, _Definition]:
        taken = sorted(name for lab in self.labs for name in lab.taken_names())
        names = (*self._local_by_name, *taken)
        return {key: one for name in names for key, one in self._definitions_of(name).items()}

    def _has(self, key: _Key) -> bool:
        return key in self._definitions_of(key[0])

    @cached_property
    def labs(self) -> list[LabFolder]:
        return self._find_labs()

    def is_built_in(self, text: str) -> bool:
        """NAME-more is, even if there is none yet: it would give NAME more variants."""
        name = _key(text)[0]
        names = {name, name.removesuffix(loose(MORE))}
        return (name, "") in self._wider or not names.isdisjoint(_main_names())

    def is_open_to_labs(self, text: str) -> bool:
        return self._is_unclaimed(_key(text)[0]) and not self.is_built_in(text)

    def _is_unclaimed(self, name: str) -> bool:
        others = self._local_by_name.get(name, {}).values()
        return all(one.provenance is Provenance.BUNDLE for one in others)

    def taken(self, text: str) -> tuple[LabFolder, Taken] | None:
        """The lab whose dataset of this name is in use here."""
        found = [(lab, taken) for lab in self.labs if (taken := lab.taken(_key(text)[0]))]
        return min(found, key=lambda pair: pair[1].current is None, default=None)

    def on_a_lab(self, text: str) -> tuple[LabFolder, Listing] | None:
        """The first lab that listed this name at the last look, even if it may not have it."""
        name = _key(text)[0]
        return next(((lab, found) for lab in self.labs if (found := lab.listing(name))), None)

    def on_labs(self) -> list[tuple[LabFolder, Listing]]:
        """The names that labs listed at the last look, and may have."""
        if self._on_labs is None:
            every = ((lab, listing) for lab in self.labs for listing in lab.listings())
            first: dict[str, tuple[LabFolder, Listing]] = {}
            for lab, listing in every:
                first.setdefault(loose(listing.name), (lab, listing))
            self._on_labs = [pair for name, pair in first.items() if self.is_open_to_labs(name)]
        return self._on_labs

    @cached_property
    def _wider(self) -> dict[_Key, str]:
        """These are looked at only when no other entry has a name."""
        names = sorted(file[:-5] for file in os.listdir(WIDER_FOLDER) if _is_entry(file))
        return {_key(name): name for name in names}

    def reload(self) -> None:
        self._settings.reload()
        for name in ("_local", "_local_by_name"):
            self.__dict__.pop(name, None)
        self.reload_labs()

    def reload_labs(self) -> None:
        self._by_name, self._parsed, self._on_labs = {}, {}, None

    def __contains__(self, text: str) -> bool:
        """Not counting the wider registry, whose names yield to paths, mirrors and bundles."""
        key = _key(text)
        return self._has(key) or (not key[1] and bool(self.versions(text)))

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
        taken = self._local_by_name
        return [name for key, name in self._wider.items() if key[0] not in taken]

    def own_names(self) -> list[str]:
        """Those with an entry or a version that was not shipped."""
        own = {key[0] for key, one in self._definitions.items() if one.path.parent != MAIN_FOLDER}
        return [name for name in self.names() if loose(name) in own]

    def entries_at(self, *addresses: str) -> list[Entry]:
        """Those that say they are one of `addresses`. Their long lists are not read."""
        # A cache may have thousands, so only those whose text has an address are parsed.
        marks = [max(re.split(r'[^ -~]|["\\]', text), key=len).encode() for text in addresses]
        names = {
            key[0]: one.spelling.partition("@")[0]
            for key, one in self._local.items()
            if one.provenance is not Provenance.MAIN
            if one.provenance < Provenance.MAIN or _has_any(one.path, marks)
        }
        entries = self.entries(sorted(names.values()), with_files=False)
        return [entry for entry in entries if not set(addresses).isdisjoint(entry.addresses)]

    def versions(self, text: str) -> list[str]:
        name = _key(text)[0]
        own = (found for key, found in self._definitions_of(name).items() if key[1])
        return [found.spelling.partition("@")[2] for found in own]

    def other_names(self, entry: Entry) -> list[str]:
        """How to name the other versions, and the bundles that pinned the same name differently."""
        versions = [f"{entry.name}@{v}" for v in self.versions(entry.name) if v != entry.version]
        renamed = re.compile(re.escape(entry.name[:50]) + "-[0-9a-f]{6}")
        return versions + [
            found.spelling
            for found in self._local.values()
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
                if not self._has((key[0], table.text("version").casefold())):
                    raise table.error(
                        "version", f"names no entry {spelling}@{table.text('version')}"
                    )
                entry = self.entry(f"{spelling}@{table.text('version')}")
            else:
                entry = parse_entry(spelling, table, provenance)
                if provenance is Provenance.LAB:  # it does not say what an address means
                    entry = entry._replace(addresses=())
            self._parsed[key] = entry
        return entry

    def resolve(self, name: str) -> Dataset:
        """The dataset that NAME[@VERSION][:VARIANT] means."""
        return self.entry(name).choose(split_name(name)[2])

    def _definition(self, key: _Key) -> _Definition:
        if found := self._definitions_of(key[0]).get(key):
            return found
        name = self._wider[key]
        return _Definition(name, WIDER_FOLDER / f"{name}.toml", Provenance.WIDER)

    def _find(self, text: str) -> _Key:
        if self._has(key := _key(self.spelt_out(text))):
            return key
        if (versions := self.versions(text)) and not key[1]:
            return key[0], versions[-1].casefold()
        if key in self._wider:
            return key
        raise self.unknown(text)

    def unknown(self, text: str) -> UsageError:
        (name, version, _), versions = split_name(text), self.versions(text)
        if version and self.knows(name):
            hint = f"Its versions: {some(versions, 20)}." if versions else "It has no versions."
            return UsageError(f"{name} has no version {version!r}.", hint=hint)
        if os.path.exists(text):
            hint = "Use `dsfetch import` for a known dataset, or `dsfetch add` for your own."
            return UsageError(f"{text} is a path, not a dataset's name.", hint=hint)
        names = [*self.names(), *self.wider_names(), *(one.name for _, one in self.on_labs())]
        return UsageError(
            f"No dataset is named {name!r}.",
            hint=addresses_like(text)
            or f"{nearest(name, dict.fromkeys(names))}`dsfetch list WORD` searches them all.",
        )


@cache
def shipped_entry(name: str) -> Entry | None:
    """The one with exactly this name, even if another entry has taken its place."""
    for folder, source in ((MAIN_FOLDER, Provenance.MAIN), (WIDER_FOLDER, Provenance.WIDER)):
        if (path := folder / f"{name}.toml").is_file():
            return parse_entry(name, read_table(path), source)
    return None


@cache
def _main_names() -> set[str]:
    return {_key(file[:-5])[0] for file in os.listdir(MAIN_FOLDER) if _is_entry(file)}


def _definitions_in(lab: LabFolder, taken: Taken) -> Iterator[tuple[_Key, _Definition]]:
    for version, key in taken.keys.items():
        spelling = f"{taken.name}@{version}" if version else taken.name
        yield _key(spelling), _Definition(spelling, lab.path(f"{key}.toml"), Provenance.LAB)
    if taken.current:
        source = str(lab.path(f"{taken.keys[taken.current]}.toml"))
        pointer = Table({"version": taken.current}, source)
        yield _key(taken.name), _Definition(taken.name, pointer, Provenance.LAB)


def _has_any(path: Path, marks: list[bytes]) -> bool:
    try:
        with open(path, "rb", buffering=0) as stream:
            data = stream.read()
    except OSError:
        return True  # so that its reader says why
    return any(mark in data for mark in marks)


def _key(text: str) -> _Key:
    name, version, _ = split_name(text)
    return loose(name), version.casefold()


def _is_entry(file: str) -> bool:
    # Editors and macOS leave hidden copies, and people keep their settings beside their entries.
    is_other = file.startswith(".") or file in (PROJECT_FILE, "mirrors.toml", "pyproject.toml")
    return file.lower().endswith(".toml") and not is_other
