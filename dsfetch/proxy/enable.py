"""`enable`: `run`, for this process and its children."""

from __future__ import annotations

import atexit
import json
import os
import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Unpack

from dsfetch import progress
from dsfetch.arguments import as_list
from dsfetch.catalog.settings import Options, check_keywords
from dsfetch.digest import key_of
from dsfetch.errors import DsfetchError, UsageError, local_errors
from dsfetch.proxy.child.imported import patch_this_process
from dsfetch.proxy.worker.channel import TASK_VARIABLE, Task
from dsfetch.proxy.worker.control import Worker

_READ_BY_THE_WORKER = re.compile(r"^DSFETCH_|_PROXY$|_ENDPOINT$|TOKEN|CERT|_CA_", re.IGNORECASE)


@local_errors()
def enable(
    *,
    record: str | None = None,
    skip: str | Iterable[str] | None = None,
    any_url: bool = False,
    **options: Unpack[Options],
) -> Enabled:
    """Answer the downloads of this process and its children, as `dsfetch run` does.

    It lasts until the end of its `with` block, or with none until the process exits.
    A later call replaces the options of an earlier one.
    """
    check_keywords(options, ("record", "skip", "any_url"))
    if options.pop("client", None) is not None:
        raise UsageError(
            "enable() cannot use `client`, since its proxy is another process.",
            hint="Set HTTPS_PROXY or SSL_CERT_FILE before the call, or use dsfetch.get.",
        )
    plain: dict[str, Any] = json.loads(json.dumps(options, default=os.fspath))
    call = Enabled(Task(plain, record, as_list(skip), any_url, "COMMAND", is_run=False))
    _calls.add(call)
    return call


class Enabled:
    """Leaving its `with` block restores what was there before the call."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def __enter__(self) -> Enabled:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with local_errors():
            _calls.remove(self, succeeded=kind is None)

    def __repr__(self) -> str:
        return "<dsfetch.enable()>"

    def _ipython_display_(self) -> None:
        """As a cell's last line, it shows nothing."""


class _Calls:
    """Those whose blocks have not ended. The newest decides, whichever thread made it."""

    def __init__(self) -> None:
        self._open: list[Enabled] = []
        self._proxy: _Proxy | None = None
        self._lock = threading.RLock()
        atexit.register(self._at_exit)
        if sys.platform != "win32":
            os.register_at_fork(after_in_parent=self._note_fork, after_in_child=self._in_fork)

    def add(self, call: Enabled) -> None:
        with self._lock:
            if not (self._proxy and self._proxy.task == call._task and self._proxy.is_up_to_date):
                self._switch(call._task, succeeded=True)
            self._open.append(call)

    def remove(self, call: Enabled, *, succeeded: bool) -> None:
        with self._lock:
            if call in self._open:
                self._open.remove(call)
                task = self._open[-1]._task if self._open else None
                if task != (self._proxy.task if self._proxy else None):
                    self._switch(task, succeeded=succeeded)

    def _switch(self, task: Task | None, *, succeeded: bool, goes_on: bool = True) -> None:
        """If the new options are refused, the old proxy stays."""
        old, new = self._proxy, None
        environment = old.users_environment() if old else dict(os.environ)
        if task and not _is_covered(task, environment.get(TASK_VARIABLE, "")):
            new = _Proxy(task, environment)
        if old:
            old.restore_this_process()
        self._proxy = new
        if new:
            new.lead_this_process()
        if old:
            old.worker.stop(succeeded=succeeded, goes_on=goes_on, has_forks=old.has_forks)

    def _at_exit(self) -> None:
        has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
        try:
            self._switch(None, succeeded=not has_crashed, goes_on=False)
        except DsfetchError as error:  # no caller is left to catch it
            progress.warn(str(error))

    def _note_fork(self) -> None:
        if self._proxy:
            self._proxy.has_forks = True

    def _in_fork(self) -> None:
        self._lock = threading.RLock()  # the thread that held it is not here


class _Proxy:
    def __init__(self, task: Task, environment: dict[str, str]) -> None:
        self.task, self.has_forks = task, False
        self.worker = Worker.spawned(task, environment)
        self._ready = self.worker.wait_until_ready()
        self._ours = self._ready.variables | {TASK_VARIABLE: _label(task)}

    def lead_this_process(self) -> None:
        ready = self._ready
        self._patches = patch_this_process(
            ready.folder, ready.url, ready.users_proxies, ready.caches
        )
        self._users = {name: os.environ.get(name) for name in self._ours}
        os.environ.update(self._ours)
        self._inputs = self._inputs_now()

    def restore_this_process(self) -> None:
        for name, value in self._replaced().items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        self._patches.undo()

    def users_environment(self) -> dict[str, str]:
        values = {**os.environ, **self._replaced()}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def is_up_to_date(self) -> bool:
        return self.worker.is_serving and self._inputs == self._inputs_now()

    def _replaced(self) -> dict[str, str | None]:
        """The earlier value of each variable, unless the program has set it since."""
        return {n: value for n, value in self._users.items() if os.environ.get(n) == self._ours[n]}

    def _inputs_now(self) -> dict[str, object]:
        inputs: dict[str, object] = {".": os.getcwd()}
        inputs |= {n: value for n, value in os.environ.items() if _READ_BY_THE_WORKER.search(n)}
        for path in self._ready.inputs:
            with suppress(OSError):
                inputs[path] = os.stat(path).st_mtime_ns
        return inputs


def _label(task: Task) -> str:
    return key_of(task) if task.record is None else f"{key_of(task)} recording"


def _is_covered(task: Task, inherited: str) -> bool:
    """Whether a parent's proxy does this already. Spawned workers run a script's top again."""
    asks_nothing = not (task.options or task.skips or task.any_url or task.record is not None)
    # What a second proxy answered would be missing from the parent's recording.
    would_hide = inherited.endswith("recording") and task.record is None
    return bool(inherited) and (inherited == _label(task) or asks_nothing or would_hide)


_calls = _Calls()
