"""Choosing the least recently used of what can be had again, and deleting it."""

from __future__ import annotations

import functools
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

from dsfetch import fs
from dsfetch.catalog.cache_keys import LOADED_FILES
from dsfetch.catalog.registry import HUBS_FOLDER
from dsfetch.catalog.tables import read_table
from dsfetch.digest import Pin, is_hex
from dsfetch.errors import DsfetchError
from dsfetch.model import UNREGISTERED, loose
from dsfetch.retention import holds, leases, leftovers, rescue
from dsfetch.retention.deletable import (
    IN_USE,
    UNKNOWN,
    Candidates,
    DiskUsage,
    FreedSpace,
    Holdings,
    Item,
    key_of_item,
)
from dsfetch.retention.deletion import Cleanup, delete
from dsfetch.retention.holds import Hold
from dsfetch.retention.leases import Lease
from dsfetch.retention.own_names import own_files
from dsfetch.retention.replaceable import Listed, Replaceable, changed_at
from dsfetch.retention.tally import Count
from dsfetch.store import trees
from dsfetch.store.blobs import Blob, Blobs, InPlaceBlob, read_alias
from dsfetch.store.cache import Cache
from dsfetch.store.trees import RESCUED, Tree

if TYPE_CHECKING:
    from dsfetch.retention.origins import Origins

_DAY = 24 * 3600
_LISTING_LASTS = 30 * _DAY  # on a server, if none of its files is here


