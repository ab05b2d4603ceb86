"""What the user is told about downloads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from dsfetch.errors import DataError, DsfetchError, UnavailableError
from dsfetch.redaction import without_secrets
from dsfetch.text import human_duration, human_size, some
from dsfetch.transfer import advice
from dsfetch.transfer.policy.download import Download, Phase
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.replies import Cause, Fault, Kind
from dsfetch.transfer.urls import short_name


def success(download: Download, size: int) -> str:
    used = (s.host.name for s in download.sources if s.delivered and not s.is_wrong)
    names = list(dict.fromkeys(map(short_name, used)))
    return f"Got {download.file.name} ({human_size(size)}){f' from {some(names)}' * bool(names)}."


class DownloadError(UnavailableError):
    """One file's failure. Its hint has a step for each cause."""

    causes: frozenset[Cause] = frozenset()
    steps: Sequence[str] = ()  # beside those for its causes
    url_for_a_browser = ""


def failure(
    download: Download, kept_copy: Path | None, first_sha256: str, now: float
) -> DsfetchError:
    file, retry_budget = download.file, download.retry_budget
    failed = [(source, fault) for source in download.sources if (fault := source.fault)]
    faults = {source.label: _with_pause(fault, source, now) for source, fault in failed}
    lines = advice.describe(faults)
    if now >= retry_budget.deadline and any(source.is_in_use for source in download.sources):
        lines += f"\nNothing arrived for {human_duration(now - retry_budget.progress_at)}."
        lines += " To wait longer, use --wait."
    if any(fault.kind is Kind.WRONG for _, fault in failed):
        pin = f"{file.pin}" if file.hashes else "size given"
        start = file.sha256_start
        wanted = f"with a sha256 that starts with {start.hex}" if start else f"as pinned ({pin})"
        if first_sha256:
            wanted = f"as its first download pinned it (sha256:{first_sha256})"
            lines += "\nIf you remove its dataset with `dsfetch rm`, that pin is forgotten."
        kept = f"\nThe last bad copy is kept at {kept_copy}" if kept_copy else ""
        return DataError(f"No mirror has {file.name} {wanted}:{lines}{kept}")
    causes, steps = advice.causes_of(faults), advice.own_steps(faults)
    hint = "\n".join(steps + advice.steps_for(causes))
    error = DownloadError(f"Could not download {file.name}:{lines}", hint=hint)
    error.causes, error.steps = causes, steps
    if causes & advice.FOR_A_BROWSER:
        # Best is the first URL that may work elsewhere, and is not a lab's own mirror.
        hopeful = advice.FOR_A_BROWSER | advice.OF_THIS_MACHINE
        source, _ = min(failed, key=lambda f: (f[1].cause not in hopeful, bool(f[0].route.by_hash)))
        error.url_for_a_browser = without_secrets(source.route.url).url
    return error


def waiting(downloads: Iterable[Download], waited: float, now: float) -> str:
    """For whom a run waits, why, and until when. Nothing if it does not wait for a host."""
    download = next((one for one in downloads if one.phase is Phase.FETCHING), None)
    if download is None:
        return ""
    reasons = {
        short_name(source.host.name): _reason(source, now)
        for source in download.sources
        if source.is_live(download.retry_budget) and source.group <= download.open_group
    }
    alike: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        alike.setdefault(reason, []).append(name)
    hosts = some([f"{some(names, 3)} ({reason})" for reason, names in alike.items()], 3)
    message = f"Waiting for {hosts}. Nothing has arrived for {human_duration(waited)}."
    if math.isfinite(left := download.retry_budget.deadline - now):
        message += f" Trying for another {human_duration(max(left, 0))} (--wait)."
    return message if reasons else ""


def _reason(source: Source, now: float) -> str:
    host = source.host
    if host.fault and host.paused_until > now:
        return f"{host.fault.reason}; it asks to wait {human_duration(host.paused_until - now)}"
    fault = source.failures.fault if source.failures.count else host.failures.fault
    return fault.reason if fault and source.strikes else "no answer yet"


def _with_pause(fault: Fault, source: Source, now: float) -> Fault:
    if (left := source.host.paused_until - now) < 1:
        return fault
    reason = f"{fault.reason}; it asks to wait {human_duration(left)}, see --wait"
    return Fault(fault.kind, reason, cause=fault.cause)
