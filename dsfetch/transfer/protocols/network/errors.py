"""What a library's exception says about a mirror or a proxy. Only its class and codes are read."""

from __future__ import annotations

import errno
import http.client
import re
import socket
import ssl
from collections.abc import Iterator, Mapping

from dsfetch.transfer.protocols.network.proxies import ProxyServer
from dsfetch.transfer.replies import Cause, Fault, Kind

NO_ROUTE = (errno.ENETUNREACH, errno.ENETDOWN)
# The codes are OpenSSL's, then those of Windows, then those of macOS.
_CERTIFICATE_FAULTS = (
    ((10, 0x800B0101, -67818), Cause.CERTIFICATE_DATE, "it has expired"),
    ((9, -67819), Cause.CERTIFICATE_DATE, "it is not valid yet"),
    ((62, 64, 0x800B010F, -67602), Cause.CERTIFICATE_NAME, "it is for another name"),
    ((18,), Cause.PRIVATE_CA, "it is self-signed"),
    ((19, 0x800B0109, -67843), Cause.PRIVATE_CA, "its CA is not trusted here"),
    ((2, 20, 21, 0x800B010A), Cause.UNKNOWN_ISSUER, "its issuer is not known here"),
)
_OLD_TLS = (
    *("UNSUPPORTED_PROTOCOL", "TLSV1_ALERT_PROTOCOL_VERSION", "DH_KEY_TOO_SMALL"),
    *("SSLV3_ALERT_HANDSHAKE_FAILURE", "SSL/TLS_ALERT_HANDSHAKE_FAILURE", "WRONG_SIGNATURE_TYPE"),
    "UNSAFE_LEGACY_RENEGOTIATION_DISABLED",
)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
# Classes of urllib3, requests and httpx. By name, so that none has to be imported.
_INVALID = {
    *("InvalidURL", "InvalidSchema", "InvalidHeader", "LocationParseError", "UnsupportedProtocol"),
    *("LocalProtocolError", "UnicodeError"),
}
_NOT_CONNECTED = {"NewConnectionError", "ConnectError", "ConnectTimeout", "ConnectTimeoutError"}


def network_fault(error: BaseException, *, is_connected: bool = True) -> Fault:
    """What a nest of exceptions comes down to."""
    causes = list(_causes(error))
    names = _class_names(causes)
    known = next(filter(None, map(_fault_in, causes)), None)
    if any(type(cause).__name__ == "ProxyError" for cause in causes):  # from a caller's client
        reason = known.reason if known else "refused the request"
        return Fault(Kind.UNREACHABLE, f"the client's proxy: {reason}", cause=Cause.PROXY_DOWN)
    if known:
        return known
    if names & _INVALID:
        return invalid_request()
    is_timeout = any(isinstance(cause, TimeoutError) for cause in causes)
    if not is_connected or names & _NOT_CONNECTED:
        reasons = [cause.strerror for cause in causes if isinstance(cause, OSError) and cause.errno]
        reason = str(reasons[-1]) if reasons else "cannot connect"
        return Fault(Kind.UNREACHABLE, "no connection in time" if is_timeout else reason.lower())
    if is_timeout:
        return Fault(Kind.SILENT, "silent for too long")
    return Fault(Kind.TRANSIENT, "the connection was cut")


def invalid_request() -> Fault:
    return Fault(Kind.REFUSED, "its URL or its token is not valid")


def handshake_fault(error: BaseException) -> Fault:
    fault = network_fault(error)
    if isinstance(error, ssl.SSLError) and getattr(error, "reason", "") in _NOT_TLS:
        return Fault(Kind.INTERCEPTED, "does not speak TLS", cause=Cause.NOT_TLS)
    if fault.kind is Kind.TRANSIENT:  # that is how many firewalls block a name
        return Fault(fault.kind, "the connection was cut as TLS began", cause=Cause.NO_ANSWER)
    return fault


def proxy_fault(error: BaseException, proxy: ProxyServer, *, is_connected: bool) -> Fault:
    """For a failure on the way to a proxy, or while it was asked for a tunnel."""
    causes = list(_causes(error))
    names = _class_names(causes)
    # PySocks wraps what went wrong in a class of its own.
    fault = (
        handshake_fault(causes[-1]) if is_connected else network_fault(error, is_connected=False)
    )
    kind, reason, cause = fault.kind, fault.reason, fault.cause
    if not is_connected:
        is_local = cause in (Cause.NO_NETWORK, Cause.OPEN_FILES)
        cause = cause if is_local else Cause.PROXY_DOWN
    elif cause in (Cause.NO_DNS, Cause.UNKNOWN_HOST):  # with socks5://, we look the name up
        reason, cause = f"{reason}; with socks5h:// the proxy looks it up", Cause.PROXY_SETTING
    elif "SOCKS5AuthError" in names:
        return _login_fault(proxy.label, has_login=bool(proxy.user))
    elif names & {"SOCKS5Error", "SOCKS4Error"}:
        kind, reason, cause = Kind.UNREACHABLE, "cannot reach the host", Cause.PROXY_BLOCKS
    elif cause is Cause.NOT_TLS:
        reason, cause = f"{reason}; write http://", Cause.PROXY_SETTING
    elif kind is Kind.TRANSIENT:
        protocol = "SOCKS" if proxy.is_socks else "HTTP"
        kind, cause = Kind.UNREACHABLE, Cause.PROXY_DOWN
        reason = f"hung up, or does not speak {protocol}"
    return Fault(kind, f"{proxy.label}: {reason}", cause=cause)


