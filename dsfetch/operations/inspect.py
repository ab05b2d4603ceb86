"""`inspect`: what a file is, what it holds, and whether it is whole."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsfetch import progress
from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.formats import foreign, not_data
from dsfetch.formats.data_files import format_of, rows_format
from dsfetch.formats.detect import detect
from dsfetch.formats.dispatch import FORMATS
from dsfetch.formats.folders.file_set import is_about, scan
from dsfetch.formats.options import ReadOptions, checked
from dsfetch.formats.problems import problems_in
from dsfetch.fs import StrPath
from dsfetch.operations.importing.recognise import Recogniser
from dsfetch.text import plural, some
from dsfetch.workspace.arguments import existing_path
from dsfetch.workspace.session import Session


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
) -> dict[str, Any]:
    """What a file or a folder is: its `format`, whether it is `ok`, and what it holds.

    Damage is reported, under `damage`, and not raised.
    """
    options = checked(
        label=label, shape=shape, header=header, separator=separator, encoding=encoding
    )
    return inspect_path(Recogniser(Session({"cache": cache})), existing_path(path), options)


def inspect_path(recogniser: Recogniser, path: Path, options: ReadOptions) -> dict[str, Any]:
    name = rows_format(format_of(path, options), options)
    facts: dict[str, Any] = {"path": str(path), "format": name, "ok": True}
    if path.is_file():
        facts["size"] = path.stat().st_size
        with suppress(DataError):  # the format's own check says it better
            if registered := recogniser.identify(path):
                facts["registered"] = registered
    other = foreign.identify(path)
    with progress.warnings_heard(mute=True) as heard:
        try:
            if name in FORMATS and not (other and name == "pickle"):
                facts |= FORMATS[name].inspect(path, options)
                heard += [f"{(error := other.error('It')).message} {error.hint}"] if other else []
            elif name == "folder" and not other:
                facts |= _inspect_files(recogniser, path, options)
            elif "registered" not in facts:
                facts["format"] = other.format if other else name
                raise not_data.unknown(path)
        except DataError as exc:
            facts |= {"damage": problems_in(exc), "hint": exc.hint}
        except UsageError as exc:  # the file may be whole, but it is not clear what it means
            heard.append(f"{exc.message} {exc.hint}")
    if heard:
        facts["warnings"] = list(dict.fromkeys([*facts.get("warnings", ()), *heard]))
    facts["ok"] = not facts.setdefault("damage", [])
    return facts


def _inspect_files(recogniser: Recogniser, folder: Path, options: ReadOptions) -> dict[str, Any]:
    """A plain folder is as whole as the files in it whose formats are known."""
    formats, damage, warnings, unread = {}, list[dict[str, str]](), list[str](), []
    names = scan(folder).names
    with progress.bar(f"Checking {folder}", len(names), unit=" files") as advance:
        for name in names:
            advance(1)
            if detect(folder / name) in ("unknown", "empty"):
                other = foreign.identify(folder / name)
                unread.append(f"{name} ({other.format})" if other else name)
                continue
            own = ReadOptions() if is_about(name) else options
            facts = inspect_path(recogniser, folder / name, own)
            formats[name] = facts["format"]
            damage += ({"problem": _about(name, item)} for item in facts["damage"])
            warnings += (_about(name, {"problem": said}) for said in facts.get("warnings", ()))
    if not formats and not any(name.endswith("(audio)") for name in unread):
        raise not_data.unknown(folder / names[0] if len(names) == 1 else folder)
    for warning in warnings:
        progress.warn(warning)
    if unread:
        progress.warn(f"{plural(len(unread), 'file')} could not be checked: {some(unread, 6)}.")
    direct = {name: format for name, format in formats.items() if "/" not in name}
    return {"files": direct, "checked": len(formats), "damage": damage}


def _about(name: str, item: dict[str, Any]) -> str:
    problem = str(item["problem"]) + (f" at {item['start']}" if "start" in item else "")
    return problem if name.rpartition("/")[2] in problem else f"{name}: {problem}"
