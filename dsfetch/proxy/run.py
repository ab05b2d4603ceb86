"""`run`: one command, with the proxy around it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from dsfetch.catalog.settings import Options
from dsfetch.proxy import redaction
from dsfetch.proxy.child.process import run_child
from dsfetch.proxy.worker.channel import Task
from dsfetch.proxy.worker.control import Worker


def run_command(
    options: Options,
    command: Sequence[str],
    record: str | None,
    skips: list[str],
    any_url: bool,
) -> int:
    """The command's exit code, or minus the signal that ended it."""
    shown = redaction.shown_command(command)
    task = Task(dict(options), record, skips, any_url, shown, is_run=True)
    worker = Worker.forked(task)
    ready = worker.wait_until_ready()
    try:
        code = run_child(command, {**os.environ, **ready.variables}, Path(ready.folder))
    except BaseException:
        worker.abandon()
        raise
    worker.stop(succeeded=code == 0)
    return code
