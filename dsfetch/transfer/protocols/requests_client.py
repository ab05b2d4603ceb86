"""The default client: requests, read raw."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from ssl import SSLContext
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from dsfetch.transfer.faults import network_fault
from dsfetch.transfer.protocols.client import TIMEOUT, Reply, Request, tls_context

_ERRORS = (OSError, ValueError, urllib3.exceptions.HTTPError)


class RequestsClient:
    def __init__(self, session: requests.Session | None) -> None:
        self._ours = session is None
        self._session = session or _RawSession()

    def send(self, request: Request) -> Reply:
        headers: dict[str, Any] = dict(request.headers)
        if request.foreign:
            headers.setdefault("Authorization", None)
        try:
            response = self._session.request(
                "GET" if request.form is None else "POST",
                request.url,
                headers=headers,
                data=request.form,
                # Without an auth of ours, requests would add one from .netrc's `default` entry.
                auth=_no_auth if self._ours or "Authorization" in headers else None,
                stream=True,
                allow_redirects=False,
                timeout=TIMEOUT,
            )
        except _ERRORS as exc:
            raise network_fault(exc) from exc

        def read(size: int) -> Iterator[bytes]:
            try:
                while chunk := response.raw.read1(size, decode_content=False):
                    yield chunk
            except _ERRORS as exc:
                raise network_fault(exc) from exc

        def interrupt() -> None:
            with suppress(OSError, ValueError, RuntimeError):
                response.raw.shutdown()

        return Reply(response.status_code, response.headers, read, response.close, interrupt)

    def close(self) -> None:
        if self._ours:
            self._session.close()


def _no_auth(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


class _RawSession(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        for scheme in ("http://", "https://"):
            self.mount(scheme, _Adapter())

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Keep requests from reading a redirect's body, which may never end."""


class _Adapter(HTTPAdapter):
    """Gives every connection one TLS context, made when the first needs it."""

    def __init__(self) -> None:
        super().__init__(pool_connections=32, pool_maxsize=64)
        self._context: SSLContext | None = None
        self._context_lock = threading.Lock()

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, True, cert)
        if host["scheme"] != "https":
            return host, {}
        with self._context_lock:
            self._context = self._context or tls_context()
        return host, {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """The context already says whom to trust."""

    def proxy_manager_for(self, proxy: str, **proxy_kwargs: Any) -> Any:
        if proxy.startswith("https:") and proxy not in self.proxy_manager:
            proxy_kwargs["proxy_ssl_context"] = tls_context()
        return super().proxy_manager_for(proxy, **proxy_kwargs)
