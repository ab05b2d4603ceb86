"""The files that `add` pins for URLs, and for the lines of a wanted list: all of them, or none."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from dsfetch import fs, progress
from dsfetch.archives.kinds import ARCHIVE_SUFFIX
from dsfetch.catalog.project_state import ProjectState
from dsfetch.errors import DataError, UnavailableError, UsageError
from dsfetch.fetching.listed_urls import NO_ENTRY, ListedUrl
from dsfetch.fetching.remade import with_members
from dsfetch.fetching.url_names import ToName, names_for
from dsfetch.fetching.urls import file_at, is_nameless, name_in, pin_by_download
from dsfetch.fetching.urls_to_pin import UrlsToPin
from dsfetch.fetching.wanted_lines import Line
from dsfetch.folders.pinning import pinned_part
from dsfetch.gating import why_gated
from dsfetch.model import UNREGISTERED, Entry, FileSpec, split_name
from dsfetch.redaction import without_secrets
from dsfetch.resolving.names import Choice, check_all_is_listed, resolve
from dsfetch.resolving.project import project_file
from dsfetch.resolving.wanted_files import files_meant
from dsfetch.retention import leftovers
from dsfetch.retention.deletable import Candidates, Holdings
from dsfetch.retention.deletion import delete
from dsfetch.retention.holds import Holder
from dsfetch.session import Session
from dsfetch.sources.index_pages import NotAFolderError
from dsfetch.store.blobs import Blob
from dsfetch.text import is_web, plural, printable, quoted
from dsfetch.transfer import advice
from dsfetch.transfer.protocols import buckets
from dsfetch.transfer.replies import Cause
from dsfetch.transfer.share_links import by_hand

_MOST_SHOWN, _MOST_FLAGS = 100, 5
_LINES = re.compile(r"line:\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*")
_NOT_WEB = "A list may ask only for http and https URLs."


class UrlFiles:
    """Use it inside a `journal`, and call `finish` once the files are pinned."""

    def __init__(
        self, session: Session, name: str, old: Entry | None, choice: Choice, *, unpack: bool
    ) -> None:
        self._session, self._name, self._choice, self._unpack = session, name, choice, unpack
        self._pinned = {url: file for file in old.files for url in file.urls} if old else {}
        self._state = ProjectState(project_file(session))
        self._records: list[Path] = []
        self._is_resumed = False
        self.why_gated = ""
        self.stay_packed: set[str] = set()

    def of_typed(self, urls: Sequence[str]) -> list[FileSpec]:
        files = [file_at([url], None) for url in urls]
        if len(files) != 1:
            lines = [Line(url, number=number, is_a_file=True) for number, url in enumerate(urls, 1)]
            return self._of_urls(lines, {}, is_typed=True) if lines else []
        file = pin_by_download(self._session, files[0])
        given = file.name if file.name != files[0].name else ""
        [name] = self._names([ToName(urls[0], given=given)], is_typed=True)
        return with_members(self._session, [self._placed(file, name)], unpack=self._unpack)

    def of_list(self, lines: Sequence[Line], *, keeps_pins: bool) -> list[FileSpec]:
        """`keeps_pins`: a URL that is pinned already is not asked again."""
        by_url, by_dataset, problems = [], defaultdict(list), dict[Line, str]()
        left_out = self._lines_left_out(lines)
        for line in lines:
            if _is_of_a_file(line):
                by_url.append(line)
            elif line.number not in left_out:
                by_dataset[line.what].append(line)
        files = []
        for what, own in by_dataset.items():
            try:
                files += self._of_dataset(what, own)
            except NotAFolderError:
                by_url += [line._replace(is_a_file=True) for line in own]
            except (UsageError, UnavailableError, DataError) as error:
                problems |= dict.fromkeys(own, " ".join(str(error).split()))
        by_url.sort(key=lambda line: line.number)
        return files + self._of_urls(by_url, problems, is_typed=False, keeps_pins=keeps_pins)

    def finish(self, holder: Holder) -> None:
        """The entry holds its files now, so the runs that failed before need not."""

        def earlier_runs(holdings: Holdings) -> Candidates:
            own = (one for one in holdings.holds if one.is_journal and one.holder[:3] == holder[:3])
            journals = [one for one in own if leftovers.is_abandoned(one.path)]
            hashes = set().union(*map(holdings.hashes, journals))
            blobs = (Blob(holdings.cache.home, sha256) for sha256 in sorted(hashes))
            return Candidates(journals, (), [one for one in blobs if one.path.exists()], hashes)

        if self._is_resumed:
            delete(self._session.cache, earlier_runs, own=self._session.lease)
        for path in self._records:
            fs.remove(path)

    def _of_dataset(self, what: str, lines: list[Line]) -> list[FileSpec]:
        """In a folder that is named for it."""
        if what.partition(":")[0].lower() in buckets.SCHEMES:
            raise UsageError(_NOT_WEB)
        dataset, chosen = resolve(self._session, what), set[str]()
        address = lines[0].address
        folder = name_in(f"//host/{address.repository}") if address else split_name(what)[0]
        if not address and not split_name(what)[2] and all(one.pin or one.file for one in lines):
            dataset = dataset.entry.whole()  # such a line reaches the files of all variants
        for line, files in files_meant(dataset, lines):
            pin = line.pin
            if not files or (pin and files[0].hashes.get(pin.algorithm) != pin.hex):
                missing = "with that hash" if pin else line.file or "at that path"
                raise UsageError(f"{dataset.label} has no file {missing}.")
            for file in (one for one in files if self._choice.takes(f"{folder}/{one.name}")):
                if not any(map(is_web, file.urls)):
                    raise UsageError(f"{file.name} has no http or https URL.")
                chosen.add(file.name)
        check_all_is_listed(dataset, (file for file in dataset.files if file.name in chosen))
        entry = pinned_part(self._session, dataset, chosen, (), unpack=True)
        self.why_gated = self.why_gated or why_gated(self._session, entry)
        pins = []
        for file in entry.files:
            inside = posixpath.join(folder, file.subfolder).rstrip("/")
            name, urls = f"{inside}/{file.name}", tuple(filter(is_web, file.urls))
            is_unpacked = self._unpack and file.unpack and _is_an_archive(name)
            pins.append(
                FileSpec(name, file.hashes, file.size, urls, subfolder=inside * is_unpacked)
            )
            self.stay_packed.update(() if file.unpack else [name])
        return pins

    def _of_urls(
        self,
        lines: list[Line],
        problems: dict[Line, str],
        *,
        is_typed: bool,
        keeps_pins: bool = False,
    ) -> list[FileSpec]:
        # All lines count for the names, so that leaving one out changes no other.
        to_name = {line: ToName(line.what, line.file) for line in lines}
        planned = dict(zip(lines, self._names(to_name.values(), is_typed), strict=True))
        left_out = self._lines_left_out(lines)
        chosen = [
            line for line in lines if line.number not in left_out and self._may_take(line, planned)
        ]
        files = {line: file for line in chosen if keeps_pins and (file := self._as_pinned(line))}
        if kept := set(files):
            progress.note(f"Already pinned: {plural(len(kept), 'URL')}. --update asks them again.")
        for line in () if is_typed else chosen:
            if not all(is_web(url) or by_hand(url) for url in (line.what, *line.other_urls)):
                problems[line] = _NOT_WEB
        missing = {one: planned[one] for one in chosen if one not in files and one not in problems}
        self._records.append(record := self._state.scratch_file("arrived", self._name, is_typed))
        self._is_resumed |= record.exists()
        asker = Entry(UNREGISTERED, ()) if is_typed else NO_ENTRY
        downloads = UrlsToPin(self._session, missing, asker, record)
        downloads.download()
        for one in downloads.all:
            if (line := one.line) and one.blob:
                size, urls = one.blob.path.stat().st_size, (line.what, *line.other_urls)
                files[line] = FileSpec("", {"sha256": one.blob.sha256}, size, urls)
                to_name[line] = to_name[line]._replace(given=one.given)
            else:
                problems[line] = one.problem or "It has gone from the cache."
        self._records.append(report := self._state.scratch_file("failed", self._name, is_typed))
        if problems:
            error = UnavailableError if not any(o.is_wrong for o in downloads.all) else DataError
            has_some = len(problems) < len(chosen) or not problems.keys() <= set(chosen)
            steps = _steps(problems, downloads.all)
            steps += [_way_to_leave_out(problems, planned)] if has_some else []
            raise error(_report(problems, report, is_typed), hint="\n".join(steps))
        for line, file in files.items():
            to_name[line] = to_name[line]._replace(sha256=file.pin.hex)
        names = dict(zip(lines, self._names(to_name.values(), is_typed), strict=True))
        taken = [line for line in chosen if self._choice.takes(names[line])]
        new = [self._placed(files[line], names[line]) for line in taken if line not in kept]
        new = with_members(self._session, new, unpack=self._unpack)
        return [files[line] for line in taken if line in kept] + new

    def _names(self, files: Iterable[ToName], is_typed: bool) -> list[str]:
        pinned = {url: file.name for url, file in self._pinned.items()}
        return names_for(list(files), pinned, may_flatten=is_typed)

    def _may_take(self, line: Line, planned: dict[Line, str]) -> bool:
        """A file that its host will name can be included only after it has come."""
        is_named = line.file or not is_nameless(name_in(line.what))
        choice = self._choice if is_named else Choice(exclude=self._choice.exclude)
        return line.what not in choice.exclude and choice.takes(planned[line])

    def _lines_left_out(self, lines: Sequence[Line]) -> set[int]:
        last, numbers = max((line.number for line in lines), default=0), set[int]()
        for pattern in filter(_LINES.fullmatch, self._choice.exclude):
            for start, _, stop in (part.partition("-") for part in pattern[5:].split(",")):
                numbers.update(range(int(start), min(int(stop or start), last) + 1))
        return numbers

    def _as_pinned(self, line: Line) -> FileSpec | None:
        file, pin = self._pinned.get(line.what), line.pin
        if not file or line.file not in ("", file.name) or line.size not in (None, file.size):
            return None
        return file if not pin or file.hashes.get(pin.algorithm) == pin.hex else None

    def _placed(self, file: FileSpec, name: str) -> FileSpec:
        """An archive is unpacked in its own folder, as others may have the same members."""
        folder, _, base = name.rpartition("/")
        if not (self._unpack and _is_an_archive(name)):
            return file._replace(name=name)
        stem, own = (re.sub(f"(?i){ARCHIVE_SUFFIX}$", "", n) for n in (base, name_in(file.urls[0])))
        is_tagged = stem.startswith(f"{own}_")
        return file._replace(
            name=name, subfolder=posixpath.join(folder, stem) if is_tagged else folder
        )


def _is_an_archive(name: str) -> bool:
    return bool(re.search(f"(?i){ARCHIVE_SUFFIX}$", name))


def _is_of_a_file(line: Line) -> bool:
    return not line.is_a_name and (not (address := line.address) or address.is_a_file_page)


def _report(problems: dict[Line, str], path: Path, is_typed: bool) -> str:
    word = "URL" if is_typed else "line"
    rows = [
        printable(f"  {word} {line.number}: {without_secrets(line.what).url}: {problems[line]}")
        for line in sorted(problems, key=lambda line: line.number)
    ]
    if len(rows) > _MOST_SHOWN:
        fs.write_atomically(path, "\n".join([*rows, ""]).encode(errors="replace"), durable=False)
        rows[_MOST_SHOWN:] = [f"  and {len(rows) - _MOST_SHOWN:,} more. All are in {path}"]
    return "\n".join([f"{plural(len(problems), word)} failed, so nothing was pinned:", *rows])


def _steps(problems: dict[Line, str], asked: Sequence[ListedUrl]) -> list[str]:
    causes = frozenset[Cause]().union(*(one.causes for one in asked))
    steps = advice.steps_for(causes)
    for link in dict.fromkeys(filter(None, (by_hand(line.what) for line in problems))):
        steps += [f"For {link.what}:", *link.steps]
    if any(one.blob for one in asked):
        steps.append("The next `add` fetches only what is missing.")
    return steps or ["Correct or remove them."]


def _way_to_leave_out(problems: dict[Line, str], planned: dict[Line, str]) -> str:
    """By name, if those are few and match nothing else. Otherwise by number."""
    names = list(dict.fromkeys(planned.get(line, "") for line in problems))
    rest = Choice(exclude=names)
    if len(names) > _MOST_FLAGS or not all(
        name
        and name[0] != "-"
        and all(rest.takes(planned[one]) for one in planned.keys() - problems)
        for name in names
    ):
        numbers = enumerate(sorted(line.number for line in problems))
        runs = ([n for _, n in run] for _, run in groupby(numbers, lambda pair: pair[1] - pair[0]))
        names = ["line:" + ",".join(f"{r[0]}-{r[-1]}" if r[1:] else f"{r[0]}" for r in runs)]
    flags = " ".join(f"--exclude {quoted(name)}" for name in names)
    return f"To pin the others without {'it' if len(problems) == 1 else 'them'}, add: {flags}"
