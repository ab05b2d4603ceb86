"""What a reply, and the end of a request, say about its source."""

from __future__ import annotations

from dsfetch.transfer.policy.download import Download, Stream
from dsfetch.transfer.policy.source import RangeSupport, Standing
from dsfetch.transfer.replies import Answer, Fault, Kind


def check_answer(stream: Stream, answer: Answer) -> Answer:
    """Compare a reply with what is known of the file, before any of it is stored."""
    download, source = stream.download, stream.source
    if answer.gzipped:
        if not source.learn_encoding(download.file, answer.total, deflated=answer.deflated):
            answer = answer._replace(gzipped=False)
        elif answer.ranged:
            raise Fault(Kind.BAD_RANGE, "compresses parts of the file")
        else:
            answer = answer._replace(stop=None, total=None)
    if download.needs_a_version:
        _check_version(stream, answer)
    if answer.total is not None and answer.total != download.size:
        _check_size(stream, answer, answer.total)
        download.learn_size(answer.total, source)
    first_needed = stream.position if stream.requested_range else download.arrived.prefix
    if answer.ranged and answer.stop and not answer.start <= first_needed < answer.stop:
        raise Fault(
            Kind.BAD_RANGE if stream.requested_range else Kind.REFUSED, "sends the wrong part"
        )
    download.learn_version(answer.version if download.needs_a_version else "")
    if stream.requested_range and source.takes_ranges:
        is_honoured = answer.ranged and first_needed - answer.start <= download.tuning.repeat
        source.learn_ranges(RangeSupport.WORKS if is_honoured else RangeSupport.IGNORED)
    return answer


def _check_version(stream: Stream, answer: Answer) -> None:
    """With no hash, an unchanged ETag or date is what shows that two replies are of one file."""
    download = stream.download
    has_begun = download.arrived.total or any(other.answer for other in download.streams)
    if has_begun and answer.version != download.version:
        raise Fault(Kind.OTHER_SIZE, "the file keeps changing on the server")


def _check_size(stream: Stream, answer: Answer, total: int) -> None:
    download, start = stream.download, stream.position
    is_a_part = total == stream.limit - start or (start and start + total == download.size)
    if stream.requested_range and not answer.ranged and is_a_part:
        raise Fault(Kind.BAD_RANGE, "sent a part as if it were the whole")
    if download.file.size is not None:
        raise Fault(Kind.WRONG, f"has {total:,} bytes, not {download.file.size:,}")
    if download.size is not None:
        raise Fault(Kind.OTHER_SIZE, f"has {total:,} bytes; another mirror has {download.size:,}")
    if download.arrived.extent > total:
        raise Fault(Kind.OTHER_SIZE, f"has {total:,} bytes; another mirror sent more")


def check_end(stream: Stream) -> Fault | None:
    """For a reply that ended with no error. One that added nothing is a failure too."""
    download = stream.download
    has_stop = stream.answer is not None and stream.answer.stop is not None
    if has_stop and stream.position < stream.limit:
        return Fault(Kind.TRANSIENT, "the reply ended early")
    if download.size is None and (stream.added or not stream.is_ranged):
        if stream.position < download.arrived.extent:
            return Fault(Kind.OTHER_SIZE, "ends sooner than another reply did")
        # A cut looks just like the end, so only the hash can confirm this size.
        download.learn_size(stream.position, stream.source, is_guess=stream.added > 0)
    if stream.added or download.missing == 0:
        return None
    # With a stated end, it sent the right bytes and only lost a race.
    return None if has_stop else Fault(Kind.TRANSIENT, "the reply ended early")


def note_failure(stream: Stream, fault: Fault, now: float) -> None:
    """Decide what follows a failed request, which has been taken off its download and host."""
    download, source, kind = stream.download, stream.source, fault.kind
    if stream.route is not source.route or not source.is_in_use:
        return  # another request has already shown this
    has_siblings = any(other.route is stream.route for other in download.streams_of(source))
    if kind is Kind.WRONG or (
        not source.delivered
        and (kind is Kind.MISSING or (kind is Kind.FORBIDDEN and source.has_other_url))
    ):
        source.reject(fault)  # S3 answers 403 for a missing key
        return
    source.note_fault(fault)
    if kind is Kind.BAD_RANGE and stream.requested_range:
        source.learn_ranges(RangeSupport.BROKEN)
    elif kind in (Kind.REFUSED, Kind.FORBIDDEN, Kind.MISSING) or (
        kind is Kind.INTERCEPTED and not source.delivered
    ):
        source.become(Standing.DRAINING if has_siblings else Standing.DEAD)
        if not has_siblings:
            source.host.blame()
    elif not stream.added:
        _note_fruitless(stream, fault, now)


def _note_fruitless(stream: Stream, fault: Fault, now: float) -> None:
    download, source, tuning = stream.download, stream.source, stream.download.tuning
    host = source.host
    if fault.pause is not None:
        download.retry_budget.take_promise()
        host.pause(now + fault.pause, fault)
    if fault.kind is Kind.BUSY:
        others_work = host.running > 0
    else:
        others_work = fault.kind is not Kind.SILENT and _has_flow(download, stream, now)
    if others_work:
        if (fault.pause or 0) < tuning.quota_pause:
            host.shrink(now)
        return
    if source.ranges is RangeSupport.BROKEN:
        source.learn_ranges(RangeSupport.IGNORED)
    source.failures.add(fault, stream.started_at, now, tuning)
    is_its_own = download.is_alone and fault.kind is Kind.TRANSIENT
    if fault.kind not in (Kind.OTHER_SIZE, Kind.BAD_RANGE) and not is_its_own:
        host.failed(fault, download.file, stream.started_at, now)


def _has_flow(download: Download, stream: Stream, now: float) -> bool:
    return any(
        other.received and other.is_flowing(now) for other in download.streams_of(stream.source)
    )
