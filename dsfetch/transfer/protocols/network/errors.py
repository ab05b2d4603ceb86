"""What a library's exception says about a mirror."""

from __future__ import annotations

import re
import socket
import ssl
from collections.abc import Iterator

from dsfetch.text import without_login
from dsfetch.transfer.faults import Fault, Kind


def network_fault(error: BaseException, *, is_connected: bool = True, via: str = "") -> Fault:
    """Say in a few words what a nest of exceptions comes down to."""
    causes = list(_causes(error))
    names = " ".join(type(cause).__name__ for cause in causes)
    via = via or "the proxy: " * ("Proxy" in names)
    for cause in causes:
        if isinstance(cause, Fault):
            return cause
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "for a private CA, set SSL_CERT_FILE"
            return Fault(
                Kind.INTERCEPTED, f"{via}bad certificate ({cause.verify_message}); {advice}"
            )
        if isinstance(cause, socket.gaierror):
            return Fault(Kind.UNREACHABLE, f"{via}name not found")
        if isinstance(cause, ConnectionRefusedError):
            return Fault(Kind.UNREACHABLE, f"{via}connection refused")
    text = without_login(" ".join(map(str, causes)))
    if via and (status := re.search(r"(?:failed: |^)([45]\d\d) ", text)):
        kind = Kind.INTERCEPTED if status[1] < "500" else Kind.UNREACHABLE
        return Fault(kind, f"the proxy answered HTTP {status[1]}")
    if "SOCKS5AuthError" in names:
        return Fault(Kind.REFUSED, "the proxy refused its user name or password")
    if re.search(r"Invalid(URL|Schema|Header)|LocationParse|Unsupported|Unicode", names):
        return Fault(Kind.REFUSED, "its URL, its token or the proxy's URL is not valid")
    is_timeout = any(isinstance(cause, TimeoutError) for cause in causes)
    if not is_connected or re.search(r"NewConnection|Connect(Error|Timeout)|Proxy|SOCKS", names):
        said = [cause.strerror for cause in causes if isinstance(cause, OSError) and cause.errno]
        reason = "no connection in time" if is_timeout else said[-1] if said else "cannot connect"
        return Fault(Kind.UNREACHABLE, via + str(reason).lower())
    if is_timeout:
        return Fault(Kind.SILENT, f"{via}silent for too long")
    return Fault(Kind.HICCUP, via + ("TLS failed" if "SSL" in names else "the connection was cut"))


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen, pending = set(), [error]
    while pending:
        cause = pending.pop()
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            linked = (cause.__cause__, cause.__context__, getattr(cause, "reason", None))
            pending += [x for x in (*linked, *cause.args) if isinstance(x, BaseException)]
