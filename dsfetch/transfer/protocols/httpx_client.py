"""The client for HTTP/2, and for a caller's own httpx.Client."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dsfetch.errors import UsageError
from dsfetch.extras import require
from dsfetch.text import without_login
from dsfetch.transfer.faults import network_fault
from dsfetch.transfer.protocols.client import TIMEOUT, Reply, Request, tls_context


class HttpxClient:
    def __init__(self, client: Any) -> None:
        httpx = require("httpx", extra="http2", purpose="HTTP/2")
        self._ours = client is None
        if client is None:
            require("h2", extra="http2", purpose="HTTP/2")
            try:
                client = httpx.Client(http2=True, verify=tls_context(), timeout=TIMEOUT)
            except (ValueError, httpx.InvalidURL) as exc:
                raise UsageError(
                    f"httpx cannot use the proxy settings: {without_login(str(exc))}",
                    hint="Check HTTPS_PROXY, ALL_PROXY and NO_PROXY, or leave out --http2.",
                ) from exc
        self._client = client

    def send(self, request: Request) -> Reply:
        # httpx lets the errors of h2 and socksio through as they are, hence the wide nets.
        try:
            method = "GET" if request.form is None else "POST"
            built = self._client.build_request(
                method, request.url, headers=request.headers, data=request.form
            )
            has_login = "Authorization" in request.headers
            if request.foreign and not has_login:
                built.headers.pop("Authorization", None)
            auth = {"auth": None} if request.foreign or has_login else {}
            response = self._client.send(built, stream=True, follow_redirects=False, **auth)
        except Exception as exc:
            raise network_fault(exc) from exc

        def read(size: int) -> Iterator[bytes]:
            try:
                # A caller's hook or transport may have read the body already.
                yield from [response.content] if response.is_closed else response.iter_raw()
            except Exception as exc:
                raise network_fault(exc) from exc

        def interrupt() -> None:
            # An HTTP/2 socket also carries other requests.
            if response.http_version != "HTTP/2" and not response.is_closed:
                with suppress(OSError, KeyError, AttributeError):
                    connection = response.extensions["network_stream"].get_extra_info("socket")
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

        return Reply(response.status_code, response.headers, read, response.close, interrupt)

    def close(self) -> None:
        if self._ours:
            self._client.close()
