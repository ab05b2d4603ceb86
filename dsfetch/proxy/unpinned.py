"""Answering a GET or a HEAD that no pin answers: from a remembered copy, or from its host."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from urllib.parse import urlsplit

import h11

from dsfetch import progress
from dsfetch.errors import DsfetchError
from dsfetch.fetching import http_caching, remembered
from dsfetch.fetching.pull_through import UrlPull
from dsfetch.fetching.relay import Relay
from dsfetch.fetching.remembered import Copy
from dsfetch.fetching.urls import ASKING_SECONDS, moved_on, name_in
from dsfetch.model import FileSpec
from dsfetch.proxy.answer import FileReply
from dsfetch.proxy.failures import Failures
from dsfetch.proxy.keeper import Asked, Keeper
from dsfetch.proxy.onward import Onward, Wanted, is_a_page
from dsfetch.proxy.parts import Part
from dsfetch.proxy.passing import Passing
from dsfetch.proxy.peer import QUIET, REDIRECTS, Peer
from dsfetch.proxy.summary import Summary
from dsfetch.proxy.upstream import Reply, Upstream, send_head
from dsfetch.proxy.url_pulls import UrlPulls, as_the_program, described
from dsfetch.redaction import login_headers_in
from dsfetch.session import Session
from dsfetch.store.blobs import SMALL, Blob
from dsfetch.transfer.protocols.body import length_in, range_in, version_in
from dsfetch.transfer.replies import Fault, Kind
from dsfetch.transfer.urls import local_path

_CONDITIONS = ("if-none-match", "if-modified-since", "if-match", "if-unmodified-since")
# The file as it is, and also where the program has a copy already.
_WHOLE_AND_PLAIN = {"accept-encoding": "identity", "if-none-match": "", "if-modified-since": ""}
_VERSIONS = ("etag", "last-modified")
_BEFORE_A_PIN = 4  # seconds of silence, after which a moving pin's other mirrors are used
_CHEAP_TO_COMPARE = 4 << 20
_HELD_SECONDS, _HELD_WITH_INTERIM, _HELD_BYTES = 3, 300, 16 << 20


class Unpinned:
    """Any thread may use it."""

    def __init__(
        self, session: Session, summary: Summary, failures: Failures, onward: Onward, relay: Relay
    ) -> None:
        self._session, self._summary, self._failures = session, summary, failures
        self._onward, self._relay = onward, relay
        self._keeper = Keeper(session, summary)
        self._pulls = UrlPulls(session, self._keeper)
        self._notes = progress.FirstFew(progress.note)

    def stop(self) -> None:
        self._pulls.close()

    def close(self) -> None:
        """What has arrived whole is stored first."""
        self._keeper.close()

    def answer(self, client: Peer, upstream: Upstream, asked: Asked) -> None:
        """It sends nothing if it is offline and has no copy, or if a moving pin still holds."""
        self._keeper.wait_for(asked.url)
        client.drop_body()
        urls, headers = dict.fromkeys((asked.url, asked.request.url)), asked.request.headers
        found = (remembered.find(self._session, url, headers) for url in urls)
        copy, blob = next(filter(None, found), (None, None))
        if copy and blob and (copy.is_imported or self._session.settings.offline):
            if not copy.is_imported:
                self._notes.say(f"dsfetch: {asked.shown} is the copy from {copy.age} ago.")
            self._from_copy(client, asked, copy, blob, copy.headers)
        elif not copy and (taken := self._from_libraries(asked)):
            size = taken.path.stat().st_size
            copy = remembered.imported_copy(asked.url, taken.sha256, size)
            self._from_copy(client, asked, copy, taken, {})
        elif self._is_in_a_folder(asked):
            self._from_scheduler(client, asked, None)
        else:
            self.from_host(client, upstream, asked, copy, blob)

    def from_host(
        self,
        client: Peer,
        upstream: Upstream,
        asked: Asked,
        copy: Copy | None = None,
        blob: Blob | None = None,
    ) -> None:
        if self._session.settings.offline:
            return
        request = asked.request.with_headers(
            _WHOLE_AND_PLAIN if asked.recorder or asked.moving else {}
        )
        copy = None if asked.has_login else copy
        # A program that has a copy of its own asks about that one.
        ours = None if any(name in request.headers for name in _CONDITIONS) else copy
        seconds = ASKING_SECONDS if copy else _BEFORE_A_PIN if asked.moving else None
        steps = list if seconds else partial(self._failures.steps_for, asked.shown)
        wanted = Wanted(asked.url, asked.has_login, is_pinned=bool(asked.moving))
        try:
            with self._summary.waiting(asked.shown, steps):
                reply = self._onward.ask(upstream, client, request, wanted, ours, seconds)
            if reply.status in (502, 503, 504) and copy:
                upstream.skip_body(reply)
                raise Fault(Kind.TRANSIENT, f"HTTP {reply.status}")
        except Fault as fault:
            if upstream.is_interrupted or not (copy or asked.moving):
                raise
            if copy and blob:
                self._notes.say(
                    f"dsfetch: cannot reach {request.origin.host} ({fault.reason}), so "
                    f"{asked.shown} is the copy from {copy.age} ago."
                )
                self._from_copy(client, asked, copy, blob, copy.headers)
            return
        copy = ours
        if copy and blob and copy.is_confirmed_by(reply.request.url, reply.status, reply.headers):
            upstream.skip_body(reply)
            with suppress(OSError):
                remembered.save(self._session, [remembered.confirmed(copy)])
            fresh = {k: v for k, v in reply.headers.items() if not http_caching.is_of_body(k)}
            self._from_copy(client, asked, copy, blob, copy.headers | fresh)
        elif copy and reply.status == 304:  # about another file than ours
            upstream.skip_body(reply)
            self.from_host(client, upstream, asked)
        elif asked.moving and self._pin_still_holds(asked, reply):
            upstream.skip_body(reply)
        else:
            self._pass_on(client, upstream, asked, reply)

    def _pin_still_holds(self, asked: Asked, reply: Reply) -> bool:
        """Then any mirror may give the file. A small one is simply taken, and compared."""
        assert asked.moving
        file, size = asked.moving.file, length_in(reply.headers)
        if blob := self._session.blobs.find(file.pin):
            file = file._replace(size=blob.path.stat().st_size)
        is_same = size == file.size and (size or 0) > _CHEAP_TO_COMPARE
        return reply.status != 200 or is_a_page(reply) or is_same

    def _pass_on(self, client: Peer, upstream: Upstream, asked: Asked, reply: Reply) -> None:
        request, recorder, headers = asked.request, asked.recorder, reply.headers
        if login_headers_in(reply.request.headers):  # which may be ours, for a mirror
            asked = asked._replace(has_login=True)
        if reply.status < 300:
            self._summary.got(asked.shown)
        is_whole = request.method == "GET" and reply.status == 200
        if recorder:
            starts = recorder.observe(request, asked.starts, reply.status, headers)
            asked, is_whole = asked._replace(starts=starts or asked.starts), starts is not None
        is_a_file = reply.status == 200 and not is_a_page(reply)
        may_resume = is_a_file and bool(version_in(headers) or length_in(headers))
        if not (is_whole and (asked.wants(headers) or may_resume)):
            if reply.status not in REDIRECTS:
                self._summary.passed_on[request.origin.host] = None
            self._pass_unkept(client, upstream, asked, reply)
            return
        passing = Passing(self._session, self._keeper, client, asked, reply)
        may_resume &= passing.start_a_copy(self._pulls.access_for(asked, reply))
        early: list[h11.Data] = []
        if http_caching.is_compressed_on_the_way(headers, name_in(asked.url)):
            # The scheduler gets the plain file, which cannot follow compressed bytes.
            is_held = may_resume and version_in(headers)
            is_for_scheduler = is_held and not _read_ahead(client, upstream, early)
            may_resume = False
        else:
            is_limited = self._session.settings.options.get("limit_rate") is not None
            is_large = may_resume and (length_in(headers) or 0) > SMALL and version_in(headers)
            is_for_scheduler = is_large and (is_limited or self._pulls.is_begun(asked, reply))
        if is_for_scheduler:
            upstream.close()
            self._from_scheduler(client, asked, reply)
            return
        follow = partial(self._follow, asked, reply) if may_resume else None
        with ExitStack() as stack, self._summary.getting(asked.shown, passing):
            if pull := passing.send(upstream, stack, follow, early):
                answer = FileReply(client, request, described(asked, {}), self._relay)
                if not answer.after(passing.had, passing.out, passing.size, pull, self._is_closed):
                    self._fail(client, asked, pull)

    def _pass_unkept(self, client: Peer, upstream: Upstream, asked: Asked, reply: Reply) -> None:
        """A range that is cut goes on, as for a client that resumes its own download."""
        request, version = reply.request, version_in(reply.headers)
        span, size = range_in(reply.headers) or (None, None)
        is_a_part = request.method == "GET" and reply.status == 206 and version
        if not (is_a_part and span and len(span) == length_in(reply.headers)):
            upstream.pass_on(client, reply)
            return
        part = Part(self._session, client, FileSpec(name_in(request.url), {}, size), span)
        send_head(client, reply)
        with suppress(Fault):
            for event in upstream.body():
                part.send(event.data if isinstance(event, h11.Data) else b"", version)
        route = as_the_program(request.url, request.headers)._replace(is_private=asked.has_login)
        if not part.finish([route], lambda: None):
            raise Fault(Kind.TRANSIENT, "the connection was cut")

    def _from_scheduler(self, client: Peer, asked: Asked, reply: Reply | None) -> None:
        def answer() -> FileReply:
            headers = {k: v for k, v in pull.headers.items() if not http_caching.is_framing(k)}
            return FileReply(client, asked.request, described(asked, headers), self._relay)

        with self._follow(asked, reply) as pull, self._summary.getting(asked.shown, pull):
            answer().wait_for_bytes(pull, self._is_closed)  # only then are its headers known
            if answer().from_arrival(pull, self._is_closed):
                self._summary.got(asked.shown)
            else:
                self._fail(client, asked, pull)

    def _follow(self, asked: Asked, reply: Reply | None) -> AbstractContextManager[UrlPull]:
        # A signed URL expires, and the program's own then gives a new one.
        routes = self._onward.routes(asked.request.url, has_login=asked.has_login)
        if asked.url != asked.request.url:
            routes += self._onward.routes(asked.url)
        return self._pulls.following(asked, reply, routes)

    def _from_libraries(self, asked: Asked) -> Blob | None:
        recorder = asked.recorder if asked.request.method == "GET" else None
        return recorder.take_from_libraries(asked.url, None) if recorder else None

    def _is_in_a_folder(self, asked: Asked) -> bool:
        """The user's `rewrite` may lead to one."""
        best = self._onward.routes(asked.url, has_login=asked.has_login)[0].url
        return best.startswith("file:") and os.path.isfile(local_path(best))

    def _from_copy(
        self, client: Peer, asked: Asked, copy: Copy, blob: Blob, headers: Mapping[str, str]
    ) -> None:
        file = described(asked, headers)
        if copy.is_imported:  # its name is all that tells its type
            file = file._replace(hashes={"sha256": copy.sha256})
        answer = FileReply(client, asked.request, file, self._relay)
        check = self._relay.check_of(blob) if asked.request.method == "GET" else None
        if not asked.recorder and http_caching.client_has(asked.request.headers, headers):
            client.start_reply(304, {k: v for k, v in headers.items() if k in _VERSIONS})
            client.send(h11.EndOfMessage())
        elif not (answer.from_arrival(check, self._is_closed) if check else answer.from_blob(blob)):
            self._failures.got_wrong_bytes(asked.shown)
            client.refuse(502, "the copy cannot be sent")
            return
        self._summary.got(asked.shown)
        if asked.recorder:
            asked.recorder.add_copy(asked.request, asked.starts, copy)
        pins = self._session.blobs.candidates(asked.moving.file.pin) if asked.moving else ()
        if asked.moving and blob in pins:
            self._summary.cached[copy.sha256] = asked.moving.entry.full_name, copy.size
            return
        if asked.moving:
            self._summary.say_once(progress.warn, moved_on(asked.url, asked.moving))
        self._summary.reused_unverified[asked.url] = urlsplit(asked.url).hostname or "", copy.size

    def _fail(self, client: Peer, asked: Asked, pull: UrlPull) -> None:
        if self._pulls.is_closed:
            raise ConnectionAbortedError
        if isinstance(error := pull.error, DsfetchError | OSError):
            self._failures.add(asked.shown, error)
        else:
            self._failures.has_changed(asked.shown)
        client.refuse(502, "the file cannot be had")

    def _is_closed(self) -> bool:
        return self._pulls.is_closed


def _read_ahead(client: Peer, upstream: Upstream, early: list[h11.Data]) -> bool:
    """Put all of the body in `early`, or as much as may be held. False if it is cut or stalls."""
    began_at = heard_at = time.monotonic()
    size = 0
    with suppress(Fault):
        for event in upstream.body(QUIET):
            now = time.monotonic()
            if isinstance(event, h11.Data):
                early.append(event)
                size, heard_at = size + len(event.data), now
            held_for = _HELD_WITH_INTERIM if client.skips_interim else _HELD_SECONDS
            is_enough = size > _HELD_BYTES or now > began_at + held_for
            if isinstance(event, h11.EndOfMessage) or is_enough:
                return True
            if now > heard_at + ASKING_SECONDS:
                break
            client.show_life()
    return False
