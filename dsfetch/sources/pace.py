"""Giving up a listing that trickles, as soon as its pace shows that it cannot end in time."""

from __future__ import annotations

from dsfetch.text import human_duration, human_size
from dsfetch.transfer.policy.tuning import Tuning

_MOST_TIMEOUTS = 5  # one reply may take this many times --timeout
_FIRST_SECONDS = 20  # in which any pace will do
_LEAST_RATE = 5000  # bytes a second, for a reply that states no length


class Pace:
    def __init__(self, length: int | None, timeout: float, now: float) -> None:
        self._length, self._longest = length, _MOST_TIMEOUTS * timeout
        # A longer --timeout says that the link is slow. A shorter one is only about silence.
        self._patience = max(1, timeout / Tuning().timeout)
        self._began_at = self._heard_at = now
        self._arrived, self._longest_silence = 0, 0.0

    def problem_after(self, count: int, now: float) -> str:
        """`count` more bytes have just come. Empty if the reply may go on."""
        self._longest_silence = max(self._longest_silence, now - self._heard_at)
        self._arrived, self._heard_at = self._arrived + count, now
        spent = now - self._began_at
        # One outage is no trickle.
        if spent <= self._longest and not self._is_too_slow(spent - self._longest_silence):
            return ""
        size = human_size(self._arrived)
        return f"its reply had no end after {human_duration(spent)}, in which {size} came"

    def _is_too_slow(self, seconds: float) -> bool:
        needed = self._length / self._longest if self._length else _LEAST_RATE / self._patience
        return seconds > _FIRST_SECONDS * self._patience and self._arrived / seconds < needed
