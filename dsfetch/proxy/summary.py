"""What is happening to the child's requests, and at the end what happened, in a few lines."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from dsfetch import progress
from dsfetch.text import human_duration, human_size, plural, some, total_size

_MOST_LISTED = 10
_FIRST_WORD = 5.0  # seconds, after which a wait or a download is told of
_NEXT_WORD = 20.0
_MOST_AT_ONCE = 3


class Transfer(Protocol):
    @property
    def size(self) -> int | None: ...

    @property
    def arrived(self) -> int: ...

    @property
    def is_left_to_resume(self) -> bool: ...


class Failure(NamedTuple):
    reason: str = ""
    steps: Sequence[str] = ()


class _Activity:
    def __init__(self, url: str, transfer: Transfer | None, steps: Callable[[], list[str]]) -> None:
        self.url, self.transfer, self.steps = url, transfer, steps
        self.since = time.monotonic()
        self.due = self.since + _FIRST_WORD

    @property
    def state(self) -> str:
        if self.transfer is None:
            return f"no answer for {human_duration(time.monotonic() - self.since)}"
        arrived, size = self.transfer.arrived, self.transfer.size
        whole = f" of {human_size(size)} ({arrived * 100 // size}%)" if size else ""
        return f"{human_size(arrived)}{whole} has arrived"


class Summary:
    """Threads only add to its tables, which needs no lock. URLs in them are fit to be shown."""

    def __init__(self, *, tells_at_once: bool = False) -> None:
        self.tells_at_once = tells_at_once
        self.cached: dict[str, tuple[str, int]] = {}  # by sha256: a dataset and a size
        self.fetched: dict[str, tuple[str, int]] = {}
        self.reused_unverified: dict[str, tuple[str, int]] = {}  # by sha256 or by URL
        self.fetched_unverified: dict[str, tuple[str, int]] = {}
        self.passed_on: dict[str, None] = {}  # hosts
        self.unread: dict[str, None] = {}  # those of them whose https was not opened
        self.refused: dict[str, str] = {}  # by URL: what it belongs to
        self.not_files: set[str] = set()  # those of them that no recording could answer
        self.failed: dict[str, Failure] = {}  # by URL
        self.unfinished: dict[str, str] = {}  # by URL: how far it was
        self.about_wanted = ""  # set once a miss is on the wanted list
        self._said: dict[str, object] = {}
        self._active: dict[_Activity, None] = {}
        self._is_over = threading.Event()
        threading.Thread(target=self._keep_telling, name="dsfetch progress", daemon=True).start()

    def say_once(self, say: Callable[[str], None], message: str) -> None:
        mine = object()
        if self._said.setdefault(message, mine) is mine:
            say(message)

    @contextmanager
    def waiting(self, url: str, steps: Callable[[], list[str]]) -> Iterator[None]:
        """For a host's first answer. `steps` say what to do if none comes."""
        with self._watching(_Activity(url, None, steps)):
            yield

    @contextmanager
    def getting(self, url: str, transfer: Transfer) -> Iterator[None]:
        with self._watching(activity := _Activity(url, transfer, list)):
            try:
                yield
            except OSError:  # the program has hung up
                if time.monotonic() > activity.since + 1:
                    self._note_unfinished(activity, transfer)
                raise

    def refuse(self, url: str, remark: str) -> None:
        self.refused[url] = remark
        if self.tells_at_once:
            listing = _listing([(url, remark)])
            self.say_once(progress.warn, f"dsfetch is offline, and refused:{listing}")
            step = "Record it where there is a network, or run: dsfetch import FILE --url URL"
            self.say_once(progress.warn, self.about_wanted or step)

    def got(self, url: str) -> None:
        """An earlier try of it may have failed."""
        self.failed.pop(url, None)
        self.unfinished.pop(url, None)

    def stop(self) -> None:
        """The program has ended, perhaps in the middle of something."""
        self._is_over.set()
        for activity in list(self._active):
            if activity.transfer is None:
                self.failed.setdefault(activity.url, Failure(activity.state, activity.steps()))
            else:
                self._note_unfinished(activity, activity.transfer)

    def report(self, command: str, *, is_final: bool = True) -> None:
        tables = {
            "from the cache": _without(self.cached, self.fetched),
            "fetched and verified": self.fetched,
            "from the cache, not verified": _without(
                self.reused_unverified, self.fetched_unverified
            ),
            "fetched and kept, not verified": self.fetched_unverified,
        }
        for title, files in tables.items():
            if files:
                names = some(list(dict.fromkeys(name for name, _ in files.values())))
                size = total_size(size for _, size in files.values())
                progress.note(
                    f"dsfetch: {title}: {plural(len(files), 'file')} of {names} ({size})."
                )
        if self.passed_on:
            progress.note(f"dsfetch: passed on, not verified: {some(list(self.passed_on))}.")
        if self.unread:
            hosts = some(list(self.unread))
            progress.note(f"dsfetch: to resume and keep downloads from {hosts}, add --any-url.")
        self._report_trouble(command)
        trouble = self.failed, self.refused, self.unfinished
        if is_final and not any((*tables.values(), self.passed_on, *trouble)):
            progress.note("dsfetch: the command asked for no download.")

    def _report_trouble(self, command: str) -> None:
        if unfinished := {u: s for u, s in self.unfinished.items() if u not in self.failed}:
            progress.warn(f"dsfetch: not finished:{_listing(unfinished.items())}")
        if self.failed:
            listing = _listing((url, failure.reason) for url, failure in self.failed.items())
            first_few = list(self.failed.values())[:_MOST_AT_ONCE]
            steps = dict.fromkeys(step for failure in first_few for step in failure.steps)
            progress.warn("\n".join([f"dsfetch could not get:{listing}", *steps]))
        if self.refused:
            lines = [f"dsfetch is offline, and refused:{_listing(self.refused.items())}"]
            if not self.refused.keys() <= self.not_files:
                lines += [
                    *filter(None, [self.about_wanted]),
                    "To find all that it needs at once, run this on a machine with a network:",
                    f"  dsfetch run --record NAME -- {command}",
                    "  dsfetch bundle NAME --out NAME.tar",
                    "Then run here: dsfetch import NAME.tar",
                    "Or, for a file that you have: dsfetch import FILE --url URL",
                ]
            progress.warn("\n".join(lines))
        elif self.about_wanted:
            self.say_once(progress.warn, self.about_wanted)

    def _note_unfinished(self, activity: _Activity, transfer: Transfer) -> None:
        if transfer.arrived != transfer.size:
            step = ". Run the same command to go on" if transfer.is_left_to_resume else ""
            self.unfinished[activity.url] = activity.state + step

    @contextmanager
    def _watching(self, activity: _Activity) -> Iterator[None]:
        self._active[activity] = None
        try:
            yield
        finally:
            del self._active[activity]

    def _keep_telling(self) -> None:
        while not self._is_over.wait(1):
            now, active = time.monotonic(), list(self._active)
            due = {activity.url: activity for activity in active if now >= activity.due}
            for activity in list(due.values())[:_MOST_AT_ONCE]:
                self._tell(activity)
            for activity in active if due else ():
                if now >= activity.due:
                    activity.due = now + _NEXT_WORD

    def _tell(self, activity: _Activity) -> None:
        if activity.transfer:
            progress.note(f"dsfetch: {activity.url}: {activity.state}.")
            return
        progress.warn(f"dsfetch: waiting for {activity.url}: {activity.state}.")
        for step in activity.steps():
            self.say_once(progress.warn, step)


def _without(
    files: dict[str, tuple[str, int]], others: dict[str, tuple[str, int]]
) -> dict[str, tuple[str, int]]:
    return {key: value for key, value in files.items() if key not in others}


def _listing(urls: Iterable[tuple[str, str]]) -> str:
    """Each URL comes with a remark, which may be empty."""
    lines = [f"\n  {url}" + f"\n    {remark}" * bool(remark) for url, remark in urls]
    for line in lines[_MOST_LISTED:]:
        progress.detail(line.strip())
    rest = len(lines) - _MOST_LISTED
    return "".join(lines[:_MOST_LISTED]) + f"\n  and {rest:,} more; -v lists them all" * (rest > 0)
