"""The pulls of one server, within a cap on the bytes that they may add to the disk."""

from __future__ import annotations

from dsfetch.model import Dataset, FileSpec
from dsfetch.workspace.downloads import tiers_for
from dsfetch.workspace.pulls import Pull
from dsfetch.workspace.session import Session


class Pulls:
    def __init__(self, session: Session, cap: float) -> None:
        self._session = session
        self._cap = cap
        self._pulls: dict[str, Pull] = {}
        self._spent = 0  # by pulls whose files have since been removed

    def has_room(self, size: int | None) -> bool:
        used = self._spent + sum(pull.cost for pull in self._pulls.values())
        return used + (size or 1) <= self._cap

    def follow(self, dataset: Dataset, file: FileSpec) -> Pull | None:
        """The file's pull, started if need be; None if the cap forbids it."""
        pull = self._pulls.get(file.pin.hex)
        if pull and pull.is_current:
            return pull
        if not self.has_room(file.size):
            return None
        self._spent += pull.cost if pull and pull.succeeded else 0
        groups = tiers_for(self._session, dataset, file)
        self._pulls[file.pin.hex] = pull = Pull(self._session, dataset, file, groups)
        return pull

    def enforce_cap(self) -> None:
        """A file with no pinned size can be stopped only once its size shows."""
        if not self.has_room(-1):
            for pull in self._pulls.values():
                if pull.file.size is None:
                    pull.cancel()

    def stop(self) -> None:
        for action in (Pull.cancel, Pull.join):
            for pull in self._pulls.values():
                action(pull)
