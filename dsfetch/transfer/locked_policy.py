"""The policy with a lock around it, so that any thread can tell it what has happened."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from dsfetch.transfer.clock import Clock
from dsfetch.transfer.jobs import Batch, Job
from dsfetch.transfer.policy.actions import Action, Cancel, Fetch
from dsfetch.transfer.policy.download import Download, Stream
from dsfetch.transfer.policy.policy import Policy
from dsfetch.transfer.protocols.client import Control

R = TypeVar("R")
Event = Callable[[float], object]  # a method of the policy, with all its arguments but the time
Task = tuple[Action, Job, Control | None]


class LockedPolicy:
    def __init__(self, policy: Policy, clock: Clock, dispatch: Callable[[Task], None]) -> None:
        self.policy, self.clock = policy, clock
        self.lock = threading.Lock()
        self.jobs: dict[Download, Job] = {}
        self.has_news = threading.Event()  # the next tick may be due sooner than was planned
        self.tick_at = math.inf
        self._dispatch = dispatch
        self._waiting: deque[Job] = deque()
        self._controls: dict[Stream, Control] = {}

    def tell(self, event: Callable[..., R], *arguments: Any) -> R:
        """Report an event, and hand the actions that follow to the workers."""
        result, tasks = self.tell_and_take(event, *arguments)
        for task in tasks:
            self._dispatch(task)
        return result

    def tell_and_take(self, event: Callable[..., R], *arguments: Any) -> tuple[R, list[Task]]:
        policy = self.policy
        with self.lock:
            now = self.clock.now()
            result = event(*arguments, now)
            while self._waiting and policy.has_room:
                self._admit(self._waiting.popleft(), now)
            tasks = [task for action in policy.take_actions() if (task := self._task_for(action))]
            self.clock.is_watched = bool(policy.downloads)
            if len(self.jobs) > len(policy.downloads):
                self.jobs = {download: self.jobs[download] for download in policy.downloads}
            if self.tick_at > now + 2 * policy.tuning.shortest_tick and (
                tasks or policy.news_at == now
            ):
                self.has_news.set()
        return result, tasks

    # These are events too, for `tell`.

    def add(self, batch: Batch, now: float) -> None:
        self.policy.new_work(now)
        for job in batch.jobs:
            if batch.alone:
                self._admit(job, now)
            else:
                self._waiting.append(job)

    def withdraw(self, batch: Batch, now: float) -> list[Job]:
        """Cancel a batch's downloads. Returns its jobs that had not begun."""
        unbegun = [job for job in self._waiting if job.batch is batch]
        self._waiting = deque(job for job in self._waiting if job.batch is not batch)
        for download in list(self.policy.downloads):
            if self.jobs[download].batch is batch:
                self.policy.cancel(download, now)
        return unbegun

    def forget(self, stream: Stream) -> None:
        self._controls.pop(stream, None)

    def _admit(self, job: Job, now: float) -> None:
        batch = job.batch
        download = self.policy.admit(
            job.file,
            job.groups,
            now,
            alone=batch.alone,
            optional=bool(batch.sink and batch.sink.is_optional),
        )
        self.jobs[download], job.download = job, download

    def _task_for(self, action: Action) -> Task | None:
        if isinstance(action, Cancel):  # at once, so that it cannot overtake or trail its Fetch
            if control := self._controls.get(action.stream):
                control.cancel()
            return None
        if isinstance(action, Fetch):
            stream = action.stream
            control = Control(lambda: self.tell(self.policy.connects_slowly, stream))
            self._controls[stream] = control
            return action, self.jobs[stream.download], control
        return action, self.jobs[action.download], None
