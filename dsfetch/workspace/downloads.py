"""Downloading files into the store: several at once, and each once among processes."""

from __future__ import annotations

from collections.abc import Sequence

from dsfetch import progress
from dsfetch.errors import DataError, DsfetchError, UnavailableError
from dsfetch.model import UNREGISTERED, Dataset, FileSpec, Route
from dsfetch.text import human_size, plural, some, total_size, without_login
from dsfetch.transfer.disk.partial import partial_key
from dsfetch.transfer.jobs import Batch, Job
from dsfetch.transfer.protocols.credentials import Credentials
from dsfetch.transfer.scheduler import Scheduler
from dsfetch.workspace.detours import get_as_content, get_packs
from dsfetch.workspace.session import Session

_OWN_LOCK_FROM = 1 << 20  # smaller files share one lock for their dataset
_MOST_ROUTES = 16
_FILES_LISTED = 12


def download(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> dict[str, Job]:
    """Put `files` in the store, and return the job of each one that was downloaded.

    Where a file's contents are pinned, a dsfetch mirror's unpacked copy will do.
    """
    plan = _plan(session, dataset, files)
    sizes = [file.size for file in files]
    total = None if None in sizes else sum(filter(None, sizes))
    with session.scheduler as scheduler:
        check_space(scheduler, files)
        progress.confirm_download(dataset.label, sum(filter(None, sizes)))
        if len(files) > 1:
            progress.note(f"{dataset.label}: getting {len(files):,} files, {total_size(sizes)}.")
        with progress.bar(dataset.label if len(files) > 1 else files[0].name, total) as advance:
            files = get_packs(
                session, dataset, files, plan[files[0].name], _shared_lock(dataset), advance
            )
            batch = Batch(advance)
            jobs = _add_jobs(batch, dataset, files, plan)
            scheduler.run(batch)
            batch.jobs.clear()  # ends a cycle, so their memory is free for the next step
        failures = [
            (file, error)
            for file in files
            if (error := jobs[file.name].error)
            and not get_as_content(session, file, jobs[file.name].wrong_routes)
        ]
    if failures:
        raise _explain(dataset, failures)
    return {name: job for name, job in jobs.items() if job.digest}


def check_space(scheduler: Scheduler, files: Sequence[FileSpec]) -> None:
    unpacked = sum(part.size or 0 for file in files if file.unpack for part in file.contents)
    scheduler.keeper.check_space(files, unpacked)


def tiers_for(session: Session, dataset: Dataset, file: FileSpec) -> list[list[Route]]:
    """The routes that may be used now."""
    mirrors = session.mirrors
    name = "" if dataset.name == UNREGISTERED else dataset.name
    tiers = mirrors.tiers(name, file, fallback=mirrors.fallback)
    if session.settings.offline:
        tiers = [[route for route in tier if route.url.startswith("file:")] for tier in tiers]
    elif dataset.manual:  # its own site is no use without a login
        credentials = Credentials()
        tiers = [
            [r for r in tier if r.by_hash or r.url.startswith("file:") or credentials.can_log_in(r)]
            for tier in tiers
        ]
    return list(filter(None, tiers))


def _plan(
    session: Session, dataset: Dataset, files: Sequence[FileSpec]
) -> dict[str, list[list[Route]]]:
    plan = {file.name: tiers_for(session, dataset, file) for file in files}
    named = session.mirrors.named
    firsts = [tiers[0][0].url for tiers in plan.values() if tiers]
    elsewhere = [url for url in firsts if not any(mirror.claims(url) for mirror in named)]
    if (
        named
        and dataset.name != UNREGISTERED
        and not all(url.startswith("file:") for url in elsewhere)
    ):
        part = "" if len(elsewhere) == len(files) else f"{plural(len(elsewhere), 'file')} of "
        progress.warn(
            f"{_asked_for(session)} has no copy of {part}{dataset.label}. Trying other mirrors."
        )
    if stranded := [file for file in files if not plan[file.name]]:
        raise _out_of_reach(session, dataset, stranded)
    return plan


def _add_jobs(
    batch: Batch, dataset: Dataset, files: Sequence[FileSpec], plan: dict[str, list[list[Route]]]
) -> dict[str, Job]:
    """Each file's job, by name. Files with the same bytes share a job, and their routes."""
    jobs: dict[str, Job] = {}
    by_key: dict[str, Job] = {}
    for file in files:
        key, groups = partial_key(file), plan[file.name]
        if job := by_key.get(key):
            if sum(map(len, job.groups)) < _MOST_ROUTES:
                job.groups = [*job.groups, *(g for g in groups if g not in job.groups)]
            batch.advance(file.size or 0)
        elif len(files) == 1 or (file.size or 0) > _OWN_LOCK_FROM:
            job = by_key[key] = batch.add(file, groups, key, file.name)
        else:
            job = by_key[key] = batch.add(file, groups, _shared_lock(dataset), dataset.name)
        jobs[file.name] = job
    return jobs


def _shared_lock(dataset: Dataset) -> str:
    return f"files of {dataset.name}"


def _explain(dataset: Dataset, failures: list[tuple[FileSpec, DsfetchError]]) -> DsfetchError:
    file, worst = max(failures, key=lambda failure: failure[1].exit_code)
    others = [other.name for other, _ in failures if other is not file]
    message = worst.message + (f"\nThese also failed: {some(others)}." if others else "")
    if isinstance(worst, DataError):
        hint = (
            "If a proxy or a login page is in the way, try another network or --mirror. If the "
            "file has changed at its source and you trust that, pin the new hash."
        )
        if dataset.asked:
            hint = (
                "The listing may be wrong, or a proxy may be in the way. Try --update or --mirror."
            )
        return DataError(message, hint=hint)
    if dataset.manual:
        return UnavailableError(message, hint=_manual_steps(dataset, [f for f, _ in failures]))
    if "no such file or directory" in message:
        message += f"\nA folder that is a mirror holds {dataset.name}/FILE."
    by_hand = (
        ""
        if dataset.name == UNREGISTERED
        else (
            f"\nOr get the files another way (`dsfetch info {dataset.label}` has the URLs), then "
            "run: dsfetch import PATH"
        )
    )
    return UnavailableError(
        message, hint=f"Run the same command to resume, or try --mirror.{by_hand}"
    )


def _out_of_reach(session: Session, dataset: Dataset, files: list[FileSpec]) -> UnavailableError:
    """The error for files that have no usable URL: what they are, and where to get them."""
    offline = session.settings.offline
    if dataset.manual and (offline or session.mirrors.fallback):
        message = f"{dataset.label} needs a login, and is not in the cache."
        return UnavailableError(message, hint=_manual_steps(dataset, files))
    if not any(file.urls for file in files):
        reason = "its entry gives no URL"
    else:
        reason = "you are offline" if offline else f"{_asked_for(session)} has no copy"
    lines = [f"{dataset.label} needs {plural(len(files), 'file')}, and {reason}:"]
    for file in files[:_FILES_LISTED]:
        lines.append(f"  {file.name} ({human_size(file.size)})")
        lines += [f"    {url}" for url in session.mirrors.urls(dataset.name, file)[:3]]
    if len(files) > _FILES_LISTED:
        lines.append(
            f"  and {len(files) - _FILES_LISTED:,} more: dsfetch info {dataset.label} --json"
        )
    if dataset.name == UNREGISTERED:
        hint = "Run the command with a network, or with --mirror FOLDER."
    elif not any(file.urls for file in files):
        hint = (
            "Get the files or a bundle (`dsfetch bundle`) from someone who has them, then run: "
            "dsfetch import PATH\nOr use their mirror (`dsfetch serve`, `dsfetch mirror sync`) "
            "with --mirror URL."
        )
    else:
        start = (
            "Get them on any machine"
            if offline
            else "Leave out --no-fallback, or get them yourself"
        )
        hint = f"{start}, then run: dsfetch import PATH  (the files, or their folder)"
    return UnavailableError("\n".join(lines), hint=hint)


def _manual_steps(dataset: Dataset, files: list[FileSpec]) -> str:
    from dsfetch.hubs.services import parse_address

    if address := dataset.addresses and parse_address(dataset.addresses[0]):
        return f"It is gated or private. Get access at {dataset.manual}\n{address.service.LOGIN}"
    listing = "".join(
        f"\n     {file.name} ({human_size(file.size)})" for file in files[:_FILES_LISTED]
    )
    if len(files) > _FILES_LISTED:
        listing += (
            f"\n     and {len(files) - _FILES_LISTED:,} more: dsfetch info {dataset.label} --json"
        )
    return (
        f"1. Sign in at {dataset.manual}\n2. Save these files:{listing}\n"
        "3. Run: dsfetch import PATH  (the files, or their folder)\n"
        f"{dataset.notes}".rstrip()
    )


def _asked_for(session: Session) -> str:
    return "--mirror " + ", ".join(without_login(name) for name, _ in session.settings.preferred)
