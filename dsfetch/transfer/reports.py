"""What the user is told about downloads."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

from dsfetch.errors import DataError, DsfetchError, UnavailableError
from dsfetch.text import human_duration, human_size, some
from dsfetch.transfer.faults import Kind
from dsfetch.transfer.policy.download import Download, Phase
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.urls import short_name


def success(download: Download, size: int) -> str:
    used = (s.host.name for s in download.sources if s.delivered and not s.is_wrong)
    names = list(dict.fromkeys(map(short_name, used)))
    return f"Got {download.file.name} ({human_size(size)}){f' from {some(names)}' * bool(names)}."


def failure(download: Download, kept_copy: Path | None, now: float) -> DsfetchError:
    file, patience = download.file, download.patience
    faults = [(source, fault) for source in download.sources if (fault := source.fault)]
    lines = "".join(f"\n  {s.label}: {fault.reason}{_pause_of(s, now)}" for s, fault in faults)
    if now >= patience.deadline and any(source.is_in_use for source in download.sources):
        lines += f"\nNothing arrived for {human_duration(now - patience.progress_at)}."
        lines += " To wait longer, use --wait."
    if not any(fault.kind is Kind.WRONG for _, fault in faults):
        return UnavailableError(f"Could not download {file.name}:{lines}")
    pin = f"{file.pin}" if file.hashes else "size given"
    kept = f"\nThe last bad copy is kept at {kept_copy}" if kept_copy else ""
    return DataError(f"No mirror has {file.name} as pinned ({pin}):{lines}{kept}")


def waiting(downloads: Iterable[Download], waited: float, now: float) -> str:
    """For whom a run waits, why, and until when. Nothing if it does not wait for a host."""
    download = next((one for one in downloads if one.phase is Phase.FETCHING), None)
    if download is None:
        return ""
    reasons = {
        short_name(source.host.name): _reason(source, now)
        for source in download.sources
        if source.is_live(download.patience) and source.group <= download.open_group
    }
    hosts = some([f"{name} ({reason})" for name, reason in reasons.items()], 3)
    message = f"Waiting for {hosts}. Nothing has arrived for {human_duration(waited)}."
    if math.isfinite(left := download.patience.deadline - now):
        message += f" Trying for another {human_duration(max(left, 0))} (--wait)."
    return message if reasons else ""


def _reason(source: Source, now: float) -> str:
    host = source.host
    if host.fault and host.paused_until > now:
        return f"{host.fault.reason}; it asks to wait {human_duration(host.paused_until - now)}"
    fault = source.failures.fault if source.failures.count else host.failures.fault
    return fault.reason if fault and source.strikes else "no answer yet"


def _pause_of(source: Source, now: float) -> str:
    left = source.host.paused_until - now
    return f"; it asks to wait {human_duration(left)}, see --wait" if left >= 1 else ""
