"""Which requests are answered from pins, and getting their files."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING
from urllib.parse import unquote

import h11

from dsfetch import progress
from dsfetch.catalog import trust
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.lookup.url_normalisation import hosts_of, site_in
from dsfetch.fetching import remembered
from dsfetch.fetching.advice import is_out_of_reach
from dsfetch.fetching.relay import Relay, is_dsfetch
from dsfetch.fetching.urls import listed_at, may_have_moved
from dsfetch.model import Entry, Provenance, Route, split_name
from dsfetch.proxy import redaction
from dsfetch.proxy.answer import FileReply
from dsfetch.proxy.parts import Part, part_asked
from dsfetch.proxy.peer import Peer, Request, url_of
from dsfetch.proxy.record.recorder import Recorder
from dsfetch.proxy.summary import Failure, Summary
from dsfetch.redaction import is_redacted
from dsfetch.resolving.modelscope_mirror import with_modelscope_copies
from dsfetch.retention.leases import mark_used
from dsfetch.session import Session
from dsfetch.store.blobs import Blob
from dsfetch.text import human_size, is_web, quoted
from dsfetch.transfer.protocols.network.dialer import Origin
from dsfetch.transfer.urls import host_of, short_name

if TYPE_CHECKING:
    from dsfetch.fetching.pull_through import Pull

_HOLD_FOR_A_CHECK = 0.4  # seconds; if it ends by then, a damaged file is replaced unseen
# The Hub's client needs the Hub's headers, so `Hub` answers it.
_HUB_AGENT = re.compile(r"\b(hf_hub|huggingface_hub)/")


class PinnedFiles:
    def __init__(
        self,
        session: Session,
        summary: Summary,
        relay: Relay,
        skips: Sequence[str],
        record: str,
        recorder: Recorder | None,
        note_miss: Callable[[Request], None],
    ) -> None:
        self._note_miss = note_miss
        self._session, self._summary, self._skips = session, summary, skips
        self._offline = session.settings.offline
        self._renewed = "" if self._offline else split_name(record)[0]
        self._sites = session.pins.sites(offline=self._offline) | remembered.typed_sites(session)
        self._pulls: dict[str, Pull] = {}
        self._relay, self._recorder = relay, recorder
        self._notes = progress.FirstFew(progress.note)
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._is_closed = False

    @property
    def hosts(self) -> list[str]:
        return [host for site in self._sites for host in hosts_of(site)]

    def lists(self, origin: Origin) -> bool:
        site = site_in(url_of(origin))
        return site in self._sites and origin.host in hosts_of(site)

    def skips(self, url: str) -> bool:
        """A pattern may be a whole URL, one with no scheme, or a host."""
        bare = url.partition("://")[2]
        spellings = {
            url,
            bare,
            bare.partition("/")[0],
            bare.partition("?")[0],
            redaction.shown(url),
        }
        spellings |= set(map(unquote, spellings))
        return any(
            text == glob or fnmatchcase(text, glob) for glob in self._skips for text in spellings
        )

    def leaves_alone(self, request: Request) -> bool:
        is_ours = is_dsfetch(request.headers.get("user-agent", ""))
        return self.skips(request.url) or (is_ours and not self._offline)

    def name_a_stranger(self, url: str, entry: Entry) -> None:
        if trust.may_be_a_strangers(entry.provenance):
            whose = "this project" if entry.provenance is Provenance.PROJECT else "a bundle"
            message = f"dsfetch: {url} is answered by {entry.full_name}, an entry from {whose}."
            self._summary.say_once(progress.note, message)

    def match(self, request: Request) -> Match | None:
        """The pin that answers a request. None if only its host can."""
        agent = request.headers.get("user-agent", "")
        if (
            request.method not in ("GET", "HEAD")
            or self.skips(request.url)
            or _HUB_AGENT.search(agent)
        ):
            return None
        match = listed_at(self._session, request.url, request.headers, renewing=self._renewed)
        if match is None or self._session.blobs.find(match.file.pin):
            return match
        # A dsfetch inside the child holds the file's lock already, so a pull would wait for ever.
        return match if not is_dsfetch(agent) and self.routes(request, match) else None

    def may_have_moved(self, request: Request, match: Match) -> bool:
        """With --no-fallback, the origin may be none of the hosts to ask."""
        mirrors = self._session.mirrors
        return may_have_moved(match, request.url) and bool(mirrors.with_no_pin(request.url))

    def answer(self, client: Peer, request: Request, match: Match) -> Blob | None:
        """Returns the file, if it was sent. Where the cache cannot take it, nothing is answered."""
        entry, file, url = match.entry, match.file, redaction.shown(request.url)
        self.name_a_stranger(url, entry)
        answer = FileReply(client, request, file, self._relay)
        blob = self._session.blobs.find(file.pin)
        if not blob and self._recorder and request.method == "GET":
            blob = self._recorder.take_from_libraries(request.url, file)
        if blob:
            self._session.lease.add([blob.sha256])  # the program may ask again
            mark_used(self._session.cache, blob.sha256)
        check = self._relay.check_of(blob) if blob and request.method == "GET" else None
        if check and check.wait(_HOLD_FOR_A_CHECK):
            blob, check = check.blob(), None
        if check:
            if not (blob := answer.from_arrival(check, lambda: self._is_closed)):
                self._fail(client, url, None)
        elif blob:
            if not answer.from_blob(blob):
                self._fail(client, url, None)
                return None
        elif request.method == "HEAD":
            answer.head_only()
        # With no route, its only copy has proved damaged.
        elif not self.routes(request, match) or self._sends_a_part(client, request, match, answer):
            return None
        else:
            with self._summary.getting(url, pull := self._pull(request, match)):
                blob = answer.from_arrival(pull, lambda: self._is_closed)
            if not blob:
                if self._offline or is_out_of_reach(pull.error):
                    self._note_miss(request)
                self._fail(client, url, pull)
        if blob:
            self._count(url, match, blob)
        return blob

    def _sends_a_part(
        self, client: Peer, request: Request, match: Match, answer: FileReply
    ) -> bool:
        """A recording needs the whole file, and so does one that is on its way."""
        file, mirrors = match.file, self._session.mirrors
        span = part_asked(request, answer, file)
        if span is None or self._recorder or file.pin.hex in self._pulls:
            return False
        if self._relay.has_sent_unverified(file.pin):  # the program may be resuming
            return False
        routes = [route for tier in self.routes(request, match) for route in tier]
        if not all(is_web(route.url) for route in routes):
            return False
        own = file.urls[0] if match.entry.addresses and file.urls else request.url
        trusted = {route.url for route in mirrors.with_no_pin(own)}
        routes = [
            route
            for route in routes
            if route.url in trusted or any(m.claims(route.url) for m in mirrors.named_by_user)
        ]
        part = Part(self._session, client, file, span)
        if route := part.finish(routes, lambda: answer.start(file.size)):
            self._summary.passed_on[f"parts of files from {short_name(host_of(route.url))}"] = None
        has_begun = client.http.our_state is not h11.SEND_RESPONSE
        if has_begun and not route:
            failure = Failure("a part of it was cut off", ["Run the same command."])
            self._summary.failed[redaction.shown(request.url)] = failure
        return has_begun

    def _count(self, url: str, match: Match, blob: Blob) -> None:
        summary, is_new = self._summary, match.file.pin.hex in self._pulls
        if trust.has_pin(match.file):
            table = summary.fetched if is_new else summary.cached
        else:
            table = summary.fetched_unverified if is_new else summary.reused_unverified
        table[blob.sha256] = title_of(match.entry), blob.path.stat().st_size
        summary.got(url)

    def close(self) -> None:
        """Unfinished downloads keep what has arrived."""
        with self._lock, self._stack:
            self._is_closed = True
            for pull in self._pulls.values():
                pull.cancel()
            for pull in self._pulls.values():
                pull.join()

    def routes(self, request: Request, match: Match) -> list[list[Route]]:
        """None for a gated file with a login that the downloader cannot use."""
        from dsfetch.fetching.downloads import tiers_for

        # A recording is gated as a whole, but most of its files may need no login.
        tiers = tiers_for(self._session, match.entry._replace(manual=""), match.file)
        if match.file.vary:  # the downloader's own headers would get another form of it
            return list(filter(None, ([r for r in tier if r.by_hash] for tier in tiers)))
        logins = redaction.secrets_in(request.url, request.headers)
        if self._offline:
            return tiers
        if not match.entry.is_marked_gated or not (logins or "cookie" in request.headers):
            return (
                [*tiers, [Route(request.url)]] if any(map(is_redacted, match.file.urls)) else tiers
            )
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        is_usable = scheme.lower() == "bearer" and logins == [token]
        return [[Route(request.url, token)], *tiers] if is_usable else []

    def _pull(self, request: Request, match: Match) -> Pull:
        from dsfetch.fetching.pull_through import Pull

        file = match.file._replace(contents=())  # unpacked content is of no use to the child
        match = match._replace(file=with_modelscope_copies(self._session, match.entry, [file])[0])
        with self._lock:
            if self._is_closed:
                raise ConnectionAbortedError
            pull = self._pulls.get(file.pin.hex)
            if pull is None or not pull.is_current or (pull.succeeded and not pull.blob()):
                if not self._pulls:
                    self._stack.enter_context(self._session.scheduler)
                label = f"{file.name} of {title_of(match.entry)} ({human_size(file.size)})"
                self._notes.say(f"dsfetch: getting {label}.")
                pull = Pull(self._session, match.entry, file, self.routes(request, match))
                self._pulls[file.pin.hex] = pull
            return pull

    def _fail(self, client: Peer, url: str, pull: Pull | None) -> None:
        has_begun = client.http.our_state is not h11.SEND_RESPONSE
        if self._is_closed:
            raise ConnectionAbortedError
        if pull and pull.failed_here and not has_begun:
            return
        skip, delete = f"--skip {quoted(url)}", "Delete any part of it that the command has saved"
        if pull and pull.got_wrong_bytes and not trust.has_pin(pull.file):
            message = f"What {url} gave lacks the hash in its name, so it is damaged. {delete}, "
            message += f"and try again. To take it as it is, add: {skip}"
        elif pull and pull.got_wrong_bytes:
            message = f"{url} no longer holds its pinned file. {delete}. To take it as it is now, "
            message += f"add: {skip}"
        elif not pull or pull.blob():
            message = f"A mirror, or a damaged copy, gave the command wrong bytes for {url}. "
            message += f"{delete}, and run the command again."
        elif pull.failed_here:
            message = f"{url} could not be stored. To get it without the cache, add: {skip}"
        else:
            message = f"No mirror gave {url}."  # the pull has said why, and what to do
        is_lost = bool(pull and pull.error and not pull.got_wrong_bytes and not pull.failed_here)
        steps = (
            ["Try another --mirror. Or save it with a browser, then: dsfetch import FILE"]
            if is_lost
            else []
        )
        self._summary.failed[url] = Failure(steps=steps)
        self._summary.say_once(progress.warn, message)
        client.refuse(502, "the pinned file cannot be had")


def title_of(entry: Entry) -> str:
    return entry.addresses[-1] if entry.addresses else entry.full_name
