"""Which requests are answered from pins, and getting their files."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING
from urllib.parse import unquote

import h11

from dsfetch import progress
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.catalog.lookup.spellings import hosts_of, site_in
from dsfetch.catalog.registry import Provenance
from dsfetch.model import Dataset, Route, split_name
from dsfetch.proxy import secrecy
from dsfetch.proxy.answer import PinnedReply
from dsfetch.proxy.peer import Asked, Peer, url_of
from dsfetch.proxy.tally import Tally
from dsfetch.store.blobs import Blob
from dsfetch.text import human_size, quoted
from dsfetch.transfer.protocols.network.dialer import Origin
from dsfetch.workspace.hub.twins import with_twins
from dsfetch.workspace.session import Session
from dsfetch.workspace.urls import listed_at

if TYPE_CHECKING:
    from dsfetch.workspace.pulls import Follower, Pull

# A dsfetch inside the child holds the file's lock already, so a pull would wait for ever.
_OUR_AGENT = re.compile(r"\bdsfetch/")
# The Hub's client needs the Hub's headers, so `Hub` answers it.
_HUB_AGENT = re.compile(r"\b(hf_hub|huggingface_hub)/")


class PinnedFiles:
    def __init__(self, session: Session, tally: Tally, skips: Sequence[str], record: str) -> None:
        self._session, self._tally, self._skips = session, tally, skips
        self._offline = session.settings.offline
        self._renewed = "" if self._offline else split_name(record)[0]
        self._sites = session.pins.sites(bundles=self._offline)
        self._pulls: dict[str, Pull] = {}
        self._unchecked: dict[str, list[Follower]] = {}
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
        spellings = {url, bare, bare.partition("/")[0], bare.partition("?")[0], secrecy.shown(url)}
        spellings |= set(map(unquote, spellings))
        return any(
            text == glob or fnmatchcase(text, glob) for glob in self._skips for text in spellings
        )

    def leaves_alone(self, asked: Asked) -> bool:
        is_ours = _OUR_AGENT.search(asked.headers.get("user-agent", ""))
        return self.skips(asked.url) or bool(is_ours and not self._offline)

    def name_a_stranger(self, url: str, dataset: Dataset, provenance: Provenance) -> None:
        if provenance in (Provenance.PROJECT, Provenance.BUNDLE):
            whose = "this project" if provenance is Provenance.PROJECT else "a bundle"
            message = f"dsfetch: {url} is answered by {dataset.full_name}, an entry from {whose}."
            self._tally.say_once(progress.note, message)

    def match(self, asked: Asked) -> Match | None:
        """The pin that answers a request. None if only its host can."""
        agent = asked.headers.get("user-agent", "")
        if asked.method not in ("GET", "HEAD") or self.skips(asked.url) or _HUB_AGENT.search(agent):
            return None
        match = listed_at(self._session, asked.url, renewing=self._renewed)
        if match is None or self._session.blobs.find(match.file.pin):
            return match
        return match if not _OUR_AGENT.search(agent) and self.routes(asked, match) else None

    def answer(self, client: Peer, asked: Asked, match: Match) -> Blob | None:
        """Returns the file, if it was sent. Where the cache cannot take it, nothing is answered."""
        dataset, file, url = match.dataset, match.file, secrecy.shown(asked.url)
        self.name_a_stranger(url, dataset, match.provenance)
        answer = PinnedReply(client, asked, file, self._unchecked.setdefault(file.pin.hex, []))
        if blob := self._session.blobs.find(file.pin):
            if not answer.from_blob(blob):
                self._fail(client, url, self._pulls[file.pin.hex])
                return None
        elif asked.method == "HEAD":
            answer.head_only()
        elif not (
            blob := answer.from_pull(pull := self._pull(asked, match), lambda: self._is_closed)
        ):
            self._fail(client, url, pull)
        if blob:
            table = self._tally.fetched if file.pin.hex in self._pulls else self._tally.cached
            table[blob.sha256] = _title(dataset), blob.path.stat().st_size
        return blob

    def close(self) -> None:
        """Unfinished downloads keep what has arrived."""
        with self._lock, self._stack:
            self._is_closed = True
            for pull in self._pulls.values():
                pull.cancel()
            for pull in self._pulls.values():
                pull.join()

    def routes(self, asked: Asked, match: Match) -> list[list[Route]]:
        """None for a gated file with a login that the downloader cannot use."""
        from dsfetch.workspace.downloads import tiers_for

        # A recording is gated as a whole, but most of its files may need no login.
        tiers = tiers_for(self._session, match.dataset._replace(manual=""), match.file)
        logins = secrecy.secrets_in(asked.url, asked.headers)
        if self._offline or not match.dataset.manual or not (logins or "cookie" in asked.headers):
            return tiers
        scheme, _, token = asked.headers.get("authorization", "").partition(" ")
        is_usable = scheme.lower() == "bearer" and logins == [token]
        return [[Route(asked.url, token)], *tiers] if is_usable else []

    def _pull(self, asked: Asked, match: Match) -> Pull:
        from dsfetch.workspace.pulls import Pull

        file = match.file._replace(contents=())  # unpacked content is of no use to the child
        match = match._replace(file=with_twins(self._session, match.dataset, [file])[0])
        with self._lock:
            if self._is_closed:
                raise ConnectionAbortedError
            pull = self._pulls.get(file.pin.hex)
            if pull is None or not pull.is_current or (pull.succeeded and not pull.blob()):
                if not self._pulls:
                    self._stack.enter_context(self._session.scheduler)
                label = f"{file.name} of {_title(match.dataset)} ({human_size(file.size)})"
                self._notes.say(f"dsfetch: getting {label}.")
                pull = Pull(self._session, match.dataset, file, self.routes(asked, match))
                self._pulls[file.pin.hex] = pull
            return pull

    def _fail(self, client: Peer, url: str, pull: Pull) -> None:
        has_begun = client.http.our_state is not h11.SEND_RESPONSE
        if self._is_closed:
            raise ConnectionAbortedError
        if pull.failed_here and not has_begun:
            return
        self._tally.failed[url] = None
        skip, delete = f"--skip {quoted(url)}", "Delete any part of it that the command has saved"
        if pull.got_wrong_bytes:
            message = f"{url} no longer holds its pinned file. {delete}. To take it as it is now, "
            message += f"add: {skip}"
        elif pull.blob():
            message = f"A mirror sent wrong bytes for {url}. The right file is now in the cache. "
            message += f"{delete}, and run the command again."
        elif pull.failed_here:
            message = f"{url} could not be stored. To get it without the cache, add: {skip}"
        else:
            message = f"No mirror gave {url}. Run the command again to resume, or try --mirror."
        self._tally.say_once(progress.warn, message)
        client.refuse(502, "the pinned file cannot be had")


def _title(dataset: Dataset) -> str:
    return dataset.addresses[-1] if dataset.addresses else dataset.full_name
