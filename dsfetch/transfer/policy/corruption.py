"""Whose fault wrong bytes are, and when a source that was set aside gets another try."""

from __future__ import annotations

from collections import Counter

from dsfetch.transfer.policy.actions import Clear
from dsfetch.transfer.policy.choosing import crawls, is_failing
from dsfetch.transfer.policy.download import Download, source_of
from dsfetch.transfer.policy.source import RangeSupport, Source, Standing
from dsfetch.transfer.replies import Fault, Kind

_BY_PROMISE = (Standing.OTHER_SIZE, Standing.ENDLESS, Standing.SUSPECT)


def after_mismatch(download: Download, found: str) -> Clear | None:
    """Decide what to drop of a complete file whose hash is `found`, which is not its pin."""
    if download.size_is_guess:
        download.learn_size(None, None)
        return None
    shares: Counter[Source | None] = Counter()
    for piece in download.arrived.pieces:
        shares[source_of(piece.origin)] += piece.stop - piece.start
    if download.size_from:
        shares[download.size_from] += 0
    senders = [source for source in shares if source]
    if len(shares) == 1 and senders:
        return mark_wrong(download, senders[0], Fault(Kind.WRONG, f"sent {found}"))
    live = [source for source in download.sources if source.is_live(download.retry_budget)]
    # If one source sends the whole file, the result shows whether it or another was wrong.
    alone = min(live, key=lambda s: (download.tried_alone.count(s), -shares[s])) if live else None
    if not senders:  # the bytes are all from an earlier run
        alone = None
    suspects = {
        sender: download.arrived.only(lambda origin: source_of(origin) is sender).spans()  # noqa: B023
        for sender in senders
        if sender is not alone
    }
    download.keep_only(alone)
    download.use_alone(alone, is_a_test=True)
    return Clear(download, suspects, keep_copy=False)


def mark_wrong(download: Download, source: Source, fault: Fault) -> Clear:
    is_whole = download.missing == 0
    is_cheap = download.arrived.total <= download.tuning.cheap_to_repeat
    # Its ranges, or its Content-Encoding, may be at fault and not its copy.
    is_in_doubt = len(download.arrived.pieces) > 1 or source.decodes is not None
    if source.host.name:
        download.retry_budget.take_back(min(download.arrived.total, source.delivered))
    source.reject(fault)
    if (
        not source.is_in_use
        and is_in_doubt
        and is_cheap
        and (source.ranges is not RangeSupport.FORBIDDEN)
    ):
        source.become(Standing.SUSPECT)
    is_last = not any(other.is_live(download.retry_budget) for other in download.sources)
    download.keep_only(None)
    download.use_alone(None)
    return Clear(download, {}, keep_copy=is_whole and (is_cheap or is_last))


def after_disagreement(download: Download, source: Source, now: float) -> Clear | None:
    """`source` gives another size than the bytes so far, and no pin says which is right."""
    tuning, retry_budget = download.tuning, download.retry_budget
    rivals = [s for s in download.sources if s is not source and s.is_live(retry_budget)]
    are_failing = all(is_failing(download, rival, now) for rival in rivals)
    if not are_failing and not crawls(download, now):
        source.become(Standing.OTHER_SIZE)
        return None
    is_overdue = not rivals or now - retry_budget.progress_at >= tuning.wait / 2
    is_worth_it = is_overdue or download.arrived.total <= tuning.cheap_to_restart
    if not rivals and source.restarts >= tuning.most_restarts:
        source.become(Standing.DEAD)
        return None
    if not is_worth_it or source.restarts >= (tuning.most_restarts if are_failing else 1):
        return None
    source.note_restart()
    source.failures.clear()
    download.keep_only(None)
    download.use_alone(source)
    return Clear(download, {}, keep_copy=False)


def bring_one_back(download: Download, live: list[Source], now: float) -> Source | None:
    """A source that was set aside, if the others fail or crawl."""
    aside = [s for standing in _BY_PROMISE for s in download.sources if s.standing is standing]
    if aside and (all(is_failing(download, s, now) for s in live) or crawls(download, now)):
        aside[0].bring_back()
        download.note_recruit(now)
        return aside[0]
    return None
