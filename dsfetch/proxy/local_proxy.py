"""The proxy on loopback that `run` and `enable` lead a program to."""

from __future__ import annotations

import base64
import os
import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import progress
from dsfetch.fetching.relay import Relay
from dsfetch.proxy.authority import Authority
from dsfetch.proxy.connection import Connection, Services
from dsfetch.proxy.failures import Failures
from dsfetch.proxy.hub import Hub
from dsfetch.proxy.onward import Onward
from dsfetch.proxy.opened_hosts import OpenedHosts
from dsfetch.proxy.pinned import PinnedFiles
from dsfetch.proxy.record.recorder import Recorder
from dsfetch.proxy.summary import Summary
from dsfetch.proxy.unpinned import Unpinned
from dsfetch.session import Session

_USER = "dsfetch"
_CLOSING_SECONDS = 1


class Scope(NamedTuple):
    """What the user has said about a program's downloads."""

    record: str | None = None
    skips: Sequence[str] = ()
    any_url: bool = False
    tells_at_once: bool = False  # what went wrong, since the end may be hours away


class LocalProxy:
    def __init__(self, services: Services, folder: Path) -> None:
        self.folder = folder  # for the files that the program's variables name
        self.ca = services.authority.pem
        self.program_succeeded = False  # if so, a recording gets the rest of what was read in part
        self._services = services
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        login = f"{_USER}:{os.urandom(16).hex()}"
        self.url = f"http://{login}@127.0.0.1:{self._listener.getsockname()[1]}"
        self._login = base64.b64encode(login.encode())
        self._open: dict[Connection, threading.Thread] = {}
        self._is_closed = False
        threading.Thread(target=self._accept, name="dsfetch proxy", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._services.summary.stop()
        deadline = time.monotonic() + _CLOSING_SECONDS
        talking = dict(self._open)
        for connection in talking:
            connection.interrupt()
        self._services.pinned.close()
        self._services.unpinned.stop()
        for thread in talking.values():
            with suppress(RuntimeError):  # it has not started
                thread.join(max(0, deadline - time.monotonic()))
        self._services.unpinned.close()

    def report(self, command: str) -> None:
        """Say what has happened so far."""
        self._services.summary.report(command, is_final=False)

    def _accept(self) -> None:
        swept_at = time.monotonic()
        while not self._is_closed:
            if time.monotonic() > swept_at + 1:
                swept_at = time.monotonic()
                for connection in list(self._open):
                    connection.end_if_abandoned()
            try:
                connection = Connection(self._listener.accept()[0], self._services, self._login)
                thread = threading.Thread(target=self._talk, args=(connection,), daemon=True)
                self._open[connection] = thread
                thread.start()
            except (OSError, RuntimeError):  # no descriptor or thread is left, for now
                time.sleep(0.05)

    def _talk(self, connection: Connection) -> None:
        try:
            connection.serve()
        finally:
            del self._open[connection]


@contextmanager
def local_proxy(session: Session, scope: Scope, command: str) -> Iterator[LocalProxy]:
    """At its end, it says what happened and saves any recording. `command` is for messages."""
    _ = session.mirrors.named  # so that a wrong --mirror is refused before the command starts
    session.cache.check_usable()
    with ExitStack() as stack:
        recorder = None
        if scope.record is not None:
            from dsfetch.proxy.record.recording import complete, recording

            recorder = stack.enter_context(recording(session, scope.record))
            if not session.settings.offline:
                progress.note(
                    "dsfetch: recording. For this, it reads the command's https to every host."
                )
        with tempfile.TemporaryDirectory(prefix="dsfetch-run-", ignore_cleanup_errors=True) as name:
            services = _services(session, scope, recorder, Path(name))
            with closing(services.hub), closing(LocalProxy(services, Path(name))) as proxy:
                yield proxy
        services.summary.report(command)
        if not proxy.program_succeeded:
            services.hub.explain_failure(command)
        if recorder and proxy.program_succeeded:
            complete(session, recorder)


def _services(session: Session, scope: Scope, recorder: Recorder | None, folder: Path) -> Services:
    offline, record = session.settings.offline, scope.record or ""
    summary = Summary(tells_at_once=scope.tells_at_once)
    relay = Relay(session, checks_all=False)
    failures = Failures(session, summary)
    pinned = PinnedFiles(session, summary, relay, scope.skips, record, recorder, failures.note_miss)
    hub = Hub(session, pinned, record, failures.note_miss)
    hosts = OpenedHosts(session, pinned, hub, opens_all=scope.any_url or bool(recorder) or offline)
    onward = Onward(session, hosts.admit)
    unpinned = Unpinned(session, summary, failures, onward, relay)
    authority = Authority(hosts.limit, folder)
    return Services(
        pinned,
        hub,
        unpinned,
        onward,
        hosts.opens,
        authority,
        session.dialer,
        recorder,
        summary,
        failures,
        offline,
    )
