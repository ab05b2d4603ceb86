"""One scheduler for a run. It gives the policy a clock, and workers to carry out its actions."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from dsfetch import progress
from dsfetch.errors import LocalError
from dsfetch.transfer import reports
from dsfetch.transfer.clock import Clock
from dsfetch.transfer.disk import host_history
from dsfetch.transfer.disk.partial import partial_key
from dsfetch.transfer.file_lifecycle import FileLifecycle
from dsfetch.transfer.jobs import Batch, Job, Store
from dsfetch.transfer.locked_policy import Event, LockedPolicy, Task
from dsfetch.transfer.policy import actions
from dsfetch.transfer.policy.policy import Policy
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.request_runner import Limiter, RequestRunner

_CHORE_WORKERS = 16  # for hashing, saving and committing; no stuck request can hold them up
_INTERRUPT_POLL = 0.25  # on Windows, Ctrl-C does not end a wait that has no timeout
_JOIN_SECONDS = 1.0


class Pool:
    """Up to `size` threads. All but the first are started only when they are needed.

    They are daemons, unlike those of concurrent.futures: a name lookup cannot be interrupted,
    and must not keep the process from exiting.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._lock = threading.Lock()
        self._new_thread().start()

    def submit(self, task: Callable[[], None]) -> None:
        with self._lock:
            self._unfinished += 1
            is_short = len(self._threads) < min(self._unfinished, self._size)
            thread = self._new_thread() if is_short else None
        self._tasks.put(task)
        if thread:
            with suppress(RuntimeError):  # the process may have no more; the others will do it
                thread.start()

    def _new_thread(self) -> threading.Thread:
        thread = threading.Thread(target=self._work, name="dsfetch worker", daemon=True)
        self._threads.append(thread)
        return thread

    def close(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except Exception:  # a dead worker would leave later tasks waiting for ever
                progress.logger().exception("A download worker failed.")
            finally:
                del task  # or each idle thread would keep its last one, with all that it refers to
                with self._lock:
                    self._unfinished -= 1


class Scheduler:
    """It has threads and connections only inside `with`, which may be nested.

    What it has learnt of each host lasts from one `with` to the next.
    """

    def __init__(
        self,
        folder: Path,
        store: Store,
        tuning: Tuning,
        limiter: Limiter,
        opener: Opener,
        *,
        space_check: bool,
    ) -> None:
        self._folder, self._store, self._tuning = folder, store, tuning
        self._limiter, self._opener, self._space_check = limiter, opener, space_check
        self._remembered = host_history.recall(folder)
        clock = Clock()
        self._policy = Policy(tuning, self._remembered, clock.now())
        self._locked = LockedPolicy(self._policy, clock, self._dispatch)
        self._depth = 0
        self._entry_lock = threading.Lock()
        self._noticed_at = -math.inf

    def __enter__(self) -> Scheduler:
        with self._entry_lock:
            self._depth += 1
            if self._depth == 1:
                try:
                    self._start()
                except RuntimeError as exc:
                    self._depth = 0
                    raise LocalError(
                        "The threads that a download needs cannot be started.",
                        hint="Raise the limit on processes (`ulimit -u`) or memory (`ulimit -v`).",
                    ) from exc
        return self

    def _start(self) -> None:
        self._carriers, self._chores = Pool(self._tuning.most_streams), Pool(_CHORE_WORKERS)
        self.lifecycle = FileLifecycle(
            self._locked, self._store, self._folder, space_check=self._space_check
        )
        self._runner = RequestRunner(
            self._locked, self._opener, self._limiter, self.lifecycle.check_space_for
        )
        self._clock = threading.Thread(target=self._keep_time, name="dsfetch clock", daemon=True)
        self._clock.start()

    def __exit__(self, *_: object) -> None:
        with self._entry_lock:
            self._depth -= 1
            if not self._depth:
                self._locked.has_news.set()
                self._clock.join()
                self._opener.close()
                self._carriers.close()
                self._chores.close()
                self._opener.close()  # the connections that the last workers have handed back
                self._remember_hosts()

    def submit(self, batch: Batch) -> None:
        batch.stop = partial(self.cancel, batch)
        if batch.jobs:
            self._locked.tell(self._locked.add, batch)
        else:
            batch.finish()

    def run(self, batch: Batch) -> None:
        """Download a batch. Each job is left with a digest or an error, unless it was needless."""
        try:
            self.submit(batch)
            while not batch.done.wait(_INTERRUPT_POLL):
                pass
        except BaseException:
            self.cancel(batch)
            batch.done.wait(self._tuning.stall_after)  # while it saves what has arrived
            raise
        if batch.fatal:
            raise batch.fatal

    def want(self, job: Job, position: int) -> None:
        """Somebody waits for a file's bytes from `position` on. Its batch must be `alone`."""
        if download := getattr(job, "download", None):
            self._locked.tell(self._policy.want, download, position)

    def cancel(self, batch: Batch) -> None:
        batch.is_cancelled = True
        for inner in list(batch.inner):
            self.cancel(inner)
        for job in self._locked.tell(self._locked.withdraw, batch):
            self.lifecycle.settle(job)

    def _dispatch(self, task: Task) -> None:
        self._pool_for(task).submit(partial(self._work, task))

    def _pool_for(self, task: Task) -> Pool:
        return self._carriers if isinstance(task[0], actions.Fetch) else self._chores

    def _work(self, first: Task) -> None:
        """Do a task, then what follows from it: a change of thread costs as much as a file."""
        tasks = deque([first])
        while tasks:
            _, job, control = task = tasks.popleft()
            try:
                event = self._perform(task)
                following = self._locked.tell_and_take(event)[1] if event else []
            except Exception as exc:
                self._abandon(job, exc, is_request=control is not None)
                continue
            for task in following:
                if self._is_quick(task):
                    tasks.appendleft(task)
                elif self._pool_for(task) is self._pool_for(first) and all(
                    map(self._is_quick, tasks)
                ):
                    tasks.append(task)
                else:
                    self._dispatch(task)

    def _is_quick(self, task: Task) -> bool:
        action, job, _ = task
        if isinstance(action, actions.Prepare):
            return (job.file.size or 0) <= self._tuning.in_memory
        if isinstance(action, actions.Check):
            return job.spool.is_in_memory
        return isinstance(action, actions.Report)

    def _perform(self, task: Task) -> Event | None:
        action, job, control = task
        match action:
            case actions.Fetch(stream) if control:
                fault = self._runner.carry(stream, job, control)
                return partial(self._policy.ended, stream, fault)
            case actions.Prepare():
                for route in job.groups[0]:
                    self._opener.prepare(route.url)
                return self.lifecycle.prepare(job)
            case actions.Check():
                return self.lifecycle.check(job)
            case actions.Clear():
                return self.lifecycle.clear(job, action)
            case actions.TryContents(_, source):
                self._try_contents(job, source)
            case actions.GiveUp(download):
                if not job.batch.is_cancelled:
                    now = self._locked.clock.now()
                    job.error = reports.failure(download, job.kept_copy, job.first_sha256, now)
                self.lifecycle.settle(job)
            case actions.Report(_, source, fault):
                progress.detail(f"{source.label}: {fault.reason}")
        return None

    def _abandon(self, job: Job, error: Exception, *, is_request: bool) -> None:
        """A failure on this machine, such as a full disk, stops the job's whole batch."""
        job.batch.fail(error)
        if not is_request and not job.is_settled:
            self._locked.tell(self._policy.remove, job.download)
            self.lifecycle.settle(job)

    def _try_contents(self, job: Job, source: Source) -> None:
        """Take a file's unpacked content from a dsfetch mirror that has only that."""
        inner = Batch(job.batch.advance, job.batch.privacy, alone=True)
        for part in job.file.contents:
            route = source.route._replace(url=source.route.by_hash + part.pin.hex)
            inner.add(part, [[route]], f"contents of {partial_key(job.file)}", job.file.name)

        def go_on() -> None:
            job.batch.inner.remove(inner)
            if inner.fatal:
                job.batch.fail(inner.fatal)
            if inner.is_cancelled or any(part.error for part in inner.jobs):
                self._locked.tell(self._policy.resume, job.download)
            else:
                self.lifecycle.conclude(job)

        inner.on_done = go_on
        job.batch.inner.append(inner)
        self.submit(inner)
        if job.batch.is_cancelled:
            self.cancel(inner)

    def _keep_time(self) -> None:
        locked, policy = self._locked, self._policy
        while self._depth:
            now = locked.clock.now()
            if now >= locked.tick_at:
                try:
                    self._tick(now)
                except Exception as exc:  # with no clock, the run would hang
                    for job in list(locked.jobs.values()):
                        job.batch.fail(exc)
                locked.tick_at = math.inf
            with locked.lock:
                locked.has_news.clear()
                if policy.downloads or self.lifecycle.has_group:
                    due = min(policy.next_tick(now), now + self._tuning.save_every / 2)
                    locked.tick_at = min(locked.tick_at, due)
            if self._depth:
                locked.has_news.wait(min(locked.tick_at - now, threading.TIMEOUT_MAX))

    def _tick(self, now: float) -> None:
        locked, policy, tuning = self._locked, self._policy, self._tuning
        locked.tell(policy.tick)
        with locked.lock:
            jobs = list(locked.jobs.values())
            waited = now - policy.received_at
            is_due = waited >= tuning.first_notice and now >= self._noticed_at + tuning.notice_every
            notice = reports.waiting(policy.downloads, waited, now) if is_due else ""
        if notice:
            self._noticed_at = now
            progress.warn(notice)
        if self.lifecycle.is_due_to_commit(now):
            self._chores.submit(self.lifecycle.commit_group)
        for job in jobs:
            if self.lifecycle.is_due_to_save(job, now):
                self._chores.submit(partial(self.lifecycle.save, job, now))

    def _remember_hosts(self) -> None:
        news = {
            name: host.reputation
            for name, host in self._policy.hosts.items()
            if name and (host.has_delivered or host.reputation.failures)
        }
        host_history.remember(self._folder, news)
