"""A caller's own requests.Session or httpx.Client, with its own proxies, CAs and cookies."""

from __future__ import annotations

import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dsfetch.errors import UsageError
from dsfetch.transfer.protocols.client import Client, Control, Reply, Request, header_table
from dsfetch.transfer.protocols.network.errors import network_fault


def adapt(client: Any, timeout: float) -> Client:
    httpx, requests = sys.modules.get("httpx"), sys.modules.get("requests")
    if httpx and isinstance(client, httpx.Client):
        return _HttpxClient(client, timeout)
    if requests and isinstance(client, requests.Session):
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
        if request.foreign:
            headers.setdefault("Authorization", None)
        try:
            response = self._client.request(
                "GET" if request.form is None else "POST",
                request.url,
                headers=headers,
                data=request.form,
                # Without an auth of ours, requests would put the session's in its place.
                auth=(lambda prepared: prepared) if "Authorization" in headers else None,
                stream=True,
                allow_redirects=False,
                timeout=self._timeout,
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
            method = "GET" if request.form is None else "POST"
            built = self._client.build_request(
                method, request.url, headers=headers, content=request.form, timeout=self._timeout
            )
            has_login = "Authorization" in headers
            if request.foreign and not has_login:
                built.headers.pop("Authorization", None)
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