class Eviction:
    """One choice of what to drop. It is made with no lock on the holds, since it may hash files."""

    def __init__(
        self,
        cache: Cache,
        count: Count,
        users: Mapping[str, str],
        new_origins: Callable[[], Origins],
        *,
        offline: bool,
    ) -> None:
        """`users` gives the job that has each leased key."""
        self.chosen: dict[Item, str] = {}
        self.freed = 0
        self.kept = Counter[str]()  # bytes, by reason. It is complete if too little was found
        self._cache, self._users, self._blobs = cache, dict(users), Blobs(cache)
        self._space, self._usage = FreedSpace(count.names), DiskUsage()
        self._times = count.times
        self._holdings = Holdings(cache)
        self._replaceable = Replaceable(self._holdings, new_origins, offline=offline)
        self._holds_of = defaultdict[str, list[Hold]](list)  # by the key of a blob or a tree
        for hold in self._holdings.holds:
            for key in (*self._holdings.hashes(hold), *hold.trees):
                self._holds_of[key].append(hold)
            for pin in (pin for pin in hold.pins or () if "-" in pin):  # a pull may know no sha256
                if user := users.get(pin.rpartition("-")[2]):
                    self._users |= dict.fromkeys(holds.hashes_in(cache.home, [pin]), user)
        self._unlisted: defaultdict[str, list[Tree]] = defaultdict(list)  # by no hold; by dataset
        for tree in self._holdings.trees:
            if tree.name not in self._holds_of and tree.dataset != UNREGISTERED:
                self._unlisted[tree.dataset].append(tree)
        self._unreadable = [hold for hold in self._holdings.holds if hold.pins is None]
        self._verdicts: dict[Path, tuple[dict[str, Listed | None], str]] = {}
        self._may_delete_in = functools.cache(lambda folder: fs.may(folder, os.W_OK))
        self._doubts: dict[str, str] = {}

    def choose(self, wanted: int) -> None:
        """Enough to free that many bytes, or else all that can go."""
        staying = []
        for *_, item, what in sorted(self._items(), key=itemgetter(0, 1, 2)):
            if self.freed >= wanted:
                break
            if reason := self._why_it_stays(item):
                staying.append((reason, item))
            else:
                self.chosen[item] = what
                self.freed += self._space.size(item)
        for blob in [item for item in self.chosen if isinstance(item, Blob)]:
            if self._space.has_other_names(blob.location):  # so its removal would free nothing
                del self.chosen[blob]
        if self.freed < wanted:
            for reason, item in [*staying, (f"your own files in {RESCUED}/", self._rescued)]:
                self.kept[reason] += self._usage.size(item)

    def carry_out(
        self, ignored: Lease | None, in_use: Callable[[], Collection[str]], *, dry_run: bool
    ) -> Cleanup:
        known = {hold.path for hold in self._holdings.holds}

        def still_spare(holdings: Holdings) -> Candidates:
            # A job that leases one of these holds now must wait, and then finds what is left.
            blobs = (item for item in self.chosen if isinstance(item, Blob))
            notice.add({hold.path.name for b in blobs for hold in self._holds_of[b.sha256]})
            new = [hold for hold in holdings.holds if hold.path not in known]
            needed = set(in_use()).union(*map(holdings.hashes, new))
            return Candidates(
                spare={i: what for i, what in self.chosen.items() if key_of_item(i) not in needed}
            )

        # These go first, as they need no lock, for which a full disk may have no room.
        paths = {item: what for item, what in self.chosen.items() if isinstance(item, Path)}
        first = delete(self._cache, paths, dry_run=dry_run)
        self.chosen = {item: what for item, what in self.chosen.items() if item not in paths}
        with Lease(self._cache, leases.NOTICES) as notice:
            second = delete(self._cache, still_spare, own=ignored, dry_run=dry_run)
        return second._replace(removed=first.removed + second.removed)

    def drop_records(self, in_use: Callable[[], Collection[str]], *, is_server: bool) -> None:
        """Holds, listings and the like, of which nothing is left that they are about."""
        cache = self._cache
        empty = {hold.path for hold in self._holdings.holds if self._is_empty(hold, self._holdings)}

        def still_empty(holdings: Holdings) -> Candidates:
            found = [hold for hold in holdings.holds if hold.path in empty]
            # A server leases only the file that it pulls, and that file will need its hold.
            notice.add([pin.rpartition("-")[2] for hold in found for pin in hold.pins or ()])
            busy = {*in_use(), *leases.users_of(cache)}
            idle = (hold for hold in found if not _is_among(hold, busy))
            return Candidates([hold for hold in idle if self._is_empty(hold, holdings)])

        if empty:
            with Lease(cache, leases.NOTICES) as notice:
                delete(cache, still_empty)
        left = [hold.holder for hold in holds.everything(cache.home)]
        urls = {holder.version for holder in left if holder.dataset == UNREGISTERED}
        gone = {h.holder.version for h in self._holdings.holds if h.path in empty} - urls
        records = [path for path in own_files(cache.home, "urls") if path.name in gone]
        held = {(loose(holder.dataset), holder.version) for holder in left}
        records += _needless_listings(cache, held, is_server=is_server)
        delete(cache, dict.fromkeys(records, "a record"))

    @property
    def _rescued(self) -> Path:
        return self._cache.home / RESCUED

    def _items(self) -> Iterator[tuple[int, str, int, Item, str]]:
        """Each with the time of its last use. Its dataset, and then a rank, decide a tie.

        To use a dataset's folder or arrays is to use its downloads. They go last, since the rest
        can be made from them with no network.
        """
        home = self._cache.home
        for path, what in leftovers.find(self._cache).items():
            # Only a partial download can still save anything.
            is_useful = path.parent.name == "partial"
            yield changed_at(path / "data") if is_useful else 0, "", 0, path, what
        used = {name.replace("+", "/", 1): at for name, at in self._times[leases.USED].items()}
        for tree in self._holdings.trees:
            used[tree.name] = max(used.get(tree.name, 0), changed_at(tree.manifest_folder))
            kind = "folder" if tree.name.startswith("datasets") else "arrays"
            yield used[tree.name], tree.dataset, 1, tree, f"{kind} of {tree.dataset}"
        of_holds = {}
        for hold in self._holdings.holds:
            names = [*hold.trees, *(t.name for t in self._unlisted.get(hold.holder.dataset, ()))]
            of_holds[hold.path] = max((used.get(name, 0) for name in names), default=0)
        for sha256, stored_at in self._times["blobs"].items():
            if is_hex(sha256, "sha256"):
                its_holds = self._holds_of.get(sha256, ())
                at = max(stored_at, used.get(sha256, 0), *[of_holds[h.path] for h in its_holds])
                name = its_holds[0].holder.dataset if its_holds else ""
                yield at, name, 2, Blob(home, sha256), f"a download of {name}"

    def _why_it_stays(self, item: Item) -> str:
        if isinstance(item, Path):
            return ""
        keys = [key_of_item(item)]
        if isinstance(item, Blob):
            if reason := self._why_it_is_needed(item.sha256):
                return reason
            keys += (hold.path.name for hold in self._holds_of[item.sha256])
        if user := next(filter(None, map(self._users.get, keys)), None):
            return user + IN_USE
        if isinstance(item, Blob):
            is_ours = self._may_delete_in(item.location[:-65])
            return self._doubt(item.sha256) if is_ours else "another user owns it"
        try:
            is_folder = item.name.startswith("datasets")
            return self._why_folder_stays(item) if is_folder else self._why_arrays_stay(item)
        except PermissionError:
            return "another user owns it"

    def _why_it_is_needed(self, sha256: str) -> str:
        """Nothing if it can be downloaded again, by the word of everyone who holds it."""
        if self._unreadable:
            return f"{self._unreadable[0].path} cannot be read, and may need it"
        for hold in self._holds_of.get(sha256, ()):
            replaceable, reason = self._verdict_on(hold)
            if sha256 not in replaceable:
                return reason
        return "" if self._holds_of.get(sha256) else UNKNOWN

    def _doubt(self, sha256: str) -> str:
        """For a file that no hold needs. It is asked last, since it may take a request."""
        if sha256 not in self._doubts:
            doubts = (
                self._replaceable.doubt(hold, sha256, self._verdict_on(hold)[0][sha256])
                for hold in self._holds_of[sha256]
            )
            self._doubts[sha256] = next(filter(None, doubts), "")
        return self._doubts[sha256]

    def _verdict_on(self, hold: Hold) -> tuple[dict[str, Listed | None], str]:
        if hold.path not in self._verdicts:
            pins, reason = self._replaceable.of(hold)
            home, own = self._cache.home, (pin for pin in hold.pins or () if pin in pins)
            hashes = {read_alias(home, pin) if "-" in pin else pin: pins[pin] for pin in own}
            self._verdicts[hold.path] = hashes, reason
        return self._verdicts[hold.path]

    def _why_folder_stays(self, tree: Tree) -> str:
        if tree.path.exists() and not fs.may(tree.path, os.R_OK | os.W_OK):
            raise PermissionError
        changes = rescue.changes_in(tree)
        if changes.added or changes.edited:
            return f"{tree.path} has files that were added or changed"
        for sha256 in trees.sources_of([tree]):
            # The folder may have the last good copy of a file whose blob has rotted.
            reason = self._why_it_is_needed(sha256) or self._doubt(sha256)
            if reason and not self._is_intact(sha256):
                return reason
        return ""

    def _is_intact(self, sha256: str) -> bool:
        return any(not Blob(root, sha256).damage() for root in reversed(self._cache.roots))

    def _why_arrays_stay(self, tree: Tree) -> str:
        if tree.dataset == LOADED_FILES:
            return ""
        its_holds = self._holds_of.get(tree.name) or [
            hold for hold in self._holdings.holds if hold.holder.dataset == tree.dataset
        ]
        for hold in its_holds:
            if any((root / t).exists() for t in hold.trees[:1] for root in self._cache.roots):
                continue
            for sha256 in self._holdings.hashes(hold):
                if self._is_here_for(tree.dataset, sha256):
                    continue
                if reason := self._why_it_is_needed(sha256) or self._doubt(sha256):
                    return reason
        return ""

    def _is_here_for(self, dataset: str, sha256: str) -> bool:
        return any(
            not isinstance(blob, InPlaceBlob) or blob.place.about.dataset == dataset
            for blob in self._blobs.candidates(Pin("sha256", sha256))
        )

    def _is_empty(self, hold: Hold, holdings: Holdings) -> bool:
        """A hold on an only copy stays even then, since its files may be on their way."""
        home = self._cache.home
        return (
            hold.pins is not None
            and not any((home / name).exists() for name in hold.trees)
            and not any(os.path.exists(Blob(home, h).location) for h in holdings.hashes(hold))
            and not any(tree.path.exists() for tree in self._unlisted.get(hold.holder.dataset, ()))
            and self._replaceable.of(hold).pins.keys() >= set(hold.pins)
            and not self._cache.in_place_records(hold.holder.dataset)
        )


def _is_among(hold: Hold, keys: set[str]) -> bool:
    return hold.path.name in keys or any(pin.rpartition("-")[2] in keys for pin in hold.pins or ())


def _needless_listings(
    cache: Cache, held: Collection[tuple[str, str]], *, is_server: bool
) -> Iterator[Path]:
    """What a hub listed, if no file of it is here.

    The listing that a branch stands for stays, or the branch would move with no `--update`. On a
    server, branches move anyway.
    """
    paths = own_files(cache.home, HUBS_FOLDER)
    for path in (path for path in paths if path.suffix == ".toml"):
        name, _, version = path.stem.partition("@")
        age = time.time() - changed_at(path) / 1e9
        if (loose(name), version) in held or age < _DAY:
            continue
        with suppress(DsfetchError, OSError):
            addresses = read_table(path).texts("addresses")
            revisions = {text.partition("@")[2] for text in addresses}
            is_left_behind = len(revisions) == 1 and "" not in revisions
            if is_left_behind or (is_server and age > _LISTING_LASTS):
                yield path
                lists = (path.with_name(path.stem + end) for end in (".txt", "+rest.txt"))
                yield from filter(Path.exists, lists)
