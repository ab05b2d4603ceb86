"""Making a blob again from a good copy of it in some dataset's folder."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from dsfetch.digest import Digest
from dsfetch.session import Session
from dsfetch.store import stamps, trees
from dsfetch.store.stamps import Record


class Copies:
    """The folders' manifests are read once, on first use."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def restore(self, sha256: str) -> bool:
        for path, record in self._by_hash.get(sha256, ()):
            with suppress(PermissionError):
                if not stamps.damage(path.parent, path.name, record):
                    digest = Digest(record.size, {"sha256": sha256})
                    self._session.blobs.commit_copy(path, digest, is_original=False)
                    return True
        return False

    @cached_property
    def _by_hash(self) -> dict[str, list[tuple[Path, Record]]]:
        cache, found = self._session.cache, defaultdict(list)
        for tree in trees.everything(cache, cache.home):
            for manifest in tree.manifests():
                for name, record in manifest.files.items():
                    found[record.sha256].append((tree.path / name, record))
        return found
