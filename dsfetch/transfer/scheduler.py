"""One scheduler for a run. It gives the policy a clock, and workers to carry out its actions."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dsfetch import progress
from dsfetch.transfer import reports
from dsfetch.transfer.board import Board, Event, Task
from dsfetch.transfer.carrier import Carrier
from dsfetch.transfer.disk import reputations
from dsfetch.transfer.disk.partial import partial_key
from dsfetch.transfer.jobs import Batch, Job, Store
from dsfetch.transfer.keeper import Keeper
from dsfetch.transfer.limiter import Limiter
from dsfetch.transfer.policy import actions
from dsfetch.transfer.policy.policy import Policy
from dsfetch.transfer.policy.source import Source
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.pool import Pool
from dsfetch.transfer.protocols.opener import Opener

_CHORE_WORKERS = 16  # for hashing, saving and committing; no stuck request can hold them up
_INTERRUPT_POLL = 0.25  # on Windows, Ctrl-C does not end a wait that has no timeout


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
        new_opener: Callable[[], Opener],
        *,
        space_check: bool,
    ) -> None:
        self._folder, self._store, self._tuning = folder, store, tuning
        self._limiter, self._new_opener, self._space_check = limiter, new_opener, space_check
        self._remembered = reputations.recall(folder)
        self._policy = Policy(tuning, self._remembered, time.perf_counter())
        self._board = Board(self._policy, self._dispatch)
        self._depth = 0
        self._entry_lock = threading.Lock()
        self._noticed_at = -math.inf

    def __enter__(self) -> Scheduler:
        with self._entry_lock:
            self._depth += 1
            if self._depth == 1:
                self._opener = self._new_opener()
                self._carriers, self._chores = Pool(self._tuning.most_streams), Pool(_CHORE_WORKERS)
                self.keeper = Keeper(
                    self._board, self._store, self._folder, space_check=self._space_check
                )
                self._carrier = Carrier(
                    self._board, self._opener, self._limiter, self.keeper.check_space_for
                )
                self._clock = threading.Thread(
                    target=self._keep_time, name="dsfetch clock", daemon=True
                )
                self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._entry_lock:
            self._depth -= 1
            if not self._depth:
                self._board.has_news.set()
                self._clock.join()
                self._opener.close()
                self._carriers.close()
                self._chores.close()
                self._opener.close()  # the connections that the last workers have handed back
                self._remember_hosts()

    def submit(self, batch: Batch) -> None:
        batch.stop = partial(self.cancel, batch)
        if batch.jobs:
            self._board.tell(self._board.add, batch)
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

    def cancel(self, batch: Batch) -> None:
        batch.is_cancelled = True
        for inner in list(batch.inner):
            self.cancel(inner)
        for job in self._board.tell(self._board.withdraw, batch):
            self.keeper.settle(job)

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
                following = self._board.tell_and_take(event)[1] if event else []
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
                fault = self._carrier.carry(stream, job, control)
                return partial(self._policy.ended, stream, fault)
            case actions.Prepare():
                for route in job.groups[0]:
                    self._opener.prepare(route.url)
                return self.keeper.prepare(job)
            case actions.Check():
                return self.keeper.check(job)
            case actions.Clear():
                return self.keeper.clear(job, action)
            case actions.TryContents(_, source):
                self._try_contents(job, source)
            case actions.GiveUp(download):
                if not job.batch.is_cancelled:
                    job.error = reports.failure(download, job.kept_copy, time.perf_counter())
                self.keeper.settle(job)
            case actions.Report(_, source, fault):
                progress.detail(f"{source.label}: {fault.reason}")
        return None

    def _abandon(self, job: Job, error: Exception, *, is_request: bool) -> None:
        """A failure on this machine, such as a full disk, stops the job's whole batch."""
        job.batch.fail(error)
        if not is_request and not job.is_settled:
            self._board.tell(self._policy.remove, job.download)
            self.keeper.settle(job)

    def _try_contents(self, job: Job, source: Source) -> None:
        """Take a file's unpacked content from a dsfetch mirror that has only that."""
        inner = Batch(job.batch.advance, alone=True)
        for part in job.file.contents:
            route = source.route._replace(url=source.route.by_hash + part.pin.hex)
            inner.add(part, [[route]], f"contents of {partial_key(job.file)}", job.file.name)

        def go_on() -> None:
            job.batch.inner.remove(inner)
            if inner.fatal:
                job.batch.fail(inner.fatal)
            if inner.is_cancelled or any(part.error for part in inner.jobs):
                self._board.tell(self._policy.resume, job.download)
            else:
                self.keeper.conclude(job)

        inner.on_done = go_on
        job.batch.inner.append(inner)
        self.submit(inner)
        if job.batch.is_cancelled:
            self.cancel(inner)

    def _keep_time(self) -> None:
        board, policy = self._board, self._policy
        while self._depth:
            now = time.perf_counter()
            if now >= board.tick_at:
                try:
                    self._tick(now)
                except Exception as exc:  # with no clock, the run would hang
                    for job in list(board.jobs.values()):
                        job.batch.fail(exc)
                board.tick_at = math.inf
            with board.lock:
                board.has_news.clear()
                if policy.downloads or self.keeper.has_group:
                    due = min(policy.next_tick(now), now + self._tuning.save_every / 2)
                    board.tick_at = min(board.tick_at, due)
            if self._depth:
                board.has_news.wait(min(board.tick_at - now, threading.TIMEOUT_MAX))

    def _tick(self, now: float) -> None:
        board, policy, tuning = self._board, self._policy, self._tuning
        board.tell(policy.tick)
        with board.lock:
            jobs = list(board.jobs.values())
            waited = now - policy.received_at
            is_due = waited >= tuning.first_notice and now >= self._noticed_at + tuning.notice_every
            notice = reports.waiting(policy.downloads, waited, now) if is_due else ""
        if notice:
            self._noticed_at = now
            progress.warn(notice)
        if self.keeper.is_due_to_commit(now):
            self._chores.submit(self.keeper.commit_group)
        for job in jobs:
            if self.keeper.is_due_to_save(job, now):
                self._chores.submit(partial(self.keeper.save, job, now))

    def _remember_hosts(self) -> None:
        news = {
            name: host.reputation
            for name, host in self._policy.hosts.items()
            if name and (host.has_delivered or host.reputation.failures)
        }
        reputations.remember(self._folder, news)
