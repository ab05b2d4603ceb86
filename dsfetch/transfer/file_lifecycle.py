"""A file's life outside its requests: lock, partial file, hash, commit and clean-up."""

from __future__ import annotations

import hashlib
import math
import shutil
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from dsfetch.digest import CHUNK, FIRST_DOWNLOAD, Digest, Pin
from dsfetch.error_replies import WrongReplyError, advice_on, in_place_of
from dsfetch.errors import NoSpaceError
from dsfetch.model import FileSpec, first_download_pin
from dsfetch.text import human_size
from dsfetch.transfer import reports
from dsfetch.transfer.disk.partial import Progress, folders_by_key, partial_key, read_saved
from dsfetch.transfer.disk.spool import Spool
from dsfetch.transfer.jobs import Job, Store
from dsfetch.transfer.locked_policy import Event, LockedPolicy
from dsfetch.transfer.policy.actions import Clear
from dsfetch.transfer.protocols.buckets import MD5_HEADER
from dsfetch.transfer.version_stamps import stamp_in

_Verified = tuple[Job, bytearray, Digest]


class FileLifecycle:
    """Each method that carries out an action returns the event that reports it."""

    def __init__(
        self, locked: LockedPolicy, store: Store, folder: Path, *, space_check: bool
    ) -> None:
        """Partial files and bad copies are kept under `folder`."""
        self._locked, self._policy, self._tuning = (
            locked,
            locked.policy,
            locked.policy.tuning,
        )
        self._store = store
        self._folder = folder
        self._partials = folder / "partial"
        self._space_check = space_check
        self._group: list[_Verified] = []  # small files that wait to be committed together
        self._group_size, self._group_since = 0, math.inf
        self._committing = threading.Lock()
        self._locks: dict[str, tuple[Callable[[], None], set[Job]]] = {}
        self._leftovers: dict[str, list[Path]] = {}
        self._lock = threading.Lock()

    @property
    def has_group(self) -> bool:
        return bool(self._group)

    def check_space(self, files: Iterable[FileSpec], extra: int) -> None:
        """Refuse before the transfer if the files, and `extra` bytes more, cannot fit."""
        folders = folders_by_key(self._partials)
        needed = 0
        for file in files:
            saved = read_saved(folders.get(partial_key(file), ())) if folders else []
            needed += max(0, (file.size or 0) - (saved[0].total if saved else 0))
        self._need_space(needed, extra)

    def check_space_for(self, spool: Spool) -> None:
        if (size := spool.size or 0) > self._tuning.in_memory:
            self._need_space(size - spool.written.total)

    def prepare(self, job: Job) -> Event | None:
        download, file = job.download, job.file
        if not self._take_lock(job):
            return partial(self._policy.locked_out, download)
        sink = job.batch.sink
        if sink.has(file) if sink else file.hashes and self._store.has(file):
            job.batch.advance(file.size or 0)
            self.conclude(job)
            return None
        job.saved_at = self._locked.clock.now()
        job.spool = spool = Spool(self._partials, file, self._tuning.in_memory)
        spool.resume(self._leftovers.get(partial_key(file), []))
        if resumed_at := spool.written.total:
            job.batch.notes.say(f"Resuming {file.name} at {human_size(resumed_at)}.")
            job.batch.advance(resumed_at)
        spans = spool.written.spans()
        return partial(self._policy.prepared, download, spans, spool.size, spool.version)

    def check(self, job: Job) -> Event | None:
        download, file = job.download, job.file
        digest = job.spool.digest(lambda: job.batch.is_cancelled)
        if digest is None:
            return partial(self._policy.resume, download)
        if download.lacks_a_version and not self._locked.tell(
            self._policy.is_one_version, download, digest.sha256
        ):
            return None
        is_unpinned = not file.hashes or file.pin.algorithm == FIRST_DOWNLOAD
        if is_unpinned and not job.batch.sink and (error := _if_not_the_file(job, digest.size)):
            job.error = error
            self.conclude(job)
            return None
        if file.is_ruled_out(digest.sha256):
            return partial(self._policy.mismatched, download, str(digest.pin))
        if is_unpinned and (found := _wrong_md5(job, digest.size)):
            return partial(self._policy.mismatched, download, found)
        if file.hashes and is_unpinned:
            job.first_sha256 = self._store.first_download_of(file)
            if job.first_sha256 not in ("", digest.sha256):
                return partial(self._policy.mismatched, download, str(digest.pin))
            digest = digest._replace(other_pins=_pins_of_its_version(job, digest.size))
            digest.hashes[FIRST_DOWNLOAD] = file.pin.hex
            if not job.first_sha256:
                _say_it_is_not_verified(job, digest)
        if file.hashes and not digest.meets(file.pin):
            found = f"{file.pin.algorithm}:{digest.hashes[file.pin.algorithm]}"
            return partial(self._policy.mismatched, download, found)
        self._name_wrong_mirrors(job)
        data = job.spool.finish()
        if sink := job.batch.sink:
            self._locked.tell(self._policy.verified, download)
            sink.take(file, data, digest, job.access)
            self.settle(job, digest)
            return None
        job.batch.notes.say(reports.success(download, digest.size))
        self._store.note_downloads([(digest.sha256, *one) for one in job.suppliers])
        if isinstance(data, Path):
            self._locked.tell(self._policy.verified, download)  # a slow sync holds up no other file
            self._store.commit(data, digest, job.access)
            self.settle(job, digest)
            return None
        with self._lock:
            self._group.append((job, data, digest))
            self._group_size += digest.size
            self._group_since = min(self._group_since, self._locked.clock.now())
        self._stop_downloading(job)
        return partial(self._policy.verified, download)

    def clear(self, job: Job, action: Clear) -> Event:
        download, spool = job.download, job.spool
        with spool.lock:
            for source, spans in action.suspects.items():
                job.suspects = [*job.suspects, (source, spans, spool.checksum(spans))]
            copy = self._folder / "quarantine" / f"{partial_key(job.file)}.bad"
            job.batch.advance(download.arrived.total - spool.written.total)
            kept = Progress(download.size, download.version, download.arrived.spans())
            spool.keep_only(kept, copy if action.keep_copy else None)
            job.kept_copy = copy if action.keep_copy else job.kept_copy
        return partial(self._policy.resume, download)

    def is_due_to_save(self, job: Job, now: float) -> bool:
        """If so, call `save`. A small file is worth a record only when it arrives slowly."""
        if (spool := job.spool_so_far) is None or spool.written.total in (0, job.saved_total):
            job.saved_at = now if job.saved_at < math.inf else job.saved_at
            return False
        tuning = self._tuning
        if now - job.saved_at < (tuning.spill_after if spool.is_in_memory else tuning.save_every):
            return False
        job.saved_at, job.saved_total = math.inf, spool.written.total
        return True

    def save(self, job: Job, now: float) -> None:
        with suppress(OSError):  # a failing disk will also fail a write, or the commit
            if spool := job.spool_so_far:
                spool.save()
        job.saved_at = now

    def conclude(self, job: Job) -> None:
        """What has arrived is of no use, and no more is wanted."""
        self._locked.tell(self._policy.remove, job.download)
        self.settle(job, is_needless=True)

    def settle(self, job: Job, digest: Digest | None = None, *, is_needless: bool = False) -> None:
        """The job is over: it has succeeded, failed or been cancelled."""
        with self._lock:
            if job.is_settled:
                return
            job.is_settled = True
        if spool := job.spool_so_far:
            if digest or is_needless:
                spool.remove()
            else:
                spool.release()
        job.digest = digest
        if not job.batch.alone:  # a server goes on reading it
            job.shed()
        if job in job.batch.downloading:
            self._stop_downloading(job)
        with self._lock:
            self._drop_lock(job)
            job.batch.unsettled -= 1
            is_last = not job.batch.unsettled
        if is_last:
            job.batch.finish()

    def _stop_downloading(self, job: Job) -> None:
        """Once a batch has nothing left to download, its small files need not wait for more."""
        job.batch.downloading.discard(job)
        tuning = self._tuning
        is_full = len(self._group) >= tuning.group_files or self._group_size >= tuning.group_bytes
        if is_full or not job.batch.downloading:
            self.commit_group()

    def is_due_to_commit(self, now: float) -> bool:
        return now - self._group_since >= self._tuning.group_delay and not self._committing.locked()

    def commit_group(self) -> None:
        failure = None
        with self._committing:  # a slow disk makes the workers wait here, and not fill the memory
            with self._lock:
                group, self._group = self._group, []
                self._group_size, self._group_since = 0, math.inf
            try:
                if group:
                    self._store.commit_group([(data, dig, job.access) for job, data, dig in group])
            except Exception as exc:
                failure = exc
        for job, _, digest in group:
            if failure:
                job.batch.fail(failure)
            self.settle(job, None if failure else digest)

    def _name_wrong_mirrors(self, job: Job) -> None:
        wrong = {s for s, spans, crc in job.suspects if job.spool.checksum(spans) != crc}
        for source in wrong:
            source.host.blame()
        for source in wrong.union(s for s in job.download.sources if s.is_wrong):
            message = f"{source.label} has wrong bytes; {job.file.name} came from elsewhere."
            job.batch.warnings.say(message)
        if job.kept_copy:
            job.kept_copy.unlink(missing_ok=True)

    def _take_lock(self, job: Job) -> bool:
        """Small files share one lock, which is held while any of them is under way."""
        with self._lock:
            if job.lock_key not in self._locks:
                unlock = self._store.try_lock(job.lock_key, f"downloading {job.what}")
                if unlock is None:
                    return False
                self._locks[job.lock_key] = unlock, set()
                self._leftovers = folders_by_key(self._partials)  # its last holder may have died
            self._locks[job.lock_key][1].add(job)
            return True

    def _drop_lock(self, job: Job) -> None:
        if job.lock_key in self._locks:
            unlock, holders = self._locks[job.lock_key]
            holders.discard(job)
            if not holders:
                del self._locks[job.lock_key]
                unlock()

    def _need_space(self, downloads: int, extra: int = 0) -> None:
        self._store.make_room(downloads)
        needed = downloads + extra
        if self._space_check and needed > (free := shutil.disk_usage(self._folder).free):
            raise NoSpaceError(
                f"Not enough space in {self._folder}: {human_size(needed)} needed, "
                f"{human_size(free)} free.",
                hint="Free some (`dsfetch gc`, `dsfetch rm NAME`), choose another disk with "
                "--cache, or go ahead anyway with --no-space-check.",
            )