def proxy_refusal(status: int, headers: Mapping[str, str], proxy: ProxyServer | None) -> Fault:
    """For a proxy's own reply. The proxy of a caller's client is not known."""
    label = proxy.label if proxy else "the proxy"
    if status != 407:
        if status >= 500:
            reason = f"{label}: cannot reach the host (HTTP {status})"
            return Fault(Kind.UNREACHABLE, reason, cause=Cause.NO_ANSWER)
        reason = f"{label}: does not allow the host (HTTP {status})"
        return Fault(Kind.INTERCEPTED, reason, cause=Cause.PROXY_BLOCKS)
    offer = re.sub(r'"[^"]*"', "", headers.get("proxy-authenticate", ""))
    schemes = re.findall(r"(?:^|,)\s*([A-Za-z]{1,20})(?=\s*,|\s*$|\s+[^\s=])", offer)
    if schemes and "basic" not in map(str.lower, schemes):
        reason = f"{label}: takes only a login by {' or '.join(schemes[:3])}"
        return Fault(Kind.INTERCEPTED, reason, cause=Cause.PROXY_LOGIN_METHOD)
    return _login_fault(label, has_login=bool(proxy and proxy.user))


def _login_fault(label: str, *, has_login: bool) -> Fault:
    problem = "refused the user name or password" if has_login else "needs a user name and password"
    return Fault(Kind.INTERCEPTED, f"{label}: {problem}", cause=Cause.PROXY_LOGIN)


def _fault_in(error: BaseException) -> Fault | None:
    if isinstance(error, Fault):
        return error
    if isinstance(error, ssl.SSLError):
        return _tls_fault(error)
    if isinstance(error, socket.gaierror):
        if error.errno == socket.EAI_AGAIN:
            return Fault(Kind.UNREACHABLE, "no DNS server answers", cause=Cause.NO_DNS)
        return Fault(Kind.UNREACHABLE, "name not found", cause=Cause.UNKNOWN_HOST)
    if isinstance(error, ConnectionRefusedError):
        return Fault(Kind.UNREACHABLE, "connection refused")
    if isinstance(error, OSError) and error.errno in NO_ROUTE:
        return Fault(Kind.UNREACHABLE, "no network", cause=Cause.NO_NETWORK)
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return Fault(Kind.UNREACHABLE, "too many open files", cause=Cause.OPEN_FILES)
    if type(error) in (http.client.BadStatusLine, http.client.UnknownProtocol):
        return Fault(Kind.TRANSIENT, "its reply is not HTTP", cause=Cause.REFUSED)
    if type(error) in (http.client.HTTPException, http.client.LineTooLong):
        return Fault(Kind.REFUSED, "its reply has too many headers")
    return None


def _tls_fault(error: ssl.SSLError) -> Fault | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        code = getattr(error, "verify_code", None)
        other = Cause.BAD_TLS, str(getattr(error, "verify_message", error)).strip(". \r\n")
        cause, why = next((row[1:] for row in _CERTIFICATE_FAULTS if code in row[0]), other)
        return Fault(Kind.INTERCEPTED, f"bad certificate: {why}", cause=cause)
    code_name = getattr(error, "reason", "")
    if code_name in _OLD_TLS:
        return Fault(Kind.INTERCEPTED, "offers no TLS that is safe today", cause=Cause.BAD_TLS)
    if code_name == "TLSV13_ALERT_CERTIFICATE_REQUIRED":
        return Fault(Kind.REFUSED, "needs a client certificate", cause=Cause.CLIENT_CERTIFICATE)
    return None


def _class_names(errors: list[BaseException]) -> set[str]:
    return {kind.__name__ for error in errors for kind in type(error).__mro__}


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen, pending = set(), [error]
    while pending:
        cause = pending.pop()
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            linked = (cause.__cause__, cause.__context__, getattr(cause, "reason", None))
            pending += [x for x in (*linked, *cause.args) if isinstance(x, BaseException)]
