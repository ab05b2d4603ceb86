"""The ways in which a mirror fails, sorted by what to do about them."""

from __future__ import annotations

import re
import socket
import ssl
from collections.abc import Iterator
from enum import Enum, auto

from dsfetch.text import without_login


class Kind(Enum):
    HICCUP = auto()  # try again
    UNREACHABLE = auto()  # try again; if it lasts, the host is down for every file
    SILENT = auto()  # try again, with more patience
    BUSY = auto()  # use fewer connections, or wait
    BAD_RANGE = auto()  # ask for the whole file instead
    OTHER_SIZE = auto()  # disagrees with another mirror, and no pin says which is right
    MISSING = auto()  # try its by-hash folder, if it has one
    WRONG = auto()  # it has other bytes
    REFUSED = auto()  # trying again will not help


class Fault(Exception):
    def __init__(self, kind: Kind, reason: str, *, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason
        self.retry_after = retry_after


def network_fault(error: BaseException) -> Fault:
    """Say in a few words what an HTTP library's nest of exceptions comes down to."""
    causes = list(_causes(error))
    names = " ".join(type(cause).__name__ for cause in causes)
    text = without_login(" ".join(map(str, causes)))
    via = "the proxy: " if "Proxy" in names or "SOCKS" in text else ""
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "for a private CA, set SSL_CERT_FILE"
            return Fault(Kind.REFUSED, f"bad certificate ({cause.verify_message}); {advice}")
        if isinstance(cause, socket.gaierror):
            return Fault(Kind.UNREACHABLE, f"{via}name not found")
        if isinstance(cause, ConnectionRefusedError):
            return Fault(Kind.UNREACHABLE, f"{via}connection refused")
    if via and (status := re.search(r"(?:failed: |^)([45]\d\d) ", text)):
        kind = Kind.REFUSED if status[1] < "500" else Kind.UNREACHABLE
        return Fault(kind, f"the proxy answered HTTP {status[1]}")
    if re.search(r"Invalid(URL|Schema|Header)|LocationParse|Unsupported|Unicode", names):
        return Fault(Kind.REFUSED, "its URL, its token or the proxy's URL is not valid")
    if any(isinstance(cause, TimeoutError) for cause in causes):
        return Fault(Kind.SILENT, f"{via}timed out")
    if re.search(r"NewConnection|ConnectError|Proxy", names):
        said = [cause.strerror for cause in causes if isinstance(cause, OSError) and cause.errno]
        return Fault(Kind.UNREACHABLE, via + str(said[-1] if said else "cannot connect").lower())
    return Fault(Kind.HICCUP, "TLS failed" if "SSL" in names else "the connection was cut")


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen, pending = set(), [error]
    while pending:
        cause = pending.pop()
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            linked = (cause.__cause__, cause.__context__, getattr(cause, "reason", None))
            pending += [x for x in (*linked, *cause.args) if isinstance(x, BaseException)]
