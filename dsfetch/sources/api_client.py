"""Asking a service's API, through the same mirrors, proxies and retries as a download."""

from __future__ import annotations

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from dsfetch import progress
from dsfetch.errors import UnavailableError
from dsfetch.model import Route
from dsfetch.sources.address import RateLimitError, Response, UnfinishedReplyError
from dsfetch.sources.pace import Pace
from dsfetch.text import human_duration, without_login
from dsfetch.transfer import advice
from dsfetch.transfer.policy.retry_budget import Failures, RetryBudget
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols.body import check_status, codings_in, decoded, length_in
from dsfetch.transfer.protocols.client import Control, Reply
from dsfetch.transfer.protocols.web import Web
from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.urls import host_of, short_name

_LARGEST_REPLY = 256 << 20
_FIRST_LOOK = 15.0  # seconds of silence, while another host has not been tried
_LONG_PAUSE = 2.0  # the user is told of it
_OTHER_WAYS = {
    "huggingface.co": "Check any HF_ENDPOINT. For Hugging Face in China, use --mirror cn.",
    "modelscope.cn": "Check any MODELSCOPE_ENDPOINT.",
}
_MAY_PASS = (Kind.TRANSIENT, Kind.UNREACHABLE, Kind.SILENT, Kind.BUSY)


class _Manner(NamedTuple):
    wants_json: bool = False
    wants_page: bool = False  # with neither, only the headers are read
    follow: bool = True
    anonymously: bool = False
    is_head: bool = False

    @property
    def wants_body(self) -> bool:
        return self.wants_json or self.wants_page


class _Unfinished(Fault):
    """The reply had begun."""


class _Candidate:
    """A host that may answer. When it is asked again is decided as for a download."""

    def __init__(self, route: Route, budget: RetryBudget) -> None:
        self.route = route
        self._budget, self._failures = budget, Failures()
        self._paused_until = -math.inf

    @property
    def fault(self) -> Fault | None:
        return self._failures.fault

    def failed(self, fault: Fault, asked_at: float, tuning: Tuning) -> None:
        now = time.monotonic()
        self._failures.note_try(asked_at, tuning)
        self._failures.add(fault, asked_at, now, tuning)
        if fault.pause is not None:
            self._budget.take_promise()
            self._paused_until = now + fault.pause

    def ready_at(self) -> float:
        return max(self._budget.ready_at(self._failures), self._paused_until)

    def is_live(self) -> bool:
        if self.fault and self.fault.kind not in _MAY_PASS:
            return False
        has_run_out = self._budget.has_run_out(self._failures)
        return not has_run_out and self._budget.can_outlast(self._paused_until)


class WebApiClient:
    def __init__(self, web: Web, tuning: Tuning, routes_for: Callable[[str], list[Route]]) -> None:
        self._hosts: dict[str, None] = {}
        self._web, self._tuning, self._routes_for = web, tuning, routes_for

    @property
    def hosts(self) -> list[str]:
        """Those that have given a listing."""
        return list(self._hosts)

    def page(self, url: str, *, follow: bool = True) -> Response:
        return self._ask(url, _Manner(wants_page=True, follow=follow))

    def json(self, url: str) -> Response:
        return self._ask(url, _Manner(wants_json=True))

    def public_json(self, url: str) -> Response:
        return self._ask(url, _Manner(wants_json=True, anonymously=True))

    def head(self, url: str, *, follow: bool = False) -> Response:
        return self._ask(url, _Manner(follow=follow, is_head=True))

    def headers(self, url: str, *, follow: bool) -> Response:
        return self._ask(url, _Manner(follow=follow))

    def needs_login(self, url: str) -> bool:
        has_login = any(map(self._web.has_login, self._routes_for(url)))
        return has_login and self.is_closed_to_others(url)

    def is_closed_to_others(self, url: str) -> bool:
        try:
            return self._ask(url, _Manner(follow=False, anonymously=True)).status >= 400
        except UnavailableError:
            return True

    def _ask(self, url: str, manner: _Manner) -> Response:
        routes = sorted(self._routes_for(url), key=lambda route: _name(route) not in self.hosts)
        budget = RetryBudget(self._tuning, time.monotonic(), was_promised=bool(self.hosts))
        live = candidates = [_Candidate(route, budget) for route in routes]
        while live:
            first = min(live, key=_Candidate.ready_at)
            if (pause := first.ready_at() - time.monotonic()) >= _LONG_PAUSE and first.fault:
                reason = f"{_name(first.route)} ({first.fault.reason})"
                progress.warn(f"Waiting {human_duration(pause)} for {reason}.")
            time.sleep(max(pause, 0))
            due = max(first.ready_at(), time.monotonic())
            if response := self._try_each(url, [c for c in live if c.ready_at() <= due], manner):
                return response
            live = [candidate for candidate in live if candidate.is_live()]
        raise _failure(url, {_base(c.route): c.fault for c in candidates if c.fault})

    def _try_each(self, url: str, candidates: list[_Candidate], manner: _Manner) -> Response | None:
        refused, timeout = None, self._tuning.timeout
        for at, candidate in enumerate(candidates):
            route, others = candidate.route, [other.route for other in candidates[at + 1 :]]
            name, asked_at = _name(route), time.monotonic()
            is_first_look = others and not self.hosts and not candidate.fault
            seconds = min(timeout, _FIRST_LOOK) if is_first_look else timeout
            try:
                response = self._once(route, seconds, manner)
                is_bare = response.data is None and "x-error-code" not in response.headers
                if manner.wants_json and is_bare and route.url != url:
                    raise Fault(Kind.REFUSED, f"HTTP {response.status}")  # not the service's words
            except Fault as fault:
                progress.detail(f"{name}: {fault.reason}")
                # A host that was not given the whole timeout may only be slow.
                is_early = fault.kind is Kind.SILENT and seconds < timeout
                counted = Fault(Kind.UNREACHABLE, fault.reason) if is_early else fault
                candidate.failed(counted, asked_at, self._tuning)
                continue
            if response.status < 400:
                if manner.wants_body or manner.is_head:
                    self._hosts[name] = None
                return response._replace(url=_at_origin(response.url, route.url, url))
            refused = response if response.had_login or not refused else refused
            # A mirror gets no login, and may be blocked itself, so another host may say more.
            is_public = manner.anonymously and manner.wants_json
            if response.status != 403 and (is_public or not any(map(self._web.has_login, others))):
                break
        return refused

    def _once(self, route: Route, seconds: float, manner: _Manner) -> Response:
        wants_json, _, follow, anonymously, is_head = manner
        with cut_if_silent(seconds) as (control, on_data):
            span = None if manner.wants_body or is_head else (0, 1)
            reply = self._web.ask(
                route, span, control, follow=follow, anonymously=anonymously, is_head=is_head
            )
            with closing(reply):
                _check_for_passing_trouble(reply)
                body = _body_of(reply, on_data, self._tuning.timeout) if manner.wants_body else b""
        data = None
        if wants_json or reply.status >= 400:
            with suppress(ValueError, RecursionError):
                data = json.loads(body)
        if wants_json and data is None and reply.status < 400:
            if body.lstrip().startswith((b"[", b"{")):
                raise _Unfinished(Kind.TRANSIENT, "its reply was cut short")
            raise Fault(Kind.INTERCEPTED, "sent no listing (a login or a block page?)")
        page = body if manner.wants_page else b""
        had_login = self._web.has_login(route)
        return Response(reply.status, reply.headers, data, had_login, page, reply.url)


