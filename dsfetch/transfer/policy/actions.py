"""What the policy asks to have done. Each names the event that reports its result."""

from __future__ import annotations

from typing import NamedTuple

from dsfetch.transfer.policy.download import Download, Stream
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.ranges import Span
from dsfetch.transfer.replies import Fault


class Prepare(NamedTuple):
    """Take the file's lock, and find its partial file. Then `prepared`, or `locked_out`."""

    download: Download


class Fetch(NamedTuple):
    """Make a request. Then `requesting`, `answered`, `received` for each chunk, and `ended`."""

    stream: Stream


class Cancel(NamedTuple):
    """Stop a request. Its later events are ignored."""

    stream: Stream


class Check(NamedTuple):
    """Hash the file. Then `verified`, or `mismatched`."""

    download: Download


class Clear(NamedTuple):
    """Drop all bytes but those that the download still holds. Then `resume`."""

    download: Download
    suspects: dict[Source, list[Span]]  # the dropped bytes, to compare with the right ones later
    keep_copy: bool  # move the whole file aside, for the user to look at


class TryContents(NamedTuple):
    """Get the file's unpacked content from a mirror. Then `remove`, or `resume`."""

    download: Download
    source: Source


class GiveUp(NamedTuple):
    """It has failed, or was cancelled. Keep its bytes for a later run."""

    download: Download


class Report(NamedTuple):
    """A request has failed. This is only for the log."""

    download: Download
    source: Source
    fault: Fault


Action = Prepare | Fetch | Cancel | Check | Clear | TryContents | GiveUp | Report
