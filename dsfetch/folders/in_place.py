"""A dataset whose folder is the user's own: finding it, and saying what has become of it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dsfetch import progress
from dsfetch.errors import DataError, DsfetchError, UnavailableError
from dsfetch.fetching.cache_status import CacheStatus, cache_status_of
from dsfetch.model import Dataset, Entry, FileSpec
from dsfetch.session import Session
from dsfetch.store.in_place import MISSING, Place, places_in, record_name
from dsfetch.text import plural, quoted, some

_LISTED = 10


def hashes_of(entry: Entry) -> dict[str, str]:
    return {file.name: file.hashes.get("sha256", "") for file in entry.files}


def recorded_for(session: Session, entry: Entry) -> list[Place]:
    """Only a record of the same name and exactly the same pins counts."""
    places = places_in(session.cache, entry.name)
    name = record_name(entry.name, hashes_of(entry)) if places else ""
    return [place for place in places if place.record.name == name and place.files]


def place_of(session: Session, dataset: Dataset) -> Place | None:
    """The folder that is laid out as the entry asks. Its files are not looked at."""
    for place in recorded_for(session, dataset.entry):
        archives = set(place.about.archives)
        if not any(f.subfolder or (f.unpack and f.name in archives) for f in dataset.files):
            return place
    return None


def intact_place(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> Place | None:
    """None if the dataset's folder is to be made in the cache. Raises for a file that is lost."""
    if (place := place_of(session, dataset)) is None:
        return None
    if not (problems := place.problems(file.name for file in files)):
        return place
    if all(session.blobs.find_in_caches(file.pin) for file in files if file.name in problems):
        return None
    raise lost(dataset.entry, place, problems)


def status_to_show(session: Session, dataset: Dataset) -> dict[str, CacheStatus]:
    """A file that has changed or gone is not cached. Other commands go on to say so as an error."""
    levels = cache_status_of(session, dataset)
    if place := place_of(session, dataset):
        for file in dataset.files:
            is_only_there = all(blob.may_change for blob in session.blobs.candidates(file.pin))
            if is_only_there and place.is_known_as_lost(file.name):
                levels[file.name] = CacheStatus.ABSENT
    return levels


def confirm(dataset: Dataset, place: Place, files: Iterable[FileSpec]) -> None:
    """After reading files that `intact_place` has passed: that none has changed since."""
    if problems := place.changed_since_hashed(file.name for file in files):
        raise lost(dataset.entry, place, problems)


def check_no_other_files(session: Session, dataset: Dataset, place: Place) -> None:
    """A program that is given the folder will find all that is in it."""
    if not (others := set(unpinned_in(place))):
        return
    label = dataset.entry.full_name
    copy = f"For only the pinned files, run: dsfetch get {label} --out DIR"
    for version in places_in(session.cache, dataset.name):
        if version.folder == place.folder and (theirs := sorted(others & version.files.keys())):
            raise DataError(
                f"{place.folder} now holds another version of {dataset.name}. "
                f"{label} does not have {some(theirs, 4)}.",
                hint=copy,
            )
    progress.warn(
        f"{place.folder} also holds {plural(len(others), 'file')} that {label} does not pin: "
        f"{some(sorted(others), 4)}.\n{copy}"
    )


def unpinned_in(place: Place) -> list[str]:
    from dsfetch.folders.own_files import CLUTTER

    found: list[str] = []
    for folder, folders, files in os.walk(place.folder) if place.about.is_whole else ():
        folders[:] = [name for name in folders if name not in CLUTTER]
        prefix = f"{Path(folder).relative_to(place.folder).as_posix()}/".removeprefix("./")
        found += (prefix + n for n in files if n not in CLUTTER and prefix + n not in place.files)
    return sorted(found)


def refuse_if_lost(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> None:
    """Before a download. A disk that is not mounted must not have all its data copied here."""
    for place in recorded_for(session, dataset.entry):
        if problems := place.problems(file.name for file in files if file.name in place.files):
            raise lost(dataset.entry, place, problems)


def lost(entry: Entry, place: Place, problems: Mapping[str, str]) -> DsfetchError:
    label, folder = entry.full_name, quoted(place.folder)
    elsewhere = f"To get it from a mirror or a bundle instead, first run: dsfetch rm {label}"
    if set(problems.values()) == {MISSING} and not _has_anything(place.folder):
        return UnavailableError(
            f"{label} is pinned in place in {place.folder}, which is missing or empty. "
            f"It needs {some(list(problems), 3)}.",
            hint=f"Mount its disk. If it has moved, run: dsfetch add {label} NEW_PATH --in-place\n"
            + elsewhere,
        )
    lines = [f"{label} is pinned in place, and its files are not as they were pinned:"]
    lines += [f"  {place.location(name)} {what}" for name, what in [*problems.items()][:_LISTED]]
    lines += [f"  and {len(problems) - _LISTED:,} more"] * (len(problems) > _LISTED)
    paths = folder if place.about.is_whole else "FILE..."
    return DataError(
        "\n".join(lines),
        hint="Put the pinned files back. Or pin what is there now: "
        f"dsfetch add {entry.name}@VERSION {paths} --in-place\n{elsewhere}",
    )


def _has_anything(folder: Path) -> bool:
    try:
        return bool(os.listdir(folder))
    except OSError:
        return False
