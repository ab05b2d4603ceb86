"""Turning what a run recorded into an entry of the project's dsfetch.toml."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from dsfetch import progress
from dsfetch.catalog.lookup.spellings import request_key
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.digest import key_of
from dsfetch.errors import DataError, UnavailableError
from dsfetch.model import Dataset, FileSpec, split_name
from dsfetch.proxy.record.recorder import Recorded, Recorder
from dsfetch.text import human_size, plural, total_size
from dsfetch.workspace.keeping import project
from dsfetch.workspace.keeping.holding import journal
from dsfetch.workspace.session import Session
from dsfetch.workspace.urls import file_at, name_in, pin_by_download

_LARGEST_COMPLETED = 1_000_000_000


@contextmanager
def recording(session: Session, name: str) -> Iterator[Recorder]:
    """What has been recorded is saved, however the block ends."""
    bare, version = project.checked_name(name)
    if project.in_project(session, bare) is None and bare in session.registry:
        progress.warn(f"In this project, {bare} will hide the registry's dataset of that name.")
    with session.cache.scratch():  # a cache that cannot be written fails now, not after hours
        recorder = Recorder(session)
    with journal(session, project.holder_of(session, bare, version)):
        try:
            with session.blobs.grouping(), closing(recorder):
                yield recorder
        finally:
            _save(session, name, recorder)
    if recorder.error:
        raise recorder.error


def complete(session: Session, recorder: Recorder) -> None:
    """Download the files of which the child read only a part. A replay needs them whole."""
    for key, (start, size) in list(recorder.in_part.items()):
        if key in recorder.files or start.is_gated or recorder.shown(start.url) != start.url:
            continue
        if size > _LARGEST_COMPLETED:
            reason = f"only part of its {human_size(size)} was read; `dsfetch add` can pin it all"
            recorder.leave_out({start}, reason)
            continue
        progress.note(f"The command read only part of {start.url}. Getting all {human_size(size)}.")
        try:
            file = pin_by_download(session, file_at([start.url], None))
        except (UnavailableError, DataError) as error:
            progress.warn(error.message)
        else:
            if blob := session.blobs.find(file.pin):
                recorder.add_stored(start.url, {start}, file, blob)


def _save(session: Session, name: str, recorder: Recorder) -> None:
    _warn_of_gaps(recorder)
    if not recorder.files:
        progress.warn(f"Nothing was recorded, so {PROJECT_FILE} is unchanged.")
        return
    bare, version, _ = split_name(name)
    with project.editing_alone(session):
        old = project.in_project(session, name) or Dataset(bare, ())
        new = _merged(session, old, list(recorder.files.values()))._replace(version=version)
        with project.saving(session, new, project.in_project(session, bare)):
            added = len(new.files) - len(old.files)
    size = total_size(file.size for file in new.files)
    progress.note(
        f"{new.full_name} now pins {plural(len(new.files), 'file')} ({size}, {added:,} new) in "
        f"{project.project_file(session)}."
    )
    if new.manual and not old.manual:
        progress.note(
            f"Some were fetched with a login, so {new.name} is gated. To share it, add "
            "--include-gated to `bundle`, `mirror sync` or `serve`."
        )


def _warn_of_gaps(recorder: Recorder) -> None:
    warnings = progress.FirstFew(progress.warn)
    for key, (url, reason) in recorder.left_out.items():
        if key not in recorder.files:
            warnings.say(f"Not recorded: {recorder.shown(url)}: {reason}.")
    for url in sorted(recorder.changing):
        warnings.say(f"{url} gave different bytes during this run. The last are pinned.")


def _merged(session: Session, old: Dataset, recorded: list[Recorded]) -> Dataset:
    files = {file.name.casefold(): file for file in old.files}
    by_url = {request_key(url): file for file in old.files for url in file.urls}
    manual = old.manual
    for start, digest, headers in sorted(recorded, key=lambda one: one.start.url):
        file = FileSpec("", digest.hashes, digest.size, (start.url,), False, headers=headers)
        if (known := by_url.get(request_key(start.url))) is None:
            file = file._replace(name=_free_name(start.url, files))
        elif any(blob.sha256 == digest.sha256 for blob in session.blobs.candidates(known.pin)):
            file = known
        else:
            progress.warn(
                f"{start.url} has changed. It was {known.pin}, and is now pinned as {file.pin}."
            )
            file = file._replace(name=known.name, unpack=known.unpack)
        files[file.name.casefold()] = file
        if start.is_gated and not manual:
            manual = "/".join(start.url.split("/")[:3]) + "/"
    return old._replace(files=tuple(files.values()), manual=manual)


def _free_name(url: str, taken: dict[str, FileSpec]) -> str:
    host, last = (urlsplit(url).hostname or "").replace(":", "_"), name_in(url)
    name = f"{host}/{last}"
    return f"{host}/{key_of(url)[:8]}-{last}" if name.casefold() in taken else name
