"""`run`: one command, with the proxy around it."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from dsfetch import progress
from dsfetch.proxy import secrecy
from dsfetch.proxy.authority import Authority
from dsfetch.proxy.child.environment import child_environment
from dsfetch.proxy.child.process import run_child
from dsfetch.proxy.conversation import Services
from dsfetch.proxy.hub import Hub
from dsfetch.proxy.pinned import PinnedFiles
from dsfetch.proxy.record.recording import complete, recording
from dsfetch.proxy.server import LocalProxy
from dsfetch.proxy.tally import Tally
from dsfetch.transfer.protocols.network.dialer import Dialer
from dsfetch.workspace.session import Session
from dsfetch.workspace.transfers import tuning_in


def run_command(
    session: Session, command: Sequence[str], record: str | None, skips: Sequence[str]
) -> int:
    """The command's exit code, or minus the signal that ended it."""
    offline, tally = session.settings.offline, Tally()
    dialer = Dialer(tuning_in(session.settings.options))
    _ = session.mirrors.named  # so that a wrong --mirror is refused before the command starts
    pinned = PinnedFiles(session, tally, skips, record or "")
    with ExitStack() as stack:
        recorder = stack.enter_context(recording(session, record)) if record is not None else None
        opens_all = bool(record) and not offline
        if opens_all:
            progress.note(
                "dsfetch: recording. For this, it reads the command's https to every host."
            )
        with tempfile.TemporaryDirectory(prefix="dsfetch-run-", ignore_cleanup_errors=True) as name:
            authority = Authority(None if opens_all else pinned.hosts, folder := Path(name))
            services = Services(
                pinned,
                Hub(session, pinned, record or ""),
                authority,
                dialer,
                recorder,
                tally,
                offline,
            )
            with closing(LocalProxy(services)) as proxy:
                environment = child_environment(proxy.url, authority.pem, folder)
                if environment["NO_PROXY"] == "*":
                    progress.warn("NO_PROXY is *, so the command will not use dsfetch at all.")
                code = run_child(command, environment, folder)
        tally.report(secrecy.shown_command(command))
        if recorder and code == 0:
            complete(session, recorder)
    return code
