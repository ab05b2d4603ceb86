"""Asking a service's API, through the same mirrors, proxies and patience as a download."""

from __future__ import annotations

import itertools
import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from dsfetch import progress
from dsfetch.errors import UnavailableError
from dsfetch.hubs.address import Said
from dsfetch.model import Route
from dsfetch.text import human_duration
from dsfetch.transfer.faults import Fault, Kind
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols.body import check_status, gunzipped
from dsfetch.transfer.protocols.client import Control, Reply
from dsfetch.transfer.protocols.web import Web
from dsfetch.transfer.urls import host_of, short_name

_LARGEST_REPLY = 256 << 20
_FIRST_LOOK = 15.0  # seconds of silence, while another host has not been tried
_FIRST_ROUNDS = 3
_LONGEST_PAUSE = 30.0
_MAY_PASS = (Kind.HICCUP, Kind.UNREACHABLE, Kind.SILENT, Kind.BUSY)


class _Manner(NamedTuple):
    wants_json: bool = False  # or else only the headers
    follow: bool = True
    anonymously: bool = False


class WebAsker:
    def __init__(self, web: Web, tuning: Tuning, routes_for: Callable[[str], list[Route]]) -> None:
        self.hosts: list[str] = []  # those that have given a listing
        self._web, self._tuning, self._routes_for = web, tuning, routes_for

    def json(self, url: str) -> Said:
        return self._ask(url, _Manner(wants_json=True))

    def headers(self, url: str, *, follow: bool) -> Said:
        return self._ask(url, _Manner(follow=follow))

    def needs_login(self, url: str) -> bool:
        if not any(map(self._web.has_login, self._routes_for(url))):
            return False
        try:
            return self._ask(url, _Manner(follow=False, anonymously=True)).status >= 400
        except UnavailableError:
            return True

    def _ask(self, url: str, manner: _Manner) -> Said:
        started = time.monotonic()
        routes = sorted(self._routes_for(url), key=lambda route: _name(route) not in self.hosts)
        faults: dict[str, Fault] = {}
        for count in itertools.count():
            if said := self._try_each(url, routes, manner, faults):
                return said
            routes = [route for route in routes if faults[_name(route)].kind in _MAY_PASS]
            own = [faults[_name(route)] for route in routes]
            if (pause := self._pause(own, count, time.monotonic() - started)) is None:
                break
            if pause >= 2:
                reason = f"{_name(routes[0])} ({own[0].reason})"
                progress.warn(f"Waiting {human_duration(pause)} for {reason}.")
            time.sleep(pause)
        raise _failure(faults)

    def _try_each(
        self, url: str, routes: list[Route], manner: _Manner, faults: dict[str, Fault]
    ) -> Said | None:
        refused = None
        for at, route in enumerate(routes):
            name, others = _name(route), routes[at + 1 :]
            is_first_look = others and not self.hosts and name not in faults
            seconds = min(self._tuning.timeout, _FIRST_LOOK if is_first_look else math.inf)
            try:
                said = self._once(route, seconds, manner)
                is_bare = said.data is None and "x-error-code" not in said.headers
                if (
                    manner.wants_json and is_bare and route.url != url
                ):  # not the service's own words
                    raise Fault(Kind.REFUSED, f"HTTP {said.status}")
            except Fault as fault:
                progress.detail(f"{name}: {fault.reason}")
                faults[name] = fault
                continue
            if said.status < 400:
                self.hosts += [name] * (manner.wants_json and name not in self.hosts)
                return said
            refused = said if said.had_login or not refused else refused
            # A mirror gets no login, and may be blocked itself, so another host may say more.
            if said.status != 403 and not any(map(self._web.has_login, others)):
                break
        return refused

    def _pause(self, faults: list[Fault], count: int, waited: float) -> float | None:
        """Until the next round; None to give up. Only a host that has spoken is waited for."""
        tuning = self._tuning
        asked = [fault.pause for fault in faults if fault.pause is not None]
        pause = max(min(asked, default=0), min(2.0 ** min(count, 9) / 4, _LONGEST_PAUSE))
        if tuning.retries is not None:
            goes_on = count < tuning.retries and pause <= tuning.longest_pause
        elif self.hosts or asked:
            goes_on = waited + pause <= tuning.wait
        else:
            goes_on = count < _FIRST_ROUNDS and waited < tuning.first_contact
        return pause if faults and goes_on else None

    def _once(self, route: Route, seconds: float, manner: _Manner) -> Said:
        wants_json, follow, anonymously = manner
        body = bytearray()
        with _cut_if_silent(seconds) as (control, heard):
            span = None if wants_json else (0, 1)
            reply = self._web.ask(route, span, control, follow=follow, anonymously=anonymously)
            with closing(reply):
                _check_for_passing_trouble(reply)
                chunks = reply.read(1 << 16) if wants_json else iter(())
                is_gzip = wants_json and "gzip" in reply.headers.get("content-encoding", "")
                for chunk in gunzipped(chunks) if is_gzip else chunks:
                    heard()
                    body += chunk
                    if len(body) > _LARGEST_REPLY:
                        raise Fault(Kind.REFUSED, "its reply has no end")
        data = None
        with suppress(ValueError, RecursionError):
            data = json.loads(body)
        if wants_json and data is None and reply.status < 400:
            if body.lstrip().startswith((b"[", b"{")):
                raise Fault(Kind.HICCUP, "its reply was cut short")
            raise Fault(Kind.INTERCEPTED, "sent no listing (a login or a block page?)")
        return Said(reply.status, reply.headers, data, self._web.has_login(route))


@contextmanager
def _cut_if_silent(seconds: float) -> Iterator[tuple[Control, Callable[[], None]]]:
    """Yield a request's control, and a function to call whenever something arrives."""
    control, is_over, heard_at = Control(), threading.Event(), time.monotonic()

    def heard() -> None:
        nonlocal heard_at
        heard_at = time.monotonic()

    def watch() -> None:
        while (left := heard_at + seconds - time.monotonic()) > 0:
            if is_over.wait(min(left, 60)):
                return
        control.cancel()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield control, heard
    except Fault:
        if control.is_cancelled:
            raise Fault(Kind.SILENT, "silent for too long") from None
        raise
    finally:
        is_over.set()


def _check_for_passing_trouble(reply: Reply) -> None:
    try:
        check_status(reply, asked_range=False)
    except Fault as fault:
        if fault.kind in (*_MAY_PASS, Kind.INTERCEPTED):
            raise


def _name(route: Route) -> str:
    return short_name(host_of(route.url))


def _failure(faults: dict[str, Fault]) -> UnavailableError:
    for host, fault in faults.items():
        if fault.kind is Kind.BUSY and fault.pause is not None:
            asks = f", and asks to wait {human_duration(fault.pause)}" * bool(fault.pause)
            return UnavailableError(
                f"{host} limits the rate of requests{asks}.",
                hint="Try again later, or give a longer --wait. A login may raise the limit.",
            )
    lines = "".join(f"\n  {host}: {fault.reason}" for host, fault in faults.items())
    return UnavailableError(
        f"Could not get the list of files:{lines or ' no chosen mirror has it.'}",
        hint="Check the network and HTTPS_PROXY. For Hugging Face in China, use --mirror cn.",
    )
