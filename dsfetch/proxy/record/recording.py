"""Turning what a run recorded into an entry of the project's dsfetch.toml."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from dsfetch import progress
from dsfetch.catalog.lookup.url_normalisation import request_key
from dsfetch.catalog.settings import PROJECT_FILE
from dsfetch.digest import key_of
from dsfetch.errors import DataError, UnavailableError
from dsfetch.fetching.holding import journal
from dsfetch.fetching.http_caching import HeaderPairs
from dsfetch.fetching.urls import file_at, name_in, pin_by_download
from dsfetch.model import Entry, FileSpec, split_name
from dsfetch.proxy.record.recorder import Recorded, Recorder
from dsfetch.redaction import only_harmless
from dsfetch.resolving import project
from dsfetch.session import Session
from dsfetch.text import human_size, plural, total_size

_LARGEST_COMPLETED = 1_000_000_000


@contextmanager
def recording(session: Session, name: str) -> Iterator[Recorder]:
    """What has been recorded is saved, however the block ends."""
    bare, version = project.checked_name(name)
    if project.in_project(session, bare) is None and bare in session.registry:
        progress.warn(f"In this project, {bare} will hide the registry's dataset of that name.")
    with session.cache.scratch():  # a cache that cannot be written fails now, not after hours
        recorder = Recorder(session)
    with journal(session, project.holder_here(session, bare, version)):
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
            file = pin_by_download(session, file_at([start.as_sent or start.url], None))
        except (UnavailableError, DataError) as error:
            progress.warn(error.message)
        else:
            if blob := session.blobs.find(file.pin):
                recorder.add_stored(start.url, {start}, file, blob)


def _save(session: Session, name: str, recorder: Recorder) -> None:
    _warn_of_gaps(recorder)
    if not recorder.files:
        progress.warn(
            f"Nothing was recorded, so {PROJECT_FILE} is unchanged. Files that "
            " the program already had in its own folder were not seen."
        )
        return
    bare, version, _ = split_name(name)
    with project.editing_alone(session):
        old = project.in_project(session, name) or Entry(bare, ())
        recorded = [one for forms in recorder.files.values() for one in _distinct(forms.values())]
        new = _merged(session, old, recorded)._replace(version=version)
        with project.saving(session, new, project.in_project(session, bare)):
            added = len(new.files) - len(old.files)
    size = total_size(file.size for file in new.files)
    progress.note(
        f"{new.full_name} now pins {plural(len(new.files), 'file')} ({size}, {added:,} new) in "
        f"{project.project_file(session)}."
    )
    progress.note("Files that the program already had in its own folder were not seen.")
    if new.manual and not old.manual:
        progress.note(
            f"Some needed a login, or are private, so {new.name} is gated. To share it, add "
            "--include-gated to `bundle`, `mirror sync` or `serve`."
        )


def _warn_of_gaps(recorder: Recorder) -> None:
    warnings = progress.FirstFew(progress.warn)
    for key, (url, reason) in recorder.left_out.items():
        if key not in recorder.files:
            warnings.say(f"Not recorded: {recorder.shown(url)}: {reason}.")
    for url in sorted(recorder.changing):
        warnings.say(f"{url} gave different bytes during this run. The last are pinned.")


def _distinct(forms: Iterable[Recorded]) -> list[Recorded]:
    """What one URL gave. Where Accept made a difference, it counts as named in Vary."""
    by_vary: dict[HeaderPairs, list[Recorded]] = {}
    for one in forms:
        by_vary.setdefault(one.vary, []).append(one)
    found = []
    for same in by_vary.values():
        if len({one.digest.sha256 for one in same}) == 1:
            found.append(max(same, key=lambda one: one.start.is_gated))
        else:
            found += (one._replace(vary=tuple(sorted({*one.vary, *one.accept}))) for one in same)
    return found


def _merged(session: Session, old: Entry, recorded: list[Recorded]) -> Entry:
    files = {file.name.casefold(): file for file in old.files}
    by_request = {
        (request_key(only_harmless(url).url), file.vary): file
        for file in old.files
        for url in file.urls
    }
    manual = old.manual
    for start, digest, headers, vary, _ in sorted(recorded, key=lambda r: (r.start.url, r.vary)):
        file = FileSpec(
            "", digest.hashes, digest.size, (start.url,), False, headers=headers, vary=vary
        )
        key = request_key(start.url)
        if (known := by_request.pop((key, vary), None) or by_request.pop((key, ()), None)) is None:
            file = file._replace(name=_free_name(start.url, vary, files))
        elif any(blob.sha256 == digest.sha256 for blob in session.blobs.candidates(known.pin)):
            file = known._replace(vary=vary, urls=file.urls if known.headers else known.urls)
        else:
            progress.warn(
                f"{start.url} has changed. It was {known.pin}, and is now pinned as {file.pin}."
            )
            file = file._replace(name=known.name, unpack=known.unpack)
        files[file.name.casefold()] = file
        if start.is_gated and not manual:
            manual = "/".join(start.url.split("/")[:3]) + "/"
    return old._replace(files=tuple(files.values()), manual=manual)


def _free_name(url: str, vary: HeaderPairs, taken: dict[str, FileSpec]) -> str:
    host, last = (urlsplit(url).hostname or "").replace(":", "_"), name_in(url)
    name = f"{host}/{last}"
    return f"{host}/{key_of(url, *vary)[:8]}-{last}" if name.casefold() in taken else name
