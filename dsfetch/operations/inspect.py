"""`inspect`: what a file is, what it holds, and whether it is whole."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from dsfetch import notes, progress
from dsfetch.catalog.settings import Options
from dsfetch.errors import DataError, DsfetchError, LocalError, UsageError, local_errors
from dsfetch.folders.building import ensure_folder
from dsfetch.formats import foreign
from dsfetch.formats.detect import detect
from dsfetch.formats.dispatch import FORMATS
from dsfetch.formats.options import ReadOptions, checked
from dsfetch.formats.problems import problems_in
from dsfetch.formats.samples import Facts
from dsfetch.fs import StrPath
from dsfetch.model import is_dataset_name, split_name
from dsfetch.operations.get import deliver, select
from dsfetch.operations.importing.recognise import Recogniser
from dsfetch.reading import checks, gathering, steps
from dsfetch.reading.advice import as_call, ways_on
from dsfetch.reading.kinds import Kind, is_about
from dsfetch.reading.planning.tables import format_of
from dsfetch.reading.source import local_path
from dsfetch.resolving.names import Choice, address_in, dataset_or_file, may_be_a_folder, resolve
from dsfetch.session import Session
from dsfetch.text import plural, some


@local_errors()
def inspect(
    path: StrPath,
    *,
    label: str | None = None,
    shape: str | Sequence[int] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    cache: StrPath | None = None,
    **options: Any,
) -> dict[str, Any]:
    """What a file, a folder, a URL or a dataset is: its `format`, whether it is `ok`, and more.

    Damage is reported, under `damage`, and not raised. A URL takes the download options.
    """
    reading = checked(
        label=label, shape=shape, header=header, separator=separator, encoding=encoding
    )
    with Session(cast("Options", {**options, "cache": cache})) as session:
        return Inspector(session, reading).inspect(path_to_inspect(session, path))


def path_to_inspect(session: Session, given: StrPath) -> Path:
    """A dataset's name or address stands for its folder, unless there is such a path."""
    if isinstance(given, str) and (may_be_a_folder(given) or address_in(given)):

        def as_dataset(text: str) -> Path:
            return deliver(session, select(session, text, Choice(), True, None), None, False)

        return dataset_or_file(session, given, as_dataset, lambda: local_path(session, given))
    registry, name = session.registry, split_name(given)[0] if isinstance(given, str) else ""
    if is_dataset_name(name) and not os.path.lexists(given):
        if registry.labs and not registry.knows(name):
            session.labs.look()
        if registry.knows(name) or registry.on_a_lab(name):
            dataset = resolve(session, str(given), Choice())
            return ensure_folder(session, dataset, dataset.select())
    return local_path(session, given)


class Inspector:
    def __init__(self, session: Session, options: ReadOptions) -> None:
        self._session, self._options, self._recogniser = session, options, Recogniser(session)

    def inspect(self, path: Path) -> Facts:
        options = ReadOptions() if is_about(path.name) else self._options
        name = format_of(path, options)
        facts: Facts = {"path": str(path), "format": name, "ok": True}
        if path.is_file():
            facts["size"] = path.stat().st_size
            with suppress(DataError):  # the format's own check says it better
                if registered := self._recogniser.identify(path):
                    facts["registered"] = registered
        other, warnings = foreign.identify(path), list[str]()
        with notes.collected() as found:
            try:
                if name in FORMATS and not (other and name == "pickle"):
                    facts |= FORMATS[name].inspect(path)
                    warnings += [_said(other.error("It"))] if other else []
                elif name in checks.TABLES:
                    with self._doubts(path, warnings):
                        facts |= checks.of_table(self._session, path, name, options)
                elif name == "folder" and not other:
                    self._folder(path, facts, warnings)
                elif "registered" not in facts:
                    facts["format"] = other.format if other else name
                    raise foreign.unknown(path)
            except DataError as exc:
                facts |= {"damage": problems_in(exc), "hint": exc.hint}
            except UsageError as exc:
                warnings.append(_said(exc))
        if warnings := [*facts.get("warnings", ()), *(note.text for note in found), *warnings]:
            facts["warnings"] = list(dict.fromkeys(warnings))
        facts["ok"] = not facts.setdefault("damage", [])
        return facts

    @contextmanager
    def _doubts(self, path: Path, warnings: list[str]) -> Iterator[None]:
        """The files may be whole, but `load` would ask what they mean."""
        stated = {key: getattr(self._options, key) for key in ("label", "header", "encoding")}
        try:
            with ways_on(as_call, [path], stated):
                yield
        except UsageError as exc:
            warnings.append(_said(exc))

    def _folder(self, folder: Path, facts: Facts, warnings: list[str]) -> None:
        files = gathering.of_paths([folder])
        kinds, planned = files.kinds, None
        # Archives alone are checked where they are, so that nothing is unpacked for this.
        if kinds[Kind.PICTURE] or not kinds[Kind.ARCHIVE]:
            with self._doubts(folder, warnings), suppress(DataError, LocalError):  # said below
                planned = steps.plan(self._session, [folder], self._options, (), files)
        pictures = checks.pictures_in(files, planned)
        if pictures:
            facts["format"] = "images"
            facts |= checks.of_pictures(self._session, files, pictures, planned, self._options)
            return
        facts |= self._files(folder, files.names, warnings)
        facts |= {"loads_as": list(planned.plan.splits)} if planned else {}

    def _files(self, folder: Path, names: Sequence[str], warnings: list[str]) -> Facts:
        """A plain folder is as whole as the files in it whose formats are known."""
        formats, damage, unread = {}, list[dict[str, str]](), []
        with progress.bar(f"Checking {folder}", len(names), unit=" files") as advance:
            for name in names:
                advance(1)
                if detect(folder / name) in ("unknown", "empty"):
                    other = foreign.identify(folder / name)
                    unread.append((name, other.format if other else ""))
                    continue
                facts = self.inspect(folder / name)
                formats[name] = facts["format"]
                damage += ({"problem": _about(name, item)} for item in facts["damage"])
                warnings += (_about(name, {"problem": text}) for text in facts.get("warnings", ()))
        if not formats and all(format != "audio" for _, format in unread):
            raise foreign.unknown(folder / names[0] if len(names) == 1 else folder)
        if listed := [f"{name} ({format})" if format else name for name, format in unread]:
            warnings.append(
                f"{plural(len(listed), 'file')} could not be checked: {some(listed, 6)}."
            )
        direct = {name: format for name, format in formats.items() if "/" not in name}
        return {"files": direct, "checked": len(formats), "damage": damage}


def _said(error: DsfetchError) -> str:
    return (
        f"{error.message}\n{error.hint}" if "\n" in error.hint else f"{error.message} {error.hint}"
    )


def _about(name: str, item: dict[str, Any]) -> str:
    problem = str(item["problem"]) + (f" at {item['start']}" if "start" in item else "")
    return problem if name.rpartition("/")[2] in problem else f"{name}: {problem}"