def _wrong_md5(job: Job, size: int) -> str:
    """The md5 of what has arrived, if an object store has stated another."""
    if not (stated := job.headers.get(MD5_HEADER)):
        return ""
    md5 = hashlib.md5(usedforsecurity=False)
    for offset in range(0, size, CHUNK):
        md5.update(job.spool.read(offset, min(CHUNK, size - offset)))
    return "" if md5.hexdigest() == stated else f"md5:{md5.hexdigest()}, and not its ETag {stated}"


def _pins_of_its_version(job: Job, size: int) -> tuple[Pin, ...]:
    """With this, a later listing can see that the file has not changed."""
    if not (job.file.urls and (stamp := stamp_in(job.headers, size))):
        return ()
    hashes = first_download_pin(job.file.urls[0], job.file.size, stamp=stamp)
    return (Pin(FIRST_DOWNLOAD, hashes[FIRST_DOWNLOAD]),)


def _say_it_is_not_verified(job: Job, digest: Digest) -> None:
    start, opening = job.file.sha256_start, f"{job.file.name} was not verified"
    if start is None:
        job.batch.warnings.say(
            f"{opening}, as its host states no hash. It is now pinned as {digest.pin}."
        )
    elif digest.sha256.startswith(start.hex):
        job.batch.notes.say(f"{opening}: only the start of its sha256 is known. That agrees.")
    else:
        job.batch.warnings.say(
            f"{opening}. Its sha256 does not start with {start.hex}: it may be damaged, or its "
            f"name may be wrong, as some are. It is now pinned as {digest.pin}."
        )


def _if_not_the_file(job: Job, size: int) -> WrongReplyError | None:
    """With no pin, nothing else would show that a host has sent something in its place."""
    head, name = job.spool.read(0, 1 << 16), job.file.name
    if job.disposition:
        from dsfetch.transfer.urls import name_given

        name = name_given(job.disposition) or name
    if not (what := in_place_of(name, head, size, may_be_a_page=False)):
        return None
    source = next((one for one in job.download.sources if one.delivered), job.download.sources[0])
    return WrongReplyError(
        f"{source.label} gave {what}, and not {name}. Nothing was pinned.",
        hint=f"{advice_on(what)} If it is what you want, run: dsfetch get URL --sha256 HEX",
    )
