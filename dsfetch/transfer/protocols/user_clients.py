"""A caller's own requests.Session or httpx.Client, with its own proxies, CAs and cookies."""

from __future__ import annotations

import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import requests

from dsfetch.errors import UsageError
from dsfetch.redaction import login_headers_in
from dsfetch.transfer.protocols.client import Client, Control, Reply, Request, header_table
from dsfetch.transfer.protocols.network.errors import network_fault


def has_login(client: Any) -> bool:
    is_given = client.auth or getattr(client, "cert", None) or client.params or len(client.cookies)
    return bool(is_given or login_headers_in(client.headers))


def adapt(client: Any, timeout: float) -> Client:
    httpx = sys.modules.get("httpx")
    if httpx and isinstance(client, httpx.Client):
        return _HttpxClient(client, timeout)
    if isinstance(client, requests.Session):
        return _RequestsClient(client, timeout)
    raise UsageError(
        f"`client` is a {type(client).__name__}.",
        hint="Pass an httpx.Client or a requests.Session.",
    )


class _Borrowed:
    def __init__(self, client: Any, timeout: float) -> None:
        self._client, self._timeout = client, timeout

    def close(self) -> None:
        """It stays open for its owner."""

    def _reply(
        self,
        response: Any,
        pairs: list[tuple[str, str]],
        chunks: Any,
        wake: Any,
        control: Control,
    ) -> Reply:
        def read(size: int) -> Iterator[bytes]:
            control.watch(wake)
            try:
                yield from chunks(size)
            except Exception as exc:  # hooks, transports and h2 may raise anything
                raise network_fault(exc) from exc

        def close() -> None:
            control.release()
            response.close()

        return Reply(response.status_code, header_table(pairs)[0], read, close)


class _RequestsClient(_Borrowed):
    def send(self, request: Request, control: Control) -> Reply:
        headers: dict[str, Any] = dict(request.headers())
        if request.foreign:  # None takes a session's own value out
            headers = (
                dict.fromkeys(["Authorization", *login_headers_in(self._client.headers)]) | headers
            )
        try:
            response = self._client.request(
                request.method,
                request.url,
                headers=headers,
                data=request.form,
                params=dict.fromkeys(self._client.params) if request.foreign else None,
                # Without an auth of ours, requests would put the session's in its place.
                auth=(lambda prepared: prepared) if "Authorization" in headers else None,
                stream=True,
                allow_redirects=False,
                timeout=min(self._timeout, control.timeout),
            )
        except Exception as exc:
            raise network_fault(exc) from exc

        def chunks(size: int) -> Iterator[bytes]:
            return iter(lambda: response.raw.read1(size, decode_content=False), b"")

        def wake() -> None:
            with suppress(OSError, ValueError, RuntimeError):
                response.raw.shutdown()

        return self._reply(response, list(response.headers.items()), chunks, wake, control)


class _HttpxClient(_Borrowed):
    def send(self, request: Request, control: Control) -> Reply:
        headers = request.headers()
        try:
            timeout = min(self._timeout, control.timeout)
            built = self._client.build_request(
                request.method, request.url, headers=headers, content=request.form, timeout=timeout
            )
            has_login = "Authorization" in headers
            if request.foreign:
                built.url = type(built.url)(request.url)  # without the client's own query
                for name in login_headers_in(self._client.headers).keys() - map(str.lower, headers):
                    built.headers.pop(name, None)
            auth = {"auth": None} if request.foreign or has_login else {}
            response = self._client.send(built, stream=True, follow_redirects=False, **auth)
        except Exception as exc:
            raise network_fault(exc) from exc

        def chunks(size: int) -> Any:
            # A caller's hook or transport may have read the body already.
            return [response.content] if response.is_closed else response.iter_raw()

        def wake() -> None:
            # An HTTP/2 socket also carries other requests.
            if response.http_version != "HTTP/2" and not response.is_closed:
                with suppress(OSError, KeyError, AttributeError):
                    connection = response.extensions["network_stream"].get_extra_info("socket")
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

        pairs = [(k.decode("latin-1"), v.decode("latin-1")) for k, v in response.headers.raw]
        return self._reply(response, pairs, chunks, wake, control)