def _body_of(reply: Reply, on_data: Callable[[], None], timeout: float) -> bytes:
    body, pace = bytearray(), Pace(length_in(reply.headers), timeout, time.monotonic())

    def arriving() -> Iterator[bytes]:
        for chunk in reply.read(1 << 16):
            on_data()
            if problem := pace.problem_after(len(chunk), time.monotonic()):
                raise Fault(Kind.REFUSED, f"{problem} (on a slow link, raise --timeout)")
            yield chunk

    try:
        for chunk in decoded(arriving(), codings_in(reply.headers)):
            body += chunk
            if len(body) > _LARGEST_REPLY:
                raise Fault(Kind.REFUSED, "its reply has no end")
    except Fault as fault:
        raise _Unfinished(fault.kind, fault.reason, cause=fault.cause) from fault
    return bytes(body)


@contextmanager
def cut_if_silent(seconds: float) -> Iterator[tuple[Control, Callable[[], None]]]:
    """Yield a request's control, and a function to call whenever something arrives."""
    control, is_over, active_at = Control(timeout=seconds), threading.Event(), time.monotonic()

    def on_data() -> None:
        nonlocal active_at
        active_at = time.monotonic()

    def watch() -> None:
        while (left := active_at + seconds - time.monotonic()) > 0:
            if is_over.wait(min(left, 60)):
                return
        control.cancel()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield control, on_data
    except Fault:
        if control.is_cancelled:
            raise Fault(Kind.SILENT, "silent for too long") from None
        raise
    finally:
        is_over.set()


def _check_for_passing_trouble(reply: Reply) -> None:
    try:
        check_status(reply, requested_range=False)
    except Fault as fault:
        if fault.kind in (*_MAY_PASS, Kind.INTERCEPTED):
            raise


def _at_origin(ended_at: str, asked: str, url: str) -> str:
    """`asked` is `url` at a mirror, which has another start. Give `ended_at` the origin's again."""
    if asked == url:
        return ended_at
    start, own_start = asked, url
    while start and start[-1:] == own_start[-1:]:
        start, own_start = start[:-1], own_start[:-1]
    return own_start + ended_at.removeprefix(start) if ended_at.startswith(start) else ended_at


def _name(route: Route) -> str:
    return short_name(host_of(route.url))


def _base(route: Route) -> str:
    return without_login("/".join(route.url.split("/")[:3]))


def _failure(asked: str, faults: dict[str, Fault]) -> UnavailableError:
    for url, fault in faults.items():
        if fault.kind is Kind.BUSY and fault.pause is not None:
            asks = f", and asks to wait {human_duration(fault.pause)}" if fault.pause else ""
            message = f"{short_name(host_of(url))} limits the rate of requests{asks}."
            return RateLimitError(message, hint="\n".join(advice.steps_for([fault.cause])))
    causes = advice.causes_of(faults)
    steps = advice.own_steps(faults) + advice.steps_for(causes)
    lines = advice.describe(faults) or " no chosen mirror has it."
    if faults and all(isinstance(fault, _Unfinished) for fault in faults.values()):
        hint = "Nothing was taken from it. Try again later, or through another --mirror."
        return UnfinishedReplyError(f"The list of files did not arrive whole:{lines}", hint=hint)
    if not causes or causes - advice.OF_THIS_MACHINE:
        steps.append(
            _OTHER_WAYS.get(short_name(host_of(asked)), "Check the address, or use --mirror.")
        )
    return UnavailableError(f"Could not get the list of files:{lines}", hint="\n".join(steps))
