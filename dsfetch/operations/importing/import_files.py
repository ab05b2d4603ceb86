"""`import`: files that were obtained some other way."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.archives.parts import parts_beside
from dsfetch.arguments import as_list, existing_path
from dsfetch.catalog.cache_keys import variants_of
from dsfetch.catalog.index import INDEX_FILE, Index, is_index, parse_index
from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.fetching.cache_status import cache_status_of
from dsfetch.fs import StrPath
from dsfetch.model import UNREGISTERED, Entry, FileSpec
from dsfetch.operations.importing import bundles
from dsfetch.operations.importing.as_url import import_as_url
from dsfetch.operations.importing.recognise import IMPORT_ARCHIVE, OWN_DATA, Find, Recogniser
from dsfetch.redaction import without_secrets
from dsfetch.session import Session
from dsfetch.text import some

_DAMAGE_LISTED = 20
_HUB_CACHE = re.compile(r"(.*[/\\])?(datasets|models)--\w[\w.-]*[/\\]", re.ASCII)


class Imported(NamedTuple):
    path: str
    dataset: str
    file: str  # the registered file that it is, or that it is the content of
    content_only: bool
    new: bool


@dataclass
class ImportReport:
    imported: list[Imported] = field(default_factory=list)
    missing: dict[str, list[str]] = field(default_factory=dict)  # by dataset; empty if complete
    rejected: list[tuple[str, DataError]] = field(default_factory=list)

    def raise_for_rejected(self) -> None:
        if self.rejected:
            errors = [error for _, error in self.rejected]
            hints = dict.fromkeys(error.hint for error in errors if error.hint)
            raise DataError("\n".join(error.message for error in errors), hint="\n".join(hints))


@local_errors()
def import_files(
    paths: StrPath | Iterable[StrPath], *, url: str | None = None, cache: StrPath | None = None
) -> ImportReport:
    """Take in files, folders, archives and bundles, recognised by content.

    With `url`, one file is taken as what that URL holds, for every script that asks for it.
    Raises DataError if a path holds nothing that is recognised, after taking in the rest.
    """
    with Session({"cache": cache}) as session:
        report = import_paths(session, as_list(paths), url)
    report.raise_for_rejected()
    return report


def import_paths(session: Session, names: list[str], url: str | None = None) -> ImportReport:
    paths = [existing_path(name) for name in names]
    report = ImportReport()
    recogniser = Recogniser(session)
    if url is not None:
        if len(paths) != 1:
            raise UsageError("--url names one file.", hint="Import each file with its own URL.")
        if import_as_url(session, recogniser, paths[0], url):
            shown = without_secrets(url).url
            report.imported.append(Imported(str(paths[0]), UNREGISTERED, shown, False, True))
    for path in paths if url is None else ():
        try:
            with session.blobs.grouping():
                if path.is_dir():
                    _import_folder(session, recogniser, path)
                elif bundles.is_bundle(str(path)):
                    _import_bundle(session, recogniser, str(path))
                elif len(parts := parts_beside(path)) > 1:
                    _import_parts(recogniser, path, parts)
                elif not recogniser.take_in(str(path), thorough=True):
                    raise recogniser.why_not(str(path))
        except DataError as exc:
            report.rejected.append((str(path), exc))
    seen: dict[str, tuple[Entry, list[FileSpec]]] = {}
    for label, match, is_new in recogniser.finds:
        report.imported.append(
            Imported(label, match.entry.full_name, match.file.name, match.is_content, is_new)
        )
        seen.setdefault(match.entry.full_name, (match.entry, []))[1].append(match.file)
    for entry, files in seen.values():
        report.missing |= missing_files(session, entry, {file.name for file in files})
    return report


def missing_files(session: Session, entry: Entry, names: set[str]) -> dict[str, list[str]]:
    """What is still lacking of each variant that the files called `names` belong to."""
    missing = {}
    for dataset in variants_of(entry):
        if mine := names.intersection(file.name for file in dataset.files):
            names = names - mine
            levels = cache_status_of(session, dataset)
            wanted = [file for file in dataset.files if not file.optional or file.name in mine]
            missing[dataset.label] = [file.name for file in wanted if not levels[file.name]]
    return missing


def _import_parts(recogniser: Recogniser, path: Path, parts: list[Path]) -> None:
    """A part may be pinned itself. If not, the archive that it belongs to may be."""
    with suppress(DataError):
        if recogniser.take_in(str(path), thorough=True):
            return
    if not recogniser.take_in_joined(parts):
        raise DataError(
            f"{path} is a part of an archive that holds no file of any registered dataset.",
            hint="Check that no part is missing. If it is your own data: dsfetch add NAME PARTS...",
        )


def _adopt(session: Session, recogniser: Recogniser, index: Index) -> None:
    for entry in bundles.adopt_entries(session, index):
        recogniser.hold(entry)


def _import_bundle(session: Session, recogniser: Recogniser, bundle: str) -> None:
    index = bundles.read_index(bundle)
    _adopt(session, recogniser, index)
    taken = bundles.take_files(session, bundle, index)
    for path, (digest, is_new) in taken.items():
        matches = session.pins.matches(digest)
        recogniser.finds += [Find(f"{bundle}/{path}", match, is_new) for match in matches]
    if lost := [path for path in index.files if path not in taken]:
        raise DataError(
            f"{bundle} is damaged or cut off. Lost: {some(lost, _DAMAGE_LISTED)}.",
            hint="Its other files were imported. Copy it again, or bundle only what was lost.",
        )


def _import_hub_caches(session: Session, recogniser: Recogniser, folders: list[Path]) -> None:
    from dsfetch.operations.importing.hub_cache import take_snapshots

    lost = []
    for folder in folders:
        for snapshot in take_snapshots(session, folder):
            recogniser.finds += snapshot.finds
            lost += snapshot.damaged
    if lost:
        raise DataError(
            f"These files do not have their hashes: {some(lost, _DAMAGE_LISTED)}.",
            hint="The others were imported. Get these again, with `dsfetch get hf://...`.",
        )


def _import_folder(session: Session, recogniser: Recogniser, folder: Path) -> None:
    found, damage, unknown = False, [], set[str]()
    data = index.read_bytes() if (index := folder / INDEX_FILE).is_file() else b""
    if is_a_bundle := is_index(data):  # untarred, or a mirror
        _adopt(session, recogniser, parse_index(data, str(index)))
    found_bundles, hub_caches = [], dict[str, None]()
    staging = str(session.cache.home / "staging")
    with progress.bar(f"Searching {folder}", None, unit=" files") as advance:
        for entry in fs.walk(folder):
            advance(1)
            if staging in entry.path:
                continue
            if (inside := _HUB_CACHE.match(entry.path)) and os.path.isdir(f"{inside[0]}snapshots"):
                hub_caches[inside[0]] = None
                continue
            try:
                if entry.name.endswith(".tar") and bundles.is_bundle(entry.path):
                    found_bundles.append(entry.path)
                elif recogniser.take_in(entry.path, thorough=False, by_name=not is_a_bundle):
                    found = True
                elif session.pins.same_name(entry.name):
                    raise recogniser.why_not(entry.path)
                elif entry.name.lower().endswith((".7z", ".rar")):
                    damage.append(f"{entry.path} was not searched. To search it, import it alone.")
                else:
                    unknown.add(entry.name)
            except DataError as exc:
                # A broken file that has nothing to do with us is not our business.
                if session.pins.same_name(entry.name):
                    damage.append(exc.message)
            except (PermissionError, FileNotFoundError) as exc:
                if exc.filename != entry.path:
                    raise
                progress.warn(f"Skipped {entry.path}: {exc.strerror}.")
    for bundle in found_bundles:
        _import_bundle(session, recogniser, bundle)
    if hub_caches:
        _import_hub_caches(session, recogniser, list(map(Path, hub_caches)))
    if not found and not found_bundles and not hub_caches:
        lines = [f"{folder} holds no file of any registered dataset.", *damage[:_DAMAGE_LISTED]]
        needs = recogniser.archives_needed(sorted(unknown))
        hint = f"{IMPORT_ARCHIVE}\n{OWN_DATA}" if needs else OWN_DATA
        raise DataError("\n".join(lines + needs), hint=hint)
    for message in damage[:_DAMAGE_LISTED]:
        progress.warn(message)
