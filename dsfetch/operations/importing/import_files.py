"""`import`: files that were obtained some other way."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.archives.parts import parts_beside
from dsfetch.arguments import as_list, existing_path
from dsfetch.catalog import trust
from dsfetch.catalog.cache_keys import variants_of
from dsfetch.catalog.index import INDEX_FILE, SMALL_INDEX, parse_index
from dsfetch.errors import DataError, UnavailableError, UsageError, local_errors
from dsfetch.fetching.cache_status import cache_status_of
from dsfetch.fs import StrPath
from dsfetch.mirror import bundle_files, volumes
from dsfetch.model import UNREGISTERED, Entry
from dsfetch.operations.importing.as_url import import_as_url
from dsfetch.operations.importing.bundles import BundleImporter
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


class Parts(NamedTuple):
    """Of a bundle in volumes."""

    given: list[str]
    total: int
    to_come: list[int]


@dataclass
class ImportReport:
    imported: list[Imported] = field(default_factory=list)
    missing: dict[str, list[str]] = field(default_factory=dict)  # by dataset; empty if complete
    rejected: list[tuple[str, DataError]] = field(default_factory=list)
    bundled: list[Imported] = field(default_factory=list)  # those of `imported` from bundles
    parts: list[Parts] = field(default_factory=list)
    lacks_base: list[str] = field(default_factory=list)  # datasets that need an earlier bundle

    def raise_for_rejected(self) -> None:
        if self.rejected:
            errors = [error for _, error in self.rejected]
            hints = dict.fromkeys(error.hint for error in errors if error.hint)
            raise DataError("\n".join(error.message for error in errors), hint="\n".join(hints))

    def raise_for_missing_base(self) -> None:
        if self.lacks_base:
            raise UnavailableError(
                f"The bundle was made with --since, and {some(self.lacks_base)} still lacks files "
                "that it left out.",
                hint="What came is kept. Import the earlier bundle too, or one with no --since.",
            )


@local_errors()
def import_files(
    paths: StrPath | Iterable[StrPath], *, url: str | None = None, cache: StrPath | None = None
) -> ImportReport:
    """Take in files, folders, archives and bundles, recognised by content.

    With `url`, one file is taken as what that URL holds, for every script that asks for it.
    Raises DataError if a path holds nothing that is recognised, after taking in the rest,
    and UnavailableError if a bundle needs an earlier one that has not come.
    """
    with Session({"cache": cache}) as session:
        report = import_paths(session, as_list(paths), url)
    report.raise_for_rejected()
    report.raise_for_missing_base()
    return report


def import_paths(session: Session, names: list[str], url: str | None = None) -> ImportReport:
    """`-` is a bundle on stdin."""
    session.is_importing = True
    paths = [Path(name) if name == "-" else existing_path(name) for name in names]
    report = ImportReport()
    recogniser = Recogniser(session)
    bundles = BundleImporter(session, recogniser)
    if url is not None:
        if len(paths) != 1:
            raise UsageError("--url names one file.", hint="Import each file with its own URL.")
        if import_as_url(session, recogniser, paths[0], url):
            shown = without_secrets(url).url
            report.imported.append(Imported(str(paths[0]), UNREGISTERED, shown, False, True))
    given = {path.name: path for path in paths}
    joined: set[Path] = set()  # the later parts of bundles that `split` has cut
    for name, path in zip(names, paths, strict=True) if url is None else ():
        try:
            with session.blobs.grouping():
                if name == "-" or path.is_fifo():
                    _import_stream(bundles, name, path)
                elif path.is_dir():
                    _import_folder(session, recogniser, bundles, path)
                elif path in joined:
                    continue
                elif parts := bundle_files.parts_of(path, given):
                    joined.update(parts if parts[1:] else ())
                    bundles.take_file(parts)
                elif len(parts := parts_beside(path)) > 1:
                    _import_parts(recogniser, path, parts)
                elif not recogniser.take_in(str(path), thorough=True):
                    raise recogniser.why_not(str(path))
        except DataError as exc:
            report.rejected.append((str(path), exc))
    _fill_in(report, session, recogniser.finds, bundles)
    return report


def _fill_in(
    report: ImportReport, session: Session, finds: list[Find], bundles: BundleImporter
) -> None:
    seen: dict[str, tuple[Entry, set[str]]] = {}

    def noted(find: Find) -> Imported:
        entry, file, _ = find.match
        seen.setdefault(entry.full_name, (entry, set()))[1].add(file.name)
        return Imported(find.label, entry.full_name, file.name, find.match.is_content, find.is_new)

    brought = {entry.full_name for _, entries in bundles.adopted for entry in entries}
    for bundle, item, digest, is_new in bundles.taken:
        for match in session.pins.matches(digest):
            # A built-in dataset that only happens to share a file is of no interest.
            if match.entry.full_name in brought or not trust.is_shipped(match.provenance):
                report.bundled.append(noted(Find(f"{bundle}/{item.path}", match, is_new)))
    for bundle, item, _, is_new in bundles.loose:
        name = item.path.partition("/")[2]
        report.bundled.append(Imported(f"{bundle}/{item.path}", item.dataset, name, False, is_new))
    report.imported += [*map(noted, finds), *report.bundled]
    left_out: dict[str, set[str]] = {}
    for index, entries in bundles.adopted:  # also what was lost, left out, or is in other volumes
        carried = {listed.pin for listed in index.files.values()}
        for entry in entries:
            left_out.setdefault(entry.full_name, set()).update(_names_with(entry, index.earlier))
            names = _names_with(entry, carried) | left_out[entry.full_name]
            seen.setdefault(entry.full_name, (entry, set()))[1].update(names)
    for arrival, given in bundles.arrivals.values():
        report.parts.append(Parts(given, arrival.total, arrival.to_come))
        # Until the last part, a long list of files is not read again for each one.
        for name in () if arrival.to_come else set(arrival.adopted) - seen.keys():
            if last := session.registry.readable(name):
                levels = cache_status_of(session, last.whole())
                seen[name] = last, {name for name, level in levels.items() if level}
    for name, (entry, names) in seen.items():
        missing = missing_files(session, entry, names)
        report.missing |= missing
        if any(left_out.get(name, set()).intersection(own) for own in missing.values()):
            report.lacks_base.append(name)


def _names_with(entry: Entry, pins: set[str]) -> set[str]:
    files = entry.files if pins else ()
    return {f.name for f in files for piece in (f, *f.contents) if piece.pin.hex[:64] in pins}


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


def _import_stream(bundles: BundleImporter, name: str, path: Path) -> None:
    is_stdin = name == "-"
    if is_stdin and progress.is_terminal(sys.stdin):
        raise UsageError(
            "`import -` reads a bundle from a pipe, and not from a terminal.",
            hint="Name a file, or add a pipe: dsfetch bundle NAME --out - | dsfetch import -",
        )
    with open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as stream:
        bundles.take_stream(stream, "stdin" if is_stdin else name)


def _import_bundles(bundles: BundleImporter, found: list[list[Path]]) -> None:
    """A damaged one does not keep the others out."""
    report = ImportReport()
    for parts in found:
        try:
            bundles.take_file(parts)
        except DataError as error:
            report.rejected.append((str(parts[0]), error))
    report.raise_for_rejected()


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


def _import_folder(
    session: Session, recogniser: Recogniser, bundles: BundleImporter, folder: Path
) -> None:
    found, damage, unknown = False, [], set[str]()
    index = folder / (INDEX_FILE if (folder / INDEX_FILE).is_file() else SMALL_INDEX)
    if is_a_bundle := bundle_files.is_index_file(index):  # untarred, or a mirror
        bundles.adopt(parse_index(index.read_bytes(), str(index)))
    found_bundles: list[list[Path]] = []
    hub_caches, joined = dict[str, None](), set[str]()
    pieces: dict[str, list[Path]] = {}  # of the large files in untarred volumes
    staging = str(session.cache.home / "staging")
    with progress.bar(f"Searching {folder}", None, unit=" files") as advance:
        for entry in fs.walk(folder):
            advance(1)
            if staging in entry.path or entry.path in joined:
                continue
            if (inside := _HUB_CACHE.match(entry.path)) and os.path.isdir(f"{inside[0]}snapshots"):
                hub_caches[inside[0]] = None
                continue
            if is_a_bundle and (whole := volumes.whole_name(entry.path)):
                pieces.setdefault(whole, []).append(Path(entry))
                if not session.pins.same_name(entry.name):
                    continue
            try:
                if parts := bundle_files.starting_at(entry):
                    found_bundles.append(parts)
                    joined.update(os.path.join(os.path.dirname(entry.path), p.name) for p in parts)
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
    for own in pieces.values():
        with suppress(DataError):  # with a piece missing, the file is reported as lacking
            found |= recogniser.take_in_joined(sorted(own))
    _import_bundles(bundles, found_bundles)
    if hub_caches:
        _import_hub_caches(session, recogniser, list(map(Path, hub_caches)))
    if not found and not found_bundles and not hub_caches:
        lines = [f"{folder} holds no file of any registered dataset.", *damage[:_DAMAGE_LISTED]]
        needs = recogniser.archives_needed(sorted(unknown))
        hint = f"{IMPORT_ARCHIVE}\n{OWN_DATA}" if needs else OWN_DATA
        raise DataError("\n".join(lines + needs), hint=hint)
    for message in damage[:_DAMAGE_LISTED]:
        progress.warn(message)
