"""Which of a file's sources to use."""

from __future__ import annotations

import math

from dsfetch.transfer.policy.download import Download, Stage
from dsfetch.transfer.policy.source import Source, Standing


def choose(download: Download, live: list[Source], now: float, is_limited: bool) -> list[Source]:
    """The sources that may start requests now, best first. More are brought in if needed."""
    if len(live) == 1:
        _recruit(download, live, now)
        return live
    is_crawling = not is_limited and crawls(download, now)
    if alone := _only_source(download, live, now, is_crawling):
        _recruit(download, [alone], now)
        return [alone]
    _open_groups(download, live, now, is_crawling)
    usable = [source for source in live if source.group <= download.open_group]
    usable.sort(key=lambda source: _rank(download, source, now))
    spare = [source for source in usable if source.standing is Standing.SPARE]

    def healthy() -> list[Source]:
        return [
            s for s in usable if s.standing is not Standing.SPARE and _is_well(download, s, now)
        ]

    while spare and not healthy():
        _recruit(download, [spare.pop(0)], now)
    well = healthy()
    is_long = not is_limited and _takes_long(download, now)
    if is_crawling or _waits_for_a_distant_host(download, well, now):
        _recruit(download, spare[:1], now)
    elif is_long:
        trusted = [s for s in spare if _is_trusted(download, s, now)]
        _recruit(download, trusted[: max(0, download.tuning.most_sources - len(well))], now)
    if not well or is_crawling or is_long:
        well = [source for source in usable if source.standing is not Standing.SPARE]
    else:
        well = healthy()
    return sorted(well, key=lambda source: -(source.speed or math.inf))


def crawls(download: Download, now: float) -> bool:
    tuning, streams = download.tuning, download.streams
    return (
        download.measured_for(now) >= tuning.speed_window
        and download.speed < tuning.crawl * max(2, len(streams))
        and download.seconds_left() > tuning.slow_if_left
        and any(stream.is_flowing(now) for stream in streams)
        and not any(stream.may_pause for stream in streams)
    )


def is_held_back(download: Download) -> bool:
    """Whether the limit is this machine or beyond the mirror, where no connection can help."""
    tuning = download.tuning
    return download.speed > tuning.fast_enough or any(
        stream.may_pause or (stream.last_read >= tuning.backlog and not stream.source.host.is_far)
        for stream in download.streams
    )


def is_failing(download: Download, source: Source, now: float) -> bool:
    """Whether to look past it, to the next group of mirrors or to one that was set aside."""
    tuning = download.tuning
    streams = download.streams_of(source)
    if any(stream.is_flowing(now) for stream in streams):
        return False
    is_connected = not streams or any(stream.stage is not Stage.CONNECTING for stream in streams)
    limit = tuning.next_group_after if is_connected else tuning.stall_after
    return (
        source.strikes >= (tuning.failing_after if source.can_resume else 1)
        or source.host.paused_until > now + tuning.short_pause
        or _silence(download, source, now) >= source.host.allow(limit)
    )


def _silence(download: Download, source: Source, now: float) -> float:
    own = min((now - stream.active_at for stream in download.streams_of(source)), default=0.0)
    return max(own, source.host.silence(now))


def _is_well(download: Download, source: Source, now: float) -> bool:
    """Whether it adds bytes, or soon will."""
    streams = download.streams_of(source)
    if any(stream.is_flowing(now) for stream in streams):
        return any(stream.is_ranged or not stream.repeated for stream in streams)
    tuning = download.tuning
    return not (
        source.strikes
        or source.host.paused_until > now + tuning.hedge_after
        or _silence(download, source, now) >= source.host.allow(tuning.hedge_after)
        or (download.arrived.total and not source.can_resume)
    )


def _is_trusted(download: Download, source: Source, now: float) -> bool:
    is_reputable = source.host.reputation.failures < download.tuning.bad_reputation
    return is_reputable and _is_well(download, source, now)


def _takes_long(download: Download, now: float) -> bool:
    tuning = download.tuning
    if download.size is None or not download.streams or is_held_back(download):
        return False
    if download.size > tuning.small:
        watched, left = tuning.first_measure, tuning.share_if_left
    else:
        watched, left = tuning.hedge_after, tuning.slow_if_left
    return download.measured_for(now) >= watched and download.seconds_left() > left


def _waits_for_a_distant_host(download: Download, well: list[Source], now: float) -> bool:
    """With many files on long links, the connections of several mirrors add up."""
    return (
        not download.streams
        and 0 < len(well) < download.tuning.most_sources
        and all(source.host.is_far and not source.host.has_slot(now) for source in well)
    )


def _only_source(
    download: Download, live: list[Source], now: float, is_crawling: bool
) -> Source | None:
    """A source is released from working alone once. The second time it must finish or die."""
    alone = download.only_source
    if alone is None:
        return None
    is_first_time = download.tried_alone.count(alone) <= 1
    if alone in live and not (is_first_time and (is_crawling or is_failing(download, alone, now))):
        return alone
    if alone.is_in_use and not is_first_time:
        alone.become(Standing.DEAD)
    download.use_alone(None)
    return None


def _open_groups(download: Download, live: list[Source], now: float, is_crawling: bool) -> None:
    while later := [source.group for source in live if source.group > download.open_group]:
        current = (source for source in live if source.group <= download.open_group)
        hopeful = [source for source in current if not is_failing(download, source, now)]
        all_tried = all(source.standing is not Standing.SPARE for source in hopeful)
        if hopeful and not (is_crawling and all_tried):
            return
        download.widen(min(later))
        if hopeful:
            return


def _rank(download: Download, source: Source, now: float) -> tuple[object, ...]:
    host = source.host
    speed, failures = host.reputation
    return (
        not _is_well(download, source, now),
        source.group,
        bool(host.name),
        round(failures) > 0,
        -round(math.log2(speed)),  # hosts of nearly equal speed keep the entry's order
    )


def _recruit(download: Download, sources: list[Source], now: float) -> None:
    for source in sources:
        if source.standing is Standing.SPARE:
            source.become(Standing.ACTIVE)
            download.note_recruit(now)
