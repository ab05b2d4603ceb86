"""`inspect`: what a file is, what it holds, and whether it is whole."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from dsfetch.errors import DataError, local_errors
from dsfetch.formats import not_data
from dsfetch.formats.detect import detect
from dsfetch.formats.dispatch import FORMATS
from dsfetch.fs import StrPath, children
from dsfetch.operations.importing.recognise import Recogniser
from dsfetch.workspace.arguments import existing_path
from dsfetch.workspace.session import Session


@local_errors()
def inspect(path: StrPath, *, cache: StrPath | None = None) -> dict[str, Any]:
    """What a file or a folder is: its `format`, whether it is `ok`, and what it holds.

    Damage is reported, under `damage`, and not raised.
    """
    return inspect_path(Recogniser(Session({"cache": cache})), existing_path(path))


def inspect_path(recogniser: Recogniser, path: Path) -> dict[str, Any]:
    name = detect(path)
    facts: dict[str, Any] = {"path": str(path), "format": name, "ok": True}
    if path.is_file():
        facts["size"] = path.stat().st_size
        with suppress(DataError):  # the format's own check says it better
            if registered := recogniser.identify(path):
                facts["registered"] = registered
    try:
        if name in FORMATS:
            facts |= FORMATS[name].inspect(path)
        elif name == "folder":
            facts |= _inspect_files(recogniser, path)
        elif "registered" not in facts:
            raise not_data.unknown(path)
    except DataError as exc:
        facts |= {"damage": [{"problem": exc.message}], "hint": exc.hint}
    facts["ok"] = not facts.setdefault("damage", [])
    return facts


def _inspect_files(recogniser: Recogniser, folder: Path) -> dict[str, Any]:
    """A plain folder is as whole as the files in it whose formats are known."""
    files = [path for path in children(folder) if path.is_file() and not path.name.startswith(".")]
    known = {
        path.name: inspect_path(recogniser, path)
        for path in files
        if detect(path) not in ("unknown", "empty")
    }
    if not known:
        raise not_data.unknown(folder)
    formats = {name: facts["format"] for name, facts in known.items()}
    bad = [name for name, facts in known.items() if not facts["ok"]]
    return {
        "files": formats,
        "damage": [
            {"problem": f"{name} does not pass the check; inspect it to see why"} for name in bad
        ],
    }
