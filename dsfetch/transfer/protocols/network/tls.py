"""Whose certificates are trusted, and the handshake."""

from __future__ import annotations

import os
import selectors
import ssl
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dsfetch.errors import UsageError

FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_also_trusted: list[str] = []


def also_trust(paths: Iterable[str]) -> None:
    """For the rest of this process, add these files or folders of CAs to each new context."""
    _also_trusted.extend(paths)


def ca_folders() -> list[str]:
    return list(filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)))


def new_context(protocols: list[str]) -> ssl.SSLContext:
    """Trust every CA file that the environment names; with none, the system's and certifi's."""
    named = {os.environ[name]: name for name in FILE_VARIABLES if os.environ.get(name)}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if named else _system_context()
    context.set_alpn_protocols(protocols)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate CA will do, as in curl
    for path, variable in named.items():
        try:
            _load(context, path)
        except OSError as exc:
            raise UsageError(
                f"{variable} names {path}, which cannot be used: {exc.strerror or exc}.",
                hint="Point it at a PEM file of CA certificates, or unset it.",
            ) from exc
    for path in dict.fromkeys((*ca_folders(), *_also_trusted)):
        if path not in named:
            with suppress(OSError):  # it is another program's setting, and may be out of date
                _load(context, path)
    return context


def _load(context: ssl.SSLContext, path: str) -> None:
    context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))


def _system_context() -> ssl.SSLContext:
    import certifi
    import truststore

    context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    if sys.platform not in ("win32", "darwin"):
        # Here the system's CAs are a file, which truststore parses again for each connection. That
        # takes 70 ms. So it does that once, and we keep the context that it has filled.
        context = context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="a").context
    return context


def shake_hands(sock: ssl.SSLSocket) -> None:
    """In steps that never block: truststore has one lock for all handshakes, held in each step."""
    timeout = sock.gettimeout()
    sock.setblocking(False)
    while True:
        try:
            sock.do_handshake()
            break
        except ssl.SSLWantReadError:
            event = selectors.EVENT_READ
        except ssl.SSLWantWriteError:
            event = selectors.EVENT_WRITE
        if not is_ready(sock, event, timeout):
            raise TimeoutError
    sock.settimeout(timeout)


def new_selector() -> selectors.BaseSelector:
    """One that needs no descriptor of its own."""
    return getattr(selectors, "PollSelector", selectors.SelectSelector)()


def is_ready(sock: Any, event: int, timeout: float | None) -> bool:
    with new_selector() as selector:
        selector.register(sock, event)
        return bool(selector.select(timeout))
