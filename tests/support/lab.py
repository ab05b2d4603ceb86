"""A lab: a server that has the only way out, and students who have none."""

import os
from pathlib import Path

import pytest
import requests

from dsfetch.transfer.protocols import gateway


@pytest.fixture
def lab(serve, monkeypatch, tmp_path):
    """lab(*flags) starts a server with the test's proxies, and makes it the test's mirror.

    The test itself then has no proxy. So the guard fails it if a student tries any other host.
    """
    uplink = {}

    def start(*flags, env=(), **keywords):
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            uplink.setdefault(name, os.environ.get(name, ""))
            monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv("DSFETCH_MIRROR", raising=False)
        own = uplink | {"DSFETCH_HOME": tmp_path / "server"} | dict(env)
        server = serve(*flags, env=own, **keywords)
        monkeypatch.setenv("DSFETCH_MIRROR", server.url)
        server.cache = Path(own["DSFETCH_HOME"])
        server.log = (tmp_path / "log").read_text
        server.own_route = uplink | {"NO_PROXY": "127.0.0.1"}  # for a student who has one
        return server

    return start


def ask(server, url, method="GET", wants=gateway.WHOLE_FILE, stream=False, **headers):
    """As a client of the server asks for a URL."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {gateway.ASKER_HEADER: "a test", gateway.WANTS_HEADER: wants}
    return requests.request(
        method,
        server.url + gateway.GET_PATH,
        params={"url": url},
        headers=headers,
        stream=stream,
        allow_redirects=False,
        timeout=30,
    )
