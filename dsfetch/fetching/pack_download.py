"""Downloads that are not stored as they come: packs, files that were packed again, an index."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.access import Access
from dsfetch.archives.compression import peel
from dsfetch.catalog.packs import FOLDER, Pack, packs_of
from dsfetch.digest import Digest, digest_of
from dsfetch.errors import DataError, UnavailableError
from dsfetch.model import Dataset, FileSpec, Route
from dsfetch.redaction import without_secrets
from dsfetch.session import Session
from dsfetch.transfer.jobs import Batch, Groups, Privacy

_WORTH_A_PACK = 8  # files; and a quarter of its members


class _Unpacker:
    is_optional = True

    def __init__(self, session: Session, wanted: set[str]) -> None:
        self.packs: dict[str, Pack] = {}
        self.got: set[str] = set()
        self._blobs = session.blobs
        self._wanted = wanted

    def has(self, file: FileSpec) -> bool:
        members = (one for one in self.packs[file.name].members if one.name in self._wanted)
        return all(any(self._blobs.candidates(one.pin)) for one in members)

    def take(self, file: FileSpec, data: Path | bytearray, digest: Digest, access: Access) -> None:
        """Each member is checked against its own pin. One that fails is downloaded alone."""
        with fs.open_data(data) as stream:
            pieces = ((one, stream.read(one.size or 0)) for one in self.packs[file.name].members)
            checked = [
                (one, piece, digest_of(piece, one.hashes))
                for one, piece in pieces
                if one.name in self._wanted
            ]
        right = [(one, data, digest) for one, data, digest in checked if digest.meets(one.pin)]
        self._blobs.commit_group([(data, digest, access) for _, data, digest in right])
        self.got.update(one.name for one, _, _ in right)


def get_packs(
    session: Session,
    dataset: Dataset,
    files: Sequence[FileSpec],
    groups: Groups,
    lock_key: str,
    privacy: Privacy,
    advance: progress.Advance,
) -> list[FileSpec]:
    """Try the packs of the first dsfetch mirror in `groups`. Returns the files still wanted."""
    mirror = next((r for r in groups[0] if r.by_hash and not r.url.startswith("file:")), None)
    if mirror is None or len(files) < _WORTH_A_PACK:
        return list(files)
    wanted = {file.name for file in files}
    unpacker = _Unpacker(session, wanted)
    arrived: list[int] = []

    def summary(count: int) -> None:
        arrived.append(count)
        advance(count)

    batch = Batch(summary, privacy, sink=unpacker)
    for pack in packs_of(dataset.files):
        count = sum(file.name in wanted for file in pack.members)
        if count >= max(_WORTH_A_PACK, len(pack.members) / 4):
            route = mirror._replace(url=mirror.by_hash + FOLDER + pack.key, by_hash="")
            name = f"pack {len(batch.jobs) + 1} of {dataset.name}"
            unpacker.packs[name] = pack
            file = FileSpec(name, {}, pack.size, (mirror.by_hash + FOLDER + pack.key,))
            batch.add(file, [[route]], lock_key, dataset.name)
    session.scheduler.run(batch)
    advance(sum(file.size or 0 for file in files if file.name in unpacker.got) - sum(arrived))
    return [file for file in files if file.name not in unpacker.got]


class _ContentTaker:
    is_optional = True

    def __init__(self, session: Session, content: FileSpec) -> None:
        self.succeeded = False
        self._session, self._content = session, content

    def has(self, file: FileSpec) -> bool:
        return False

    def take(self, file: FileSpec, data: Path | bytearray, digest: Digest, access: Access) -> None:
        content = self._content
        with self._session.cache.scratch(access) as scratch, suppress(DataError):
            with fs.open_data(data) as stream, open(scratch / "content", "wb") as out:
                peeled = peel(stream, file.name)
                digest = fs.copy_hashing(
                    fs.take(peeled, (content.size or 0) + 1), out, content.hashes, content.size
                )
            if digest.meets(content.pin):
                self._session.blobs.commit(scratch / "content", digest, access)
                self.succeeded = True


def get_as_content(
    session: Session, file: FileSpec, wrong: Sequence[Route], privacy: Privacy
) -> bool:
    """Where a mirror's .gz is not the pinned one, it may still hold the pinned content."""
    if len(file.contents) != 1 or file.contents[0].size is None:
        return False
    taker = _ContentTaker(session, file.contents[0])
    for route in wrong:
        batch = Batch(lambda count: None, privacy, sink=taker)
        unpinned = FileSpec(file.name, {}, None, (route.url,))
        batch.add(unpinned, [[route._replace(by_hash="")]], file.pin.hex, file.name)
        session.scheduler.run(batch)
        if taker.succeeded:
            progress.note(
                f"{file.name} was packed again by its mirror, but has the pinned content."
            )
            return True
    return False


class _Memory:
    is_optional = False
    data = b""

    def has(self, file: FileSpec) -> bool:
        return False

    def take(self, file: FileSpec, data: Path | bytearray, digest: Digest, access: Access) -> None:
        with fs.open_data(data) as stream:
            self.data = stream.read()


def read_url(session: Session, url: str) -> bytes:
    """A small file that is not kept, such as a mirror's index."""
    if session.settings.offline and not url.startswith("file:"):
        raise UnavailableError(
            f"{without_secrets(url).url} cannot be read offline.", hint="Leave out --offline."
        )
    batch = Batch(lambda count: None, Privacy(), sink=(reader := _Memory()))
    file = FileSpec(url.rpartition("/")[2], {}, None, (url,))
    job = batch.add(file, [[Route(url, session.mirrors.token_for(url))]], url, file.name)
    with session.scheduler as scheduler:
        scheduler.run(batch)
    if job.error:
        raise UnavailableError(
            job.error.message, hint=job.error.hint or "Check the mirror's address."
        )
    return reader.data
