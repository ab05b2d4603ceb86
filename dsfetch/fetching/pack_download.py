"""Downloads that are not stored as they come: packs, and an index."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.access import Access
from dsfetch.catalog.packs import FOLDER, Pack, packs_of
from dsfetch.digest import Digest, digest_of
from dsfetch.errors import UnavailableError
from dsfetch.model import Dataset, FileSpec, Route
from dsfetch.redaction import without_secrets
from dsfetch.retention import receipts
from dsfetch.session import Session
from dsfetch.transfer.jobs import Batch, Groups, Privacy

_WORTH_A_PACK = 8  # files; and a quarter of its members


class _Unpacker:
    is_optional = True

    def __init__(self, session: Session, mirror: Route, wanted: set[str]) -> None:
        self.packs: dict[str, Pack] = {}
        self.got: set[str] = set()
        self._blobs, self._cache, self._mirror = session.blobs, session.cache, mirror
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
        receipts.note(self._cache, ((digest.sha256, self._mirror, "") for *_, digest in right))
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
    unpacker = _Unpacker(session, mirror, wanted)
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
