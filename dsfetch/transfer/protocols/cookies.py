"""The cookies of one run. They are kept in memory only."""

from __future__ import annotations

from collections.abc import Sequence
from email.message import Message
from http.cookiejar import CookieJar
from types import SimpleNamespace
from typing import Any
from urllib.request import Request


class Cookies:
    def __init__(self) -> None:
        self._jar = CookieJar()

    def take(self, url: str, values: Sequence[str]) -> None:
        headers = Message()
        for value in values:
            headers["Set-Cookie"] = value
        reply: Any = SimpleNamespace(info=lambda: headers)
        self._jar.extract_cookies(reply, Request(url))

    def header_for(self, url: str) -> str:
        self._jar.add_cookie_header(request := Request(url))
        return request.get_header("Cookie", "")
