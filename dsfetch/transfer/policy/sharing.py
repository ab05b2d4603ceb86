"""Which bytes each request is for.

A request is never told to stop at a point. It runs on until it meets bytes that are already in,
so nothing is lost when the request that was to relieve it is refused. Whatever is on its way then
is wasted, so each file has a budget for that, which is small unless a cut is sure to help.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from dsfetch.transfer.policy.choosing import crawls, is_failing
from dsfetch.transfer.policy.download import Download, Stage, Stream
from dsfetch.transfer.policy.source import Source, Standing
from dsfetch.transfer.ranges import OPEN_END, Span, subtract


class Claim(NamedTuple):
    """The missing bytes that a stream will reach before any other does."""

    start: int
    stop: int
    stream: Stream


class Cut(NamedTuple):
    """The end of a claim, for another request to take."""

    span: Span
    owner: Stream | None
    waste: float


def claims_of(download: Download, now: float) -> list[Claim]:
    fronts = []
    for stream in download.streams:
        gap = _next_gap(stream)
        if gap and gap[0] - stream.position <= download.tuning.repeat and not stream.is_quiet(now):
            fronts.append(Claim(*gap, stream))
    fronts.sort(key=lambda claim: claim.start)
    return [
        Claim(start, min([stop, *(c.start for c in fronts[at:] if c.start > start)]), stream)
        for at, (start, stop, stream) in enumerate(fronts)
    ]


def first_unclaimed(download: Download, claims: list[Claim]) -> Span | None:
    if download.size is None and claims:
        return None
    taken = [claim[:2] for claim in claims]
    gaps = download.arrived.gaps(0, download.end)
    if not (span := next((span for gap in gaps for span in subtract(gap, taken)), None)):
        return None
    # A stream that is reading bytes again can be dropped only when others cover all that it does.
    claiming = {claim.stream for claim in claims}
    behind = (s for s in download.streams if s not in claiming and s.position < span[0] and s.added)
    return span[0], min(download.end, max([span[1], *(stream.limit for stream in behind)]))


def may_start(download: Download, source: Source, claims: list[Claim], now: float) -> bool:
    """Whether `source` should make one more request, if its host has room."""
    if source.standing is not Standing.ACTIVE or now < source.ready_at(download.retry_budget):
        return False
    if (
        download.arrived.total
        and not source.can_resume
        and not _should_restart(download, source, now)
    ):
        return False
    own = download.streams_of(source)
    if not own:
        return True
    tuning, host = download.tuning, source.host
    stall = host.allow(tuning.stall_after)
    silences = [now - stream.active_at for stream in own if stream.is_quiet(now)]
    if silences and host.silence(now) >= host.allow(tuning.quiet_after):
        # It may be slow, so the first request stays. It may be cut off, so others follow, seldom.
        is_due = min(now - stream.active_at for stream in own) >= host.probe_interval(now)
        return host.has_delivered and is_due
    if not source.can_resume:
        return len(own) == 1 and max(silences, default=0) >= stall
    # The next request goes out while the last bytes of the one before are still on their way.
    busy = sum(
        claim.stop - claim.start > (claim.stream.speed or 0) * host.latency
        or _runs_on(claim, claims)
        for claim in claims
        if claim.stream.source is source
    )
    most = max(1, source.most_requests - (host.running - len(own)))
    return busy + len(silences) < most + (max(silences, default=0) >= stall)


def _runs_on(claim: Claim, claims: list[Claim]) -> bool:
    """Whether its stream will read past a few bytes that are in, to more that nobody claims."""
    download = claim.stream.download
    stop = min(claim.stream.limit, download.end, claim.stop + download.tuning.repeat)
    gaps = download.arrived.gaps(claim.stop, stop) if claim.stop < stop else []
    return bool(gaps) and all(other.start != gaps[0][0] for other in claims)


def best_cut(
    download: Download, source: Source, claims: list[Claim], now: float, is_line_full: bool
) -> Cut | None:
    """The end of a claim that `source` should take, so that both finish together."""
    if download.size is None:
        is_needed = not download.streams_of(source) and crawls(download, now)
        return Cut((download.arrived.prefix, OPEN_END), None, 0) if is_needed else None
    starts = [claim.start for claim in claims]
    unraced = (claim for claim in claims if starts.count(claim.start) == 1)
    cuts = filter(None, (_cut(download, source, claim, is_line_full) for claim in unraced))
    return max(cuts, key=lambda pair: pair[0], default=(0, None))[1]


def cut_at(download: Download, position: int, now: float) -> Cut | None:
    """For bytes that somebody waits for. The first such cut may exceed the budget for waste."""
    tuning, claims = download.tuning, claims_of(download, now)
    claim = next((one for one in claims if one.start <= position < one.stop), None)
    if claim is None or download.size is None or download.lacks_a_version:
        return None
    owner, source = claim.stream, claim.stream.source
    speed = owner.speed or source.speed or 0
    is_near = position - claim.start <= max(tuning.repeat, speed * tuning.share_if_left)
    is_failing = source.strikes or now < source.ready_at(download.retry_budget)
    if is_near or is_failing or not (owner.is_ranged and source.standing is Standing.ACTIVE):
        return None
    is_free = owner.stage is Stage.CONNECTING
    waste = 0 if is_free else _waste(claim, claim.stop - position, speed)
    if download.waste and download.waste + waste > tuning.most_waste * download.size:
        return None
    return Cut((position, claim.stop), owner, waste)


def _cut(
    download: Download, source: Source, claim: Claim, is_line_full: bool
) -> tuple[float, Cut] | None:
    """A cut, and the time that it would save."""
    tuning, (start, stop, owner) = download.tuning, claim
    left = stop - start
    if owner.stage is Stage.CONNECTING and owner.source is source:
        kept = min(left // 2, tuning.stride)
        least = max(tuning.least_share, (source.speed or 0) * source.host.latency / 2)
        is_large = kept >= (least if source.speed else tuning.least_first_share)
        saved = (left - kept) / (source.speed or tuning.guessed_speed)
        return (saved, Cut((start + kept, stop), owner, 0)) if is_large else None
    theirs = owner.source.speed if owner.speed is None else max(owner.speed, 1.0)
    if theirs is None or (owner.speed is None and owner.source.host.is_far):
        return None
    ours = source.speed or max(theirs, tuning.guessed_speed)
    together = (left + ours * source.host.latency) / (ours + theirs)
    kept = min(int(theirs * together), tuning.stride)
    is_much_faster = ours >= tuning.much_faster * theirs
    if kept < tuning.least_share:
        # Between equals, a race would only repeat bytes. A new request's speed says too little.
        if not is_much_faster or (owner.source is source and not owner.received):
            return None
        kept = 0
    saved, host = left / theirs - together, source.host
    if saved < max(tuning.least_saving, host.latency):
        return None
    is_trial = host.ramp.is_on_trial and host.running >= host.ramp.proven
    if is_trial:  # it ends by itself, so that nothing is lost or left over if the trial fails
        piece = int(ours * host.ramp.trial_time(host.latency))
        kept = max(kept, left - max(tuning.least_share, piece))
    waste = _waste(claim, left - kept, max(theirs, ours) if owner.source is source else theirs)
    is_sure_to_help = not is_line_full or (host.ramp.has_gained and host.running < host.ramp.proven)
    most = tuning.most_waste if is_sure_to_help else tuning.blind_waste
    if is_trial:  # a file's only request meets a trial's bytes at its very end, which costs no time
        most = tuning.trial_waste if download.streams[1:] else math.inf
    is_affordable = not waste or download.waste + waste <= most * download.end
    if is_affordable or (is_much_faster and owner.source is not source):
        return saved, Cut((start + kept, stop), owner, waste)
    return None


def _waste(claim: Claim, taken: int, speed: float) -> float:
    """The bytes that will be on their way when the owner meets those of the new request."""
    owner, host = claim.stream, claim.stream.source.host
    if claim.stop < min(owner.limit, owner.download.end):
        return 0  # it will be cut short anyway
    # After a lost packet a request looks slow, although its later data is already on the way.
    return min(
        taken, speed * max(owner.download.tuning.in_flight * host.latency, host.last_latency)
    )


def is_needless(stream: Stream, now: float) -> bool:
    """Whether other requests have, or will sooner have, all that this one could bring."""
    download, gap = stream.download, _next_gap(stream)
    if gap is None:  # at its limit, reading on keeps the connection fit for the next request
        return stream.position < stream.limit or not stream.is_flowing(now)
    if gap[0] == stream.position:
        return False
    others = [other for other in download.streams if other is not stream and other.is_flowing(now)]
    if stream.stage is not Stage.ANSWERED:  # a slow mirror's first request is never dropped
        is_left_behind = gap[0] - stream.position > download.tuning.repeat
        own = (other for other in others if other.source is stream.source)
        return any(is_left_behind or other.position == gap[0] for other in own)
    if not stream.is_ranged:
        if any(o.source is stream.source and o.position >= stream.position for o in others):
            return True
        return not _wins_from(download, stream.source, stream.position, now, margin=1)
    if is_covered(stream, [other for other in others if other.position > stream.position]):
        return True
    is_far_behind = stream.added > 0 and gap[0] - stream.position > download.tuning.repeat
    is_in_the_way = not stream.source.host.has_slot(now) and stream.source.can_resume
    return is_far_behind and is_in_the_way and stream.source.standing is Standing.ACTIVE


def is_covered(stream: Stream, others: list[Stream]) -> bool:
    """Whether `others` have been asked for each missing byte that `stream` was asked for."""
    download = stream.download
    spans = sorted((other.position, other.limit) for other in others)
    gaps = download.arrived.gaps(stream.position, min(stream.limit, download.end))
    return not any(rest for gap in gaps for rest in subtract(gap, spans))


def _next_gap(stream: Stream) -> Span | None:
    download = stream.download
    gaps = download.arrived.gaps(stream.position, min(stream.limit, download.end))
    return gaps[0] if gaps else None


def _should_restart(download: Download, source: Source, now: float) -> bool:
    """For a source that can only send the file from its first byte."""
    if any(stream.source is not source and stream.is_flowing(now) for stream in download.streams):
        return _wins_from(download, source, 0, now, margin=2)
    return download.only_source is source or not any(
        other.standing is Standing.ACTIVE
        and other.can_resume
        and not other.strikes
        and not is_failing(download, other, now)
        for other in download.sources
    )


def _wins_from(download: Download, source: Source, at: int, now: float, margin: float) -> bool:
    """Whether reading the file on from `at` would end sooner than the other sources will."""
    rivals = [
        stream
        for stream in download.streams
        if stream.source is not source and stream.is_flowing(now) and not stream.source.strikes
    ]
    if not rivals:
        return True
    if any(rival.speed is None for rival in rivals):
        return margin == 1  # too early to tell: neither start nor stop
    own = source.speed or download.tuning.guessed_speed
    theirs = sum(rival.speed or 0 for rival in rivals)
    if download.size is None:
        return own > margin * theirs
    return (download.size - download.arrived.total) * own > margin * (download.size - at) * theirs
