"""Downloading files into the store: several at once, and each once among processes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from dsfetch import progress
from dsfetch.access import OPEN, Access
from dsfetch.catalog.trust import is_shipped
from dsfetch.error_replies import WrongReplyError
from dsfetch.errors import DataError, DsfetchError, UnavailableError
from dsfetch.fetching.advice import is_out_of_reach, way_to_a_copy, ways_to_unpinned
from dsfetch.fetching.pack_download import get_packs
from dsfetch.gating import is_known_as_public
from dsfetch.model import UNREGISTERED, Dataset, Entry, FileSpec, Route
from dsfetch.redaction import is_redacted, without_secrets
from dsfetch.session import Session
from dsfetch.text import human_size, is_web, plural, some, total_size, without_login
from dsfetch.transfer import advice
from dsfetch.transfer.disk.partial import partial_key
from dsfetch.transfer.jobs import Batch, Job, Privacy
from dsfetch.transfer.protocols.hub_logins import login_headers
from dsfetch.transfer.replies import Cause
from dsfetch.transfer.reports import DownloadError
from dsfetch.transfer.scheduler import Scheduler
from dsfetch.transfer.urls import direct_link

_OWN_LOCK_FROM = 1 << 20  # smaller files share one lock for their dataset
_MOST_ROUTES = 16
_TAKE_EVERY = 1  # seconds
_FILES_LISTED = 12
_LEAVE_OUT = "To go on without a file, use --exclude."
_NEEDS_A_LOGIN = (
    "It is gated, so it may need a login in ~/.netrc. A project's mirror is asked for it only if "
    "you name that mirror with --mirror."
)


def download(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> dict[str, Job]:
    """Put `files` in the store, and return the job of each one that was downloaded.

    Where a file's contents are pinned, a dsfetch mirror's unpacked copy will do.
    """
    plan, privacy = _plan(session, dataset, files), privacy_of(session, dataset)
    sizes = [file.size for file in files]
    total = None if None in sizes else sum(filter(None, sizes))
    with session.scheduler as scheduler:
        check_space(scheduler, files)
        progress.confirm_download(dataset.label, sum(filter(None, sizes)))
        if len(files) > 1:
            progress.note(f"{dataset.label}: getting {len(files):,} files, {total_size(sizes)}.")
        with progress.bar(dataset.label if len(files) > 1 else files[0].name, total) as advance:
            first, lock_key = plan[files[0].name], _shared_lock(dataset)
            files = get_packs(session, dataset, files, first, lock_key, privacy, advance)
            batch = Batch(advance, privacy)
            jobs = _add_jobs(batch, dataset, files, plan)
            scheduler.run(batch)
            batch.jobs.clear()  # ends a cycle, so their memory is free for the next step
        failures = [(file, error) for file in files if (error := jobs[file.name].error)]
        if failures:
            failures, cause = _not_mended(session, dataset, failures, jobs, privacy)
    if failures:
        error = _explain(session, dataset, failures)
        error.hint = cause or error.hint
        is_cut_off = session.settings.offline or any(is_out_of_reach(e) for _, e in failures)
        raise _noted(session, dataset, [f for f, _ in failures], error) if is_cut_off else error
    return {name: job for name, job in jobs.items() if job.digest}


def _not_mended(
    session: Session,
    dataset: Dataset,
    failures: list[tuple[FileSpec, DsfetchError]],
    jobs: Mapping[str, Job],
    privacy: Privacy,
) -> tuple[list[tuple[FileSpec, DsfetchError]], str]:
    """Those that are not harmless differences from a pin; and what is known of the first."""
    from dsfetch.fetching.remade import Mismatch

    left, first = [], None
    for file, error in failures:
        if not (mismatch := Mismatch(session, file, jobs[file.name].wrong_routes, privacy)).mend():
            left.append((file, error))
            first = first or (mismatch if isinstance(error, DataError) else None)
    return left, first.advice() if first and not is_shipped(dataset.entry.provenance) else ""


class Order(NamedTuple):
    dataset: Dataset
    files: Sequence[FileSpec]
    plan: Mapping[str, list[list[Route]]]  # each file's routes, by its name


def download_together(
    session: Session,
    orders: Sequence[Order],
    take: Callable[[list[dict[str, Job]]], None],
    scheduler: Scheduler | None = None,
) -> None:
    """Download for several datasets at once. A file that fails stops no other.

    `take` gets each order's jobs by name: now and then, and at the end, however that comes.
    """
    sizes = [file.size for order in orders for file in order.files]
    if not sizes:
        return
    total = sum(filter(None, sizes))
    with scheduler or session.scheduler as scheduler:
        check_space(scheduler, [file for order in orders for file in order.files])
        progress.confirm_download("The list", total)
        progress.note(f"Getting {plural(len(sizes), 'file')}, {total_size(sizes)}.")
        with progress.bar("Downloading", None if None in sizes else total) as advance:
            batches = [Batch(advance, privacy_of(session, order.dataset)) for order in orders]
            jobs = [_add_jobs(batch, *order) for batch, order in zip(batches, orders, strict=True)]
            try:
                for batch in batches:
                    batch.notes = batches[0].notes
                    scheduler.submit(batch)
                for batch in batches:
                    while not batch.done.wait(_TAKE_EVERY):
                        take(jobs)
                    if batch.fatal:
                        raise batch.fatal
            finally:
                for batch in (unfinished := [one for one in batches if not one.done.is_set()]):
                    scheduler.cancel(batch)
                for batch in unfinished:
                    batch.done.wait(_TAKE_EVERY)  # while it saves what has arrived
                take(jobs)


def check_space(scheduler: Scheduler, files: Sequence[FileSpec]) -> None:
    unpacked = sum(part.size or 0 for file in files if file.unpack for part in file.contents)
    scheduler.lifecycle.check_space(files, unpacked)


def tiers_for(session: Session, entry: Entry, file: FileSpec) -> list[list[Route]]:
    """The routes that may be used now."""
    mirrors = session.mirrors
    tiers = mirrors.tiers(entry, file, fallback=mirrors.fallback)
    if session.settings.offline:
        tiers = [[route for route in tier if route.url.startswith("file:")] for tier in tiers]
    elif entry.manual:  # its own site is no use without a login
        credentials = session.credentials
        tiers = [
            [r for r in tier if r.by_hash or r.url.startswith("file:") or credentials.can_log_in(r)]
            for tier in tiers
        ]
    return list(filter(None, tiers))


def privacy_of(session: Session, dataset: Dataset) -> Privacy:
    """Whatever is sent a login counts as needing it. Only a hub gets one for all its files."""
    gated = session.cache.gated_access
    if dataset.entry.is_marked_gated:
        return Privacy(gated)
    if is_known_as_public(dataset.entry, dataset.files):
        return Privacy()
    by_repository: dict[str, bool] = {}

    def after_login(url: str) -> Access:

        if url != without_login(url) or without_secrets(url).secrets or not login_headers(url):
            return gated
        if (repository := "/".join(url.split("/")[:6])) not in by_repository:
            api = session.api_client({"retries": 1})
            by_repository[repository] = api.is_closed_to_others(direct_link(url))
        return gated if by_repository[repository] else OPEN

    return Privacy(OPEN, after_login)


def _plan(
    session: Session, dataset: Dataset, files: Sequence[FileSpec]
) -> dict[str, list[list[Route]]]:
    plan = {file.name: tiers_for(session, dataset.entry, file) for file in files}
    named = session.mirrors.named
    firsts = [tiers[0][0].url for tiers in plan.values() if tiers]
    elsewhere = [url for url in firsts if not any(mirror.claims(url) for mirror in named)]
    if servers := session.mirrors.servers:  # one that is down has said so
        is_down = any(session.gateways.is_down(server.url) for server in servers)
        elsewhere = [url for url in elsewhere if not (is_down or session.gateways.offers(url))]
    if (
        named
        and dataset.name != UNREGISTERED
        and not all(url.startswith("file:") for url in elsewhere)
    ):
        part = "" if len(elsewhere) == len(files) else f"{plural(len(elsewhere), 'file')} of "
        progress.warn(
            f"{_asked_for(session)} has no copy of {part}{dataset.label}. Trying other mirrors."
        )
    if unreachable := [file for file in files if not plan[file.name]]:
        raise _noted(session, dataset, unreachable, _out_of_reach(session, dataset, unreachable))
    return plan


def _add_jobs(
    batch: Batch, dataset: Dataset, files: Sequence[FileSpec], plan: Mapping[str, list[list[Route]]]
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


def _noted(
    session: Session, dataset: Dataset, files: list[FileSpec], error: DsfetchError
) -> DsfetchError:
    from dsfetch.fetching.misses import NOTED, Misses

    if isinstance(error, UnavailableError) and Misses(session).of_files(dataset, files):
        error.hint += f"\n{NOTED}"
    elif dataset.name != UNREGISTERED and (step := way_to_a_copy(session, files[0])):
        error.hint = step
    return error


def _explain(
    session: Session, dataset: Dataset, failures: list[tuple[FileSpec, DsfetchError]]
) -> DsfetchError:
    file, worst = max(failures, key=lambda failure: failure[1].exit_code)
    others = [other.name for other, _ in failures if other is not file]
    message = worst.message + (f"\nThese also failed: {some(others)}." if others else "")
    if isinstance(worst, WrongReplyError):
        return DataError(message, hint=worst.hint + f"\n{_LEAVE_OUT}" * bool(dataset.asked))
    if isinstance(worst, DataError):
        hint = (
            "If a proxy or a login page is in the way, try another network or --mirror. If the "
            "file has changed at its source and you trust that, pin the new hash."
        )
        if dataset.asked:
            hint = (
                "The listing may be wrong, or a proxy may be in the way. Try --update or --mirror."
                f"\n{dataset.entry.notes} {_LEAVE_OUT}"
            )
        return DataError(message, hint=hint)
    causes = frozenset[Cause]().union(
        *(e.causes for _, e in failures if isinstance(e, DownloadError))
    )
    if dataset.entry.manual and not causes <= advice.OF_THIS_MACHINE:
        return UnavailableError(message, hint=_manual_steps(dataset, [f for f, _ in failures]))
    own = (step for _, e in failures if isinstance(e, DownloadError) for step in e.steps)
    steps = [*dict.fromkeys(own), *advice.steps_for(causes)]
    if Cause.NOT_IN_FOLDER in causes:
        steps.append(f"A folder that is a mirror holds {dataset.name}/FILE.")
    if dataset.entry.gated and causes - advice.OF_THIS_MACHINE:
        steps.insert(0, _NEEDS_A_LOGIN)
    if Cause.GONE in causes and dataset.asked:
        steps.append("Its listing may be out of date. Try --update.")
    if dataset.asked and causes & {Cause.GONE, Cause.FORBIDDEN, Cause.WEB_PAGE}:
        steps.append(_LEAVE_OUT)
    if dataset.name == UNREGISTERED:
        if Cause.GONE in causes:
            steps.append("The host has no such file. Check the URL.")
        if file.hashes and causes & advice.FOR_A_BROWSER:
            steps.append("For a file that you save with a browser, run: dsfetch add NAME PATH")
        elif not file.hashes and is_web(file.urls[0]) and causes - {Cause.GONE}:
            steps += ways_to_unpinned(session, file.urls[0])
    else:
        if causes - advice.OF_THIS_MACHINE and not session.mirrors.named:
            steps.append("Another mirror may have it: see `dsfetch mirror list`, and use --mirror.")
        steps.append(_by_hand(dataset, failures))
    error = UnavailableError(message, hint="\n".join(steps))
    error.__cause__ = worst
    return error


def _by_hand(dataset: Dataset, failures: list[tuple[FileSpec, DsfetchError]]) -> str:
    urls = [
        (file, error.url_for_a_browser)
        for file, error in failures
        if isinstance(error, DownloadError) and error.url_for_a_browser
    ]
    if not all(file.urls for file, _ in failures):
        return "If someone can give you the files or a bundle, run: dsfetch import PATH"
    if len(urls) < len(failures):
        return (
            f"If you can get the files another way (`dsfetch info {dataset.label}` has the URLs), "
            "run: dsfetch import PATH"
        )
    lines = ["To go on by hand, save these with a browser, on any machine:"]
    for file, url in urls[:_FILES_LISTED]:
        lines += [f"  {file.name} ({human_size(file.size)})", f"    {url}"]
    if (rest := len(urls) - _FILES_LISTED) > 0:
        lines.append(f"  and {rest:,} more: dsfetch info {dataset.label} --json")
    return "\n".join([*lines, "Then run: dsfetch import PATH  (it checks each file's hash)"])


def _out_of_reach(session: Session, dataset: Dataset, files: list[FileSpec]) -> UnavailableError:
    """The error for files that have no usable URL: what they are, and where to get them."""
    offline = session.settings.offline
    if dataset.entry.manual and (offline or session.mirrors.fallback):
        message = f"{dataset.label} needs a login, and is not in the cache."
        return UnavailableError(message, hint=_manual_steps(dataset, files))
    has_urls = any(not is_redacted(url) for file in files for url in file.urls)
    if not has_urls:
        reason = "its entry gives no URL" + " that works without a key" * any(f.urls for f in files)
    else:
        reason = "you are offline" if offline else f"{_asked_for(session)} has no copy"
    subject = "This command" if dataset.name == UNREGISTERED else dataset.label
    lines = [f"{subject} needs {plural(len(files), 'file')}, and {reason}:"]
    for file in files[:_FILES_LISTED]:
        lines.append(f"  {file.name} ({human_size(file.size)})")
        lines += [f"    {url}" for url in _one_for_each_region(session, dataset.entry, file)]
    if len(files) > _FILES_LISTED:
        lines.append(
            f"  and {len(files) - _FILES_LISTED:,} more: dsfetch info {dataset.label} --json"
        )
    if dataset.name == UNREGISTERED:
        if files[0].hashes or not is_web(files[0].urls[0]):
            hint = "Run the command with a network, or with --mirror FOLDER."
        else:
            ways = ways_to_unpinned(session, files[0].urls[0])
            hint = "\n".join(
                [
                    "Run the command with a network." if offline else "Leave out --no-fallback.",
                    *ways,
                ]
            )
    elif not has_urls:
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


def _one_for_each_region(session: Session, entry: Entry, file: FileSpec) -> list[str]:
    """A file's best URL in China, and its best elsewhere."""
    best: dict[bool, str] = {}
    for url in session.mirrors.urls(entry, file):
        mirror = session.mirrors.claimant(url)
        best.setdefault(bool(mirror and mirror.region == "cn"), url)
    return list(best.values())


def _manual_steps(dataset: Dataset, files: list[FileSpec]) -> str:
    from dsfetch.sources.services import parse_address

    if address := dataset.entry.addresses and parse_address(dataset.entry.addresses[0]):
        return (
            f"It is gated or private. Get access at {dataset.entry.manual}\n{address.service.login}"
        )
    listing = "".join(
        f"\n     {file.name} ({human_size(file.size)})" for file in files[:_FILES_LISTED]
    )
    if len(files) > _FILES_LISTED:
        listing += (
            f"\n     and {len(files) - _FILES_LISTED:,} more: dsfetch info {dataset.label} --json"
        )
    return (
        f"1. Sign in at {dataset.entry.manual}\n2. Save these files:{listing}\n"
        "3. Run: dsfetch import PATH  (the files, or their folder)\n"
        f"{dataset.entry.notes}".rstrip()
    )


def _asked_for(session: Session) -> str:
    preferred = next(session.settings.preferences, [])
    return "--mirror " + ", ".join(without_secrets(one.name).url for one in preferred)
