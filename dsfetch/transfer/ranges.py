"""Which bytes of a file are in hand, and who sent them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

Span = tuple[int, int]  # [start, stop)
OPEN_END = 1 << 62  # the stop of a span that goes to the end of the file


class Piece(NamedTuple):
    start: int
    stop: int
    origin: object = None  # None: an earlier run


class Ranges:
    """Sorted pieces that never overlap. Neighbours of one origin are joined."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.pieces: list[Piece] = []
        self.total = 0
        self.prefix = 0  # every byte before this is in hand
        for start, stop in spans:
            for gap in self.gaps(start, stop):
                self.add(*gap)

    @property
    def extent(self) -> int:
        return self.pieces[-1].stop if self.pieces else 0

    def add(self, start: int, stop: int, origin: object = None) -> None:
        """Record a span that `gaps` returned."""
        self.total += stop - start
        first = last = bisect_left(self.pieces, start, key=lambda piece: piece.start)
        if first and self.pieces[first - 1][1:] == (start, origin):
            first -= 1
            start = self.pieces[first].start
        if last < len(self.pieces) and self.pieces[last][::2] == (stop, origin):
            stop = self.pieces[last].stop
            last += 1
        self.pieces[first:last] = [Piece(start, stop, origin)]
        while first < len(self.pieces) and self.pieces[first].start <= self.prefix:
            self.prefix = self.pieces[first].stop
            first += 1

    def gaps(self, start: int, stop: int) -> list[Span]:
        """The parts of [start, stop) that are not in hand."""
        start = max(start, self.prefix)
        if start >= self.extent:
            return [(start, stop)] if start < stop else []
        pieces = self.pieces
        first = bisect_right(pieces, start, key=lambda piece: piece.stop)
        return list(subtract((start, stop), (pieces[at][:2] for at in range(first, len(pieces)))))

    def spans(self) -> list[Span]:
        """What is in hand, whoever sent it."""
        return list(subtract((0, self.extent), self.gaps(0, self.extent)))

    def only(self, is_wanted: Callable[[object], bool]) -> Ranges:
        """The pieces whose origin passes a test."""
        kept = Ranges()
        for piece in self.pieces:
            if is_wanted(piece.origin):
                kept.add(*piece)
        return kept


def subtract(span: Span, others: Iterable[Span]) -> Iterator[Span]:
    """What is left of `span` without `others`, which are sorted by their start."""
    start, stop = span
    for other_start, other_stop in others:
        if other_start >= stop:
            break
        if start < other_start < other_stop:
            yield start, other_start
        if other_start < other_stop:
            start = max(start, other_stop)
    if start < stop:
        yield start, stop
