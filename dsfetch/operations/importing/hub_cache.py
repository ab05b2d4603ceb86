"""Taking in the Hugging Face client's own cache. That client checks no hashes, so we do."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsfetch import fs, progress
from dsfetch.catalog.lookup.pin_index import Match
from dsfetch.digest import digest_file, is_hex
from dsfetch.fetching.holding import hold
from dsfetch.gating import folder_access
from dsfetch.model import Entry, FileSpec
from dsfetch.operations.importing.adoption import save_as_bundled
from dsfetch.operations.importing.recognise import Find
from dsfetch.resolving.addresses import entries_at, remembered, with_its_rest
from dsfetch.session import Session
from dsfetch.sources import huggingface
from dsfetch.sources.address import Address, Listing
from dsfetch.sources.listing import BadListingError
from dsfetch.sources.services import entry_of
from dsfetch.transfer.protocols.hub_logins import hugging_face_login

_REPOSITORY = re.compile(r"(datasets|models)--(\w[\w.-]*?)(?:--(\w[\w.-]*))?", re.ASCII)


class Snapshot(NamedTuple):
    finds: list[Find]
    damaged: list[str]


def take_snapshots(session: Session, repository: Path) -> Iterator[Snapshot]:
    found = _REPOSITORY.fullmatch(repository.name)
    assert found
    name = "/".join(filter(None, found.groups()[1:]))
    for folder in fs.children(repository / "snapshots"):
        if is_hex(folder.name, "sha1"):
            address = huggingface.address_of(found[1], name, folder.name)
            yield _take(session, repository, address)


def _take(session: Session, repository: Path, address: Address) -> Snapshot:
    whole = remembered(session, address)
    earlier = list(map(with_its_rest, entries_at(session, address)))
    known = (huggingface.as_listed(file) for entry in reversed(earlier) for file in entry.files)
    files = {file.name: file for file in known}
    listed = _in_tree_file(repository, address)
    is_part, files = not listed and all(entry.is_part for entry in earlier), listed | files
    good, damaged, unchecked = [], [], 0
    for name, path in _files_in(repository / "snapshots" / address.revision):
        try:
            stated = files.get(name) or _stated_by_link(name, path, address)
            digest = digest_file(path, ["git_sha1"])
        except (OSError, BadListingError):
            damaged.append(path)
            continue
        if stated.pin.algorithm not in digest.hashes:
            unchecked += 1
            stated = stated._replace(hashes=digest.hashes)
        if digest.meets(stated.pin):
            files[name] = stated
            good.append((path, stated, digest))
        else:
            damaged.append(path)
    if not files:
        return Snapshot([], damaged)
    if unchecked:
        progress.warn(
            f"{repository} has no hash for {unchecked:,} files, so they are not verified."
        )
    entry = whole or _register(session, repository, address, list(files.values()), earlier, is_part)
    hold(session, entry.whole())
    taken = []
    for path, file, digest in good:
        if is_new := not session.blobs.find_in_caches(file.pin, rehash=True):
            session.blobs.commit_copy(path, digest, folder_access(session, entry))
        taken.append(Find(path, Match(entry, file, file), is_new))
    return Snapshot(taken, damaged)


def _register(
    session: Session,
    repository: Path,
    address: Address,
    files: list[FileSpec],
    earlier: list[Entry],
    is_part: bool,
) -> Entry:
    """Like a bundle's entry it speaks only offline, since it may lack some of the files."""
    homepage = f"{huggingface.ORIGIN}/{address.repository.removeprefix('models/')}"
    listing = Listing(address, address.revision[:12], files, homepage)
    entry = entry_of(address, listing, "a Hugging Face cache")
    branches = [
        str(address._replace(revision="" if name == "main" else name))
        for name, path in _files_in(repository / "refs")
        if Path(path).read_text("latin-1").strip() == address.revision
    ]
    entry = entry._replace(addresses=(*entry.addresses, *branches), is_part=is_part)
    had_login = (repository.parent.parent / "token").is_file() or hugging_face_login()
    if had_login and all(one.manual for one in earlier):  # nothing there says if it needed one
        entry = entry._replace(manual=homepage)
        progress.note(f"{address} may need a login, so sharing it takes --include-gated.")
    save_as_bundled(session, entry)
    session.reload()
    return session.registry.entry(entry.full_name)


def _files_in(folder: Path) -> Iterator[tuple[str, str]]:
    for parent, _, names in os.walk(folder):
        for name in sorted(name for name in names if not name.endswith(".incomplete")):
            yield (Path(parent) / name).relative_to(folder).as_posix(), os.path.join(parent, name)


def _stated_by_link(name: str, path: str, address: Address) -> FileSpec:
    """A link leads to a blob that is named for its hash."""
    blob = os.path.basename(os.readlink(path)) if os.path.islink(path) else ""
    item: dict[str, object] = {"path": name, "size": (size := os.path.getsize(path))}
    if is_hex(blob, "sha256"):
        item["lfs"] = {"oid": blob, "size": size}
    elif is_hex(blob, "sha1"):
        item["oid"] = blob
    return huggingface.file_in(item, address)


def _in_tree_file(repository: Path, address: Address) -> dict[str, FileSpec]:
    """Newer clients keep the whole listing."""
    path = repository / "trees" / f"{address.revision}.json"
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, BadListingError):
        files = {}
        for name, one in json.loads(path.read_bytes())["files"].items():
            lfs = one.get("lfs_sha256") and {"oid": one["lfs_sha256"], "size": one["size"]}
            item = {"path": name, "size": one["size"], "oid": one["blob_id"], "lfs": lfs}
            files[name] = huggingface.file_in(item, address)
        return files
    return {}
