"""The little that the engine needs from an HTTP library."""

from __future__ import annotations

import os
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from dsfetch.errors import UsageError

TIMEOUT = 60  # a backstop for abandoned threads; the engine keeps its own, shorter, clock


class Request(NamedTuple):
    url: str
    headers: Mapping[str, str]
    form: Mapping[str, str] | None = None  # makes it a POST
    foreign: bool = False  # a redirect led here, so the client's own credentials stay behind


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # any case finds a name
    read: Callable[[int], Iterator[bytes]]  # the body as sent, in chunks as they arrive
    close: Callable[[], None]
    interrupt: Callable[[], None]  # wakes a read that is blocked in another thread


Send = Callable[[str, Mapping[str, str] | None], Reply]  # takes a URL, and a form to post


class Client(Protocol):
    def send(self, request: Request) -> Reply:
        """Make one request and follow no redirect. Network trouble raises a Fault."""

    def close(self) -> None: ...


def tls_context() -> ssl.SSLContext:
    """Trust every CA file that the environment names; with none, the system's and certifi's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    variables = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    named = {os.environ[name]: name for name in variables if os.environ.get(name)}
    for path, variable in named.items():
        try:
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
        except OSError as exc:
            raise UsageError(
                f"{variable} names {path}, which cannot be used: {exc.strerror or exc}.",
                hint="Point it at a PEM file of CA certificates, or unset it.",
            ) from exc
    if not named:
        import certifi

        with suppress(OSError):  # one bad certificate in the Windows store makes this fail
            context.load_default_certs()
        context.load_verify_locations(certifi.where())
    return context
