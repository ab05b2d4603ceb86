"""Requests that must end although they have not failed."""

from __future__ import annotations

from dsfetch.transfer.policy.choosing import is_failing
from dsfetch.transfer.policy.download import Stage, Stream
from dsfetch.transfer.policy.host import Host
from dsfetch.transfer.policy.source import Standing
from dsfetch.transfer.replies import Fault, Kind


def fault_in(stream: Stream, now: float) -> Fault | None:
    """Silence for too long, or no end in sight."""
    download = stream.download
    silence = now - stream.active_at
    grace = stream.source.host.allow(download.tuning.stall_after)
    deadline = download.retry_budget.deadline
    has_just_answered = stream.stage is Stage.ANSWERED and stream.active_at >= deadline
    # A host that has never answered may only be slow, so it gets the whole timeout.
    is_late = silence >= grace and now >= deadline + grace and stream.source.host.has_answered
    is_late = is_late and not has_just_answered
    if silence >= download.tuning.timeout or is_late:
        return Fault(Kind.SILENT, f"silent for {silence:.0f} s")
    if download.size is None and stream.added > download.tuning.most_unsized:
        return Fault(Kind.WRONG, "sent over 8 GiB with no size; give the file's size")
    return None


def seems_endless(stream: Stream, now: float) -> bool:
    """Whether to try another mirror, which may tell the size, before reading on."""
    download, source, tuning = stream.download, stream.source, stream.download.tuning
    if download.size is not None or source.is_believed or stream.may_pause:
        return False
    is_open = stream.answer is not None and stream.answer.stop is None
    is_long = (
        stream.received > tuning.endless_size or now - stream.started_at > tuning.endless_after
    )
    return (is_open and is_long) and any(
        other is not source and other.is_live(download.retry_budget)
        for other in download.sources
        if not is_failing(download, other, now)
    )


def one_to_replace(host: Host, streams: list[Stream], is_wanted: bool, now: float) -> Stream | None:
    """On a host with no free connection, a request whose connection is better used anew.

    `streams` are the host's, oldest first. `is_wanted`: a file waits for its first connection.
    """
    for stream in reversed(streams) if is_wanted else ():
        is_extra = len(stream.download.streams_of(stream.source)) > 1
        if is_extra and stream.source.standing is Standing.ACTIVE and stream.is_flowing(now):
            return stream
    silence = host.silence(now)
    stall = host.probe_interval(now)
    if not host.has_delivered or any(
        not stream.received and now - stream.active_at < stall for stream in streams
    ):
        return None  # the request that was sent last may yet show that the host works
    for stream in reversed(streams):
        if now - stream.active_at < stall or stream.may_pause:
            continue
        if stream.received:
            if stream.source.can_resume and stream.source.standing is Standing.ACTIVE:
                return stream
        elif silence >= stall and stream is not streams[0]:
            return stream
    return None
