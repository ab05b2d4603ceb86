"""`gc`: removing leftovers from the writable cache, and what can be made again."""

from __future__ import annotations

import os
from collections import defaultdict
from contextlib import suppress
from functools import cache

from dsfetch.catalog.cache_keys import LOADED_FILES
from dsfetch.fetching import remembered
from dsfetch.folders.removal import can_be_had_again
from dsfetch.model import UNREGISTERED
from dsfetch.retention import holds, leftovers
from dsfetch.retention.deletable import UNKNOWN, Candidates, Holdings, Item, Reasons
from dsfetch.retention.deletion import Cleanup, delete
from dsfetch.session import Session
from dsfetch.store import stamps
from dsfetch.store.blobs import Blob
from dsfetch.store.trees import Manifest, Tree

_NO_URL = "no URL is known to give this again"


def collect(
    session: Session, *, dry_run: bool, archives: bool, arrays: bool, force: bool
) -> Cleanup:
    """Delete what no running job is using. If asked, also unpacked archives, and arrays.

    Then apply `max_size`.
    """

    def choose(holdings: Holdings) -> Candidates:
        kept, spare = Reasons(list), dict[Item, str]()
        spare |= _unpacked_archives(session, holdings, kept, force) if archives else {}
        spare |= _arrays(holdings, kept) if arrays else {}
        # A failed `add` or recording has pinned nothing, so its files are not yet anyone's.
        journals = [h for h in holdings.holds if h.is_journal and leftovers.is_abandoned(h.path)]
        released = journals + _of_older_versions(holdings)
        hashes = set().union(*map(holdings.hashes, released))
        blobs = (Blob(session.cache.home, sha256) for sha256 in sorted(hashes))
        stored = [blob for blob in blobs if os.path.exists(blob.location)]
        what = "a file of an unfinished `add`, or an older version of a URL"
        return Candidates(released, (), stored, hashes, spare, kept, what)

    if not session.cache.exists:
        return Cleanup([], [], set())
    first = delete(
        session.cache, leftovers.find(session.cache), dry_run=dry_run
    )  # frees some space
    second = delete(session.cache, choose, dry_run=dry_run)
    if not dry_run:
        delete(session.cache, dict.fromkeys(remembered.needless_records(session), "a record"))
        leftovers.tidy(session.cache)
    kept = [one for one in first.kept + second.kept if archives or arrays or one.is_in_use]
    removed = first.removed + second.removed
    if evicted := session.cap.apply(dry_run=dry_run):  # a dry run finds the leftovers again
        removed = list({removal.path: removal for removal in removed + evicted.removed}.values())
    return Cleanup(removed, kept, set())


def _of_older_versions(holdings: Holdings) -> list[holds.Hold]:
    """Of URLs that `run` has remembered. A file that the user asked for herself has a folder."""
    current = {copy.key: copy.sha256 for copy in remembered.everything(holdings.cache.home)}
    return [
        hold
        for hold in holdings.holds
        if hold.holder.dataset == UNREGISTERED and hold.pins and not hold.trees
        if hold.holder.version in current and current[hold.holder.version] not in hold.pins
    ]


def _unpacked_archives(
    session: Session, holdings: Holdings, kept: Reasons, force: bool
) -> dict[Item, str]:
    """Those that can be downloaded again, and are whole in the folder of all who need them."""
    home = session.cache.home
    archives: dict[str, str] = {}
    unpacked_in: defaultdict[str, set[Tree]] = defaultdict(set)
    needed = set()
    for tree in holdings.trees:
        for manifest in tree.manifests():
            sources = {h for h in manifest.sources if os.path.exists(Blob(home, h).location)}
            is_plain = not sources.isdisjoint(record.sha256 for record in manifest.files.values())
            if not sources or is_plain or not _is_whole(tree, manifest):
                needed |= sources
                continue
            for sha256 in sources:
                archives[sha256] = f"{manifest.part} of {tree.dataset}"
                unpacked_in[sha256].add(tree)
    downloadable = cache(lambda name: can_be_had_again(session, holdings, name))
    found: dict[Item, str] = {}
    for sha256 in sorted(archives.keys() - needed):
        blob, folders = Blob(home, sha256), {tree.name for tree in unpacked_in[sha256]}
        users = [h for h in holdings.holds if h.pins is None or sha256 in holdings.hashes(h)]
        recorded = [hold for hold in users if hold.holder.dataset != holds.UNRECORDED]
        if waiting := next((hold for hold in recorded if folders.isdisjoint(hold.trees)), None):
            kept[f"{waiting.holder} needs this, and has not unpacked it"].append(blob)
        elif not any(sha256 in downloadable(tree.dataset) for tree in unpacked_in[sha256]):
            kept[_NO_URL].append(blob)
        elif (users != recorded or not users) and not force:
            kept[UNKNOWN].append(blob)
        else:
            found[blob] = archives[sha256]
    return found


def _is_whole(tree: Tree, manifest: Manifest) -> bool:
    """Hashed, and not just stamped: after this, the unpacked files are all that is left here."""
    with suppress(PermissionError):
        return not any(stamps.damage(tree.path, *item) for item in manifest.files.items())
    return False


def _arrays(holdings: Holdings, kept: Reasons) -> dict[Item, str]:
    """Those whose dataset still has a folder to make them from."""
    folders = {LOADED_FILES} | {
        tree.dataset
        for tree in holdings.trees
        if tree.name.startswith("datasets") and tree.path.exists()
    }
    arrays = [tree for tree in holdings.trees if tree.name.startswith("arrays")]
    for tree in arrays:
        if tree.dataset not in folders:
            kept["its dataset's files are no longer in this cache"].append(tree)
    return {tree: f"arrays of {tree.dataset}" for tree in arrays if tree.dataset in folders}
