"""The worker: it serves until it is told to stop, or until nothing is left that may use it."""

from __future__ import annotations

import logging
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NoReturn, cast
from urllib.request import getproxies

from dsfetch import progress
from dsfetch.catalog.settings import PROJECT_FILE, Options
from dsfetch.errors import DsfetchError, local_errors
from dsfetch.proxy.child.environment import child_variables
from dsfetch.proxy.child.jobs import Job, Jobs
from dsfetch.proxy.local_proxy import LocalProxy, Scope, local_proxy
from dsfetch.proxy.worker.channel import TASK_VARIABLE, Channel, Ready, Task
from dsfetch.session import Session
from dsfetch.text import some

# A job scheduler sends these to every process. The program may need its network to act on them.
_FOR_THE_PROGRAM = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_STRAGGLER_SECONDS = 0.5  # helpers, such as multiprocessing's, end just after their program
_POLL_SECONDS = 0.5


def forked(channel: Channel, task: Task) -> NoReturn:
    # A pipe that was meant for the program must close when the program closes it.
    for descriptor in map(int, os.listdir("/proc/self/fd") if os.path.isdir("/proc/self") else ()):
        with suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                os.close(descriptor)
    _main(channel, task)


def spawned() -> NoReturn:
    channel = Channel(os.dup(0), os.dup(1))
    _, task, level = next(channel.messages())
    progress.logger().handlers, progress.logger().propagate = [_Forwarder(channel)], False
    progress.logger().setLevel(level)
    _main(channel, Task(*task))


def _main(channel: Channel, task: Task) -> NoReturn:
    try:
        _point_at_nothing(0, 1)
        _allow_more_files()
        with local_errors():
            _Serving(channel, task).serve()
        channel.send("done", False, False)
    except DsfetchError as error:
        channel.send("error", error.exit_code, error.message, error.hint)
    except KeyboardInterrupt:
        channel.send("done", False, False)
    except Exception:
        traceback.print_exc()
    os._exit(0)


class _Forwarder(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send("log", record.levelno, record.getMessage())


class _Serving:
    def __init__(self, channel: Channel, task: Task) -> None:
        self._channel, self._task = channel, task
        self._is_stopped, self._has_hung_up = threading.Event(), threading.Event()
        self._succeeded = self._goes_on = self._has_forks = self._obeys_signals = False
        self._starters_session = 0
        if sys.platform != "win32":
            self._starters_session = os.getsid(os.getppid())
        for name in _FOR_THE_PROGRAM:
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._on_signal)
        threading.Thread(target=self._listen, daemon=True).start()

    def serve(self) -> None:
        task = self._task
        scope = Scope(task.record, task.skips, task.any_url, tells_at_once=not task.is_run)
        with ExitStack() as last:
            with (
                Session(cast(Options, task.options)) as session,
                local_proxy(session, scope, task.command) as proxy,
            ):
                variables = child_variables(proxy.url, proxy.ca, proxy.folder)
                variables[TASK_VARIABLE] = "run" if task.record is None else "run recording"
                caches = None
                if task.record is not None:
                    from dsfetch.proxy.child.empty_caches import EmptyCaches

                    caches = EmptyCaches(session.cache, proxy.folder)
                    last.callback(caches.remove)
                    variables |= caches.variables
                ready = Ready(
                    url=proxy.url,
                    folder=str(proxy.folder),
                    variables=variables,
                    users_proxies=getproxies(),
                    caches=caches.folders if caches else {},
                    inputs=_inputs(session),
                )
                self._channel.send("ready", *ready)
                self._wait_for_the_end(proxy)
            if caches and self._goes_on:
                caches.add_to_real_caches()
                self._leave(waits_for_starter=True)
                _wait_for(self._has_hung_up.is_set)

    def _wait_for_the_end(self, proxy: LocalProxy) -> None:
        task, jobs = self._task, Jobs(proxy.url)
        self._is_stopped.wait()
        if task.is_run and self._has_hung_up.is_set():
            raise KeyboardInterrupt  # `run` was killed, or could not start the program
        deadline = time.monotonic() + (_STRAGGLER_SECONDS if task.is_run else 0)
        while (left := jobs.running()) and time.monotonic() < deadline:
            time.sleep(0.02)
        if task.record is None and (left or self._has_forks):
            self._stay_for(left, proxy)
            _wait_for(lambda: self._has_hung_up.is_set() and not jobs.running())
        elif task.is_run and left:
            self._record_rest_of(jobs)
        proxy.program_succeeded = self._succeeded

    def _stay_for(self, left: list[Job], proxy: LocalProxy) -> None:
        """The starter returns at once, as it would without dsfetch."""
        proxy.report(self._task.command)
        log = None
        if self._task.is_run:
            log = os.path.join(tempfile.gettempdir(), f"dsfetch-{os.urandom(6).hex()}.log")
            progress.note(
                f"dsfetch: still running: {_names(left)}. So dsfetch stays in the background, as "
                f"process {os.getpid()}, for their downloads. Any warnings go to {log}."
            )
        self._leave(log=log)

    def _record_rest_of(self, jobs: Jobs) -> None:
        """The recording must be whole when `run` returns. A daemon, though, may never end."""

        def awaited() -> list[Job]:
            return [job for job in jobs.running() if job.session == self._starters_session]

        if left := awaited():
            progress.note(
                f"dsfetch: waiting for {_names(left)}, to record their downloads too. "
                "Ctrl-C stops waiting, and saves the recording."
            )
            try:
                _wait_for(lambda: self._has_hung_up.is_set() or not awaited())
            except KeyboardInterrupt:
                self._succeeded = False
        if left := jobs.running():
            progress.warn(
                f"The recording ends here, so these can download no more: {_names(left)}. "
                "To record such a job, run it in the foreground."
            )

    def _leave(self, *, log: str | None = None, waits_for_starter: bool = False) -> None:
        """Let the starter go. A reader of its output, as in `$(...)`, must not wait for us."""
        handler = logging.FileHandler(log, "x", delay=True) if log else logging.NullHandler()
        progress.logger().handlers = [handler]
        progress.logger().setLevel(logging.WARNING)
        _point_at_nothing(2)
        self._obeys_signals = True
        self._channel.send("done", True, waits_for_starter)

    def _listen(self) -> None:
        for kind, *values in self._channel.messages():
            if kind == "stop":
                self._succeeded, self._goes_on, self._has_forks = values
                self._is_stopped.set()
            else:
                self._obeys_signals = True
                if sys.platform == "win32":
                    signal.raise_signal(signal.SIGINT)
                else:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        self._has_hung_up.set()  # and so has each of its forks
        self._is_stopped.set()

    def _on_signal(self, number: int, frame: object) -> None:
        if self._obeys_signals and number in (signal.SIGINT, signal.SIGTERM):
            raise KeyboardInterrupt


def _inputs(session: Session) -> list[str]:
    settings = session.settings
    project = settings.project_file or os.path.abspath(PROJECT_FILE)
    return [str(path) for path in (project, settings.user_file, session.cache.home / "bundled")]


def _names(jobs: list[Job]) -> str:
    return some([str(job) for job in jobs], 3)


def _wait_for(condition: Callable[[], bool]) -> None:
    pause = 0.01
    while not condition():
        time.sleep(pause := min(2 * pause, _POLL_SECONDS))


def _point_at_nothing(*descriptors: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nothing, descriptor)
    if nothing not in descriptors:
        os.close(nothing)


def _allow_more_files() -> None:
    """Each of the program's connections takes two of ours."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = max(4 * soft, 8192)
        with suppress(OSError, ValueError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard)
            )
