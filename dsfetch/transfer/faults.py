"""The ways in which a mirror fails, sorted by what to do about them."""

from __future__ import annotations

from enum import Enum, auto


class Kind(Enum):
    HICCUP = auto()  # try again
    UNREACHABLE = auto()  # try again; if it lasts, the host is down for every file
    SILENT = auto()  # the same
    BUSY = auto()  # use fewer connections, or wait
    BAD_RANGE = auto()  # ask for the whole file instead
    OTHER_SIZE = auto()  # it disagrees with another mirror, and no pin says which is right
    INTERCEPTED = auto()  # a web page or a bad certificate; if it worked before, try again
    MISSING = auto()  # try its by-hash folder, if it has one
    FORBIDDEN = auto()  # the same
    WRONG = auto()  # it has other bytes
    REFUSED = auto()  # trying again will not help


class Fault(Exception):
    def __init__(self, kind: Kind, reason: str, *, pause: float | None = None) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason
        self.pause = pause  # the seconds that the host asks for; 0 if it does not say how many
