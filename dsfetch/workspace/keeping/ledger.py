"""What can be deleted, by the holds: the last copy of anything that someone needs stays."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dsfetch.model import split_name
from dsfetch.store import holds, trees
from dsfetch.store.blobs import Blob
from dsfetch.store.holds import UNRECORDED, Hold
from dsfetch.store.trees import Tree
from dsfetch.workspace.keeping.holding import hashes_held, place_of
from dsfetch.workspace.keeping.inventory import Inventory, is_for, named, sources_of
from dsfetch.workspace.session import Session

UNKNOWN = "an older dsfetch stored this, and did not record who needs it"


class Verdict(NamedTuple):
    free: Inventory  # nothing else needs these
    kept: dict[str, list[Blob | Tree]]  # by reason


class Ledger:
    """The writable cache's holds and trees, read once."""

    def __init__(self, session: Session) -> None:
        self._session, self._home = session, session.cache.home
        self.holds = holds.everything(self._home)
        self.trees = trees.everything(session.cache, self._home)
        self._hashes: dict[object, set[str]] = {}

    def hashes(self, hold: Hold) -> set[str]:
        if hold.path not in self._hashes:
            self._hashes[hold.path] = hashes_held(self._home, [hold])
        return self._hashes[hold.path]

    def of(self, names: Sequence[str]) -> Inventory:
        return named(self._session, self._home, names, self.trees, self.holds)

    def judge_names(self, names: Sequence[str], *, force: bool) -> Verdict:
        """What `rm` does. `force`: also for other projects, and for unrecorded users."""
        found = self.of(names)
        released = [
            hold
            for hold in found.holds
            if force or hold.pins is None or any(self._is_ours(hold, name) for name in names)
        ]
        return self.judge(found._replace(holds=released), force=force)

    def judge(self, found: Inventory, *, force: bool) -> Verdict:
        """Which of these blobs and trees may go, once these holds have."""
        others = [hold for hold in self.holds if hold not in found.holds]
        unrecorded = [hold for hold in others if hold.holder.dataset == UNRECORDED]
        others = [hold for hold in others if hold not in unrecorded]
        kept: defaultdict[str, list[Blob | Tree]] = defaultdict(list)
        own_trees = _trees_in(found.holds) - _trees_in(unrecorded)
        doomed_trees = []
        for tree in found.trees:
            if user := next((hold for hold in others if tree.name in hold.trees), None):
                kept[f"{user.holder} needs this"].append(tree)
            elif force or tree.name in own_trees or self._can_be_rebuilt(tree):
                doomed_trees.append(tree)
            else:
                kept[UNKNOWN].append(tree)
        doomed = {blob.sha256 for blob in found.blobs}
        for reason, needed in self._needs(others, doomed_trees, unrecorded, force):
            if staying := doomed if needed is None else doomed & needed:
                kept[reason] += (Blob(self._home, sha256) for sha256 in sorted(staying))
                doomed = doomed - staying
        free = [blob for blob in found.blobs if blob.sha256 in doomed]
        if not force:  # with no hold of its own, a file may have users that nobody recorded
            own = set().union(*map(self.hashes, found.holds))
            if unheld := [blob for blob in free if blob.sha256 not in own]:
                kept[UNKNOWN] += unheld
            free = [blob for blob in free if blob.sha256 in own]
        return Verdict(Inventory(free, doomed_trees, found.holds), dict(kept))

    def _needs(
        self, others: list[Hold], doomed: list[Tree], unrecorded: list[Hold], force: bool
    ) -> Iterable[tuple[str, set[str] | None]]:
        """Each reason to keep blobs, with their hashes. None stands for all."""
        for hold in others:
            if hold.pins is None:
                yield f"{hold.path} is damaged; `dsfetch rm {hold.holder}` drops it", None
            else:
                yield f"{hold.holder} needs this", self.hashes(hold)
        held = _trees_in(others)
        for tree in self.trees:
            if tree not in doomed and tree.name not in held:
                yield f"{tree.path} was made from this", sources_of([tree])
        if not force:
            yield UNKNOWN, set().union(*map(self.hashes, unrecorded))

    def _is_ours(self, hold: Hold, text: str) -> bool:
        """A name that is no longer registered is looked for in every place that is in use here."""
        session, (name, _, _) = self._session, split_name(text)
        if not is_for(hold, text):
            return False
        full = f"{name}@{hold.holder.version}" if hold.holder.version else name
        nearby = [session.settings.project_file or os.path.join(".", "dsfetch.toml")]
        if full in session.registry:
            places = {place_of(session, full)}
        else:
            places = {"", *map(os.path.realpath, session.settings.registry_folders)}
        return hold.holder.place in places | set(map(os.path.realpath, nearby))

    def _can_be_rebuilt(self, tree: Tree) -> bool:
        return all(os.path.exists(Blob(self._home, h).location) for h in sources_of([tree]))


def _trees_in(some: Iterable[Hold]) -> set[str]:
    return {name for hold in some for name in hold.trees}
