"""What a reply says about the bytes that follow it, and the ways in which a mirror fails."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class Answer(NamedTuple):
    start: int = 0  # where the first byte belongs
    stop: int | None = None
    total: int | None = None  # the whole file's size
    ranged: bool = False  # the server honoured a Range
    gzipped: bool = False  # labelled as compressed on the way
    version: str = ""
    may_pause: bool = False  # the bytes come from further away, or only in large blocks
    multiplexed: bool = False  # HTTP/2: more requests need no more connections
    pause: float = 0  # the host's quota is used up for this long
    deflated: bool = False  # or compressed in another way than by gzip


class Kind(Enum):
    """What the policy does about a failure."""

    TRANSIENT = auto()  # try again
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


class Cause(Enum):
    """What the user can do about a failure. `advice.py` has the words."""

    NO_NETWORK = auto()
    NO_DNS = auto()  # no DNS server answers
    UNKNOWN_HOST = auto()
    NO_ANSWER = auto()  # the host is down, or blocked
    OPEN_FILES = auto()  # this process may open no more

    PROXY_DOWN = auto()
    PROXY_SETTING = auto()
    PROXY_LOGIN = auto()
    PROXY_LOGIN_METHOD = auto()  # such as NTLM
    PROXY_BLOCKS = auto()

    CERTIFICATE_DATE = auto()
    CERTIFICATE_NAME = auto()
    PRIVATE_CA = auto()
    UNKNOWN_ISSUER = auto()  # a private CA, or a missing intermediate certificate
    BAD_TLS = auto()  # too old, too weak, or revoked
    NOT_TLS = auto()
    CLIENT_CERTIFICATE = auto()

    LOGIN = auto()
    FORBIDDEN = auto()
    WEB_PAGE = auto()
    FOLDER = auto()  # where a file was expected
    CHALLENGE = auto()  # a test that only a browser passes
    QUOTA = auto()
    GONE = auto()
    NOT_IN_FOLDER = auto()  # of a mirror on this machine
    PASSING = auto()  # another try may work
    REFUSED = auto()  # only the reason says more


_USUAL_CAUSES = {
    Kind.TRANSIENT: Cause.PASSING,
    Kind.UNREACHABLE: Cause.NO_ANSWER,
    Kind.SILENT: Cause.NO_ANSWER,
    Kind.BUSY: Cause.QUOTA,
    Kind.OTHER_SIZE: Cause.PASSING,
    Kind.INTERCEPTED: Cause.WEB_PAGE,
    Kind.MISSING: Cause.GONE,
    Kind.FORBIDDEN: Cause.FORBIDDEN,
}


class Fault(Exception):
    def __init__(
        self, kind: Kind, reason: str, *, pause: float | None = None, cause: Cause | None = None
    ) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason  # for people. No code reads it
        self.pause = pause  # the seconds that the host asks for; 0 if it does not say how many
        self.cause = cause or _USUAL_CAUSES.get(kind, Cause.REFUSED)
        self.is_of_other_file = False
        self.steps: list[str] = []  # what may help with just this failure, beside its cause's

    def for_untried_file(self) -> Fault:
        """A host's failure, as the reason why one of its files was not asked for."""
        fault = Fault(self.kind, self.reason, cause=self.cause)
        fault.is_of_other_file, fault.steps = True, self.steps
        return fault
