"""Changing users' TOML files, with their comments and line ends kept."""

from __future__ import annotations

import shutil
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import tomlkit
import tomlkit.items

from dsfetch import fs
from dsfetch.catalog.entry import dump_entry
from dsfetch.catalog.tables import FORMAT, read_table, read_text
from dsfetch.digest import HEX_LENGTHS
from dsfetch.errors import UsageError
from dsfetch.model import Dataset


@contextmanager
def editing(path: Path) -> Iterator[tomlkit.TOMLDocument]:
    path = path.resolve()  # a file linked from a dotfiles folder stays linked
    if not path.exists():
        document = tomlkit.parse(f"format = {FORMAT}\n")
        yield document
        fs.write_atomically(path, tomlkit.dumps(document).encode())
        return
    read_table(path)  # for its clear errors
    document = tomlkit.parse(read_text(path))
    yield document
    text = tomlkit.dumps(document)
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as exc:
        hint = "Write its inline tables as [sections], then run the command again."
        raise UsageError(f"{path} has a layout that dsfetch cannot edit.", hint=hint) from exc
    line_end = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
    with fs.atomic_file(path) as stream:
        shutil.copymode(path, stream.name)
        stream.write(text.replace("\n", line_end).encode())


def save_preference(path: Path, names: list[str]) -> None:
    with editing(path) as document:
        if names:
            document["prefer"] = names
        else:
            document.pop("prefer", None)


def save_dataset(path: Path, dataset: Dataset) -> None:
    """Add a dataset to a project's file or, if it is there, bring its files up to date."""
    entry = dump_entry(dataset)
    with editing(path) as document:
        datasets = document.setdefault("datasets", tomlkit.table(is_super_table=True))
        if dataset.name not in datasets:
            datasets[dataset.name] = _item("entry", entry)
            return
        tables = datasets[dataset.name]["files"]
        is_inline = isinstance(tables, tomlkit.items.Array)
        for table, file in zip_longest(list(tables), entry["files"]):
            if table is None:
                tables.append(_inline(file) if is_inline else _item("file", file))
                continue
            for key in ("size", *HEX_LENGTHS, "urls", "contents"):
                if key not in file:
                    table.pop(key, None)
                elif table.get(key) != file[key]:
                    table[key] = _item(key, file[key])


def entry_text(dataset: Dataset) -> str:
    """A dataset as a registry file."""
    document = tomlkit.document()
    for key, value in dump_entry(dataset).items():
        document[key] = _item(key, value)
    return tomlkit.dumps(document)


def _item(key: str, value: Any) -> Any:
    """A value laid out for reading: one URL a line, and long lists of words wrapped."""
    if isinstance(value, Mapping):
        table = tomlkit.table(is_super_table=None if value else False)
        for name, inner in value.items():
            table[name] = _inline(inner) if key == "splits" else _item(name, inner)
        return table
    if key == "files":
        tables = tomlkit.aot()
        for inner in value:
            tables.append(_item("file", inner))
        return tables
    if not isinstance(value, list) or (key != "contents" and len(str(value)) < 88):
        return value
    array = tomlkit.array()
    per_line = 1 if key in ("urls", "contents") else max(1, 90 * len(value) // len(str(value)))
    for start in range(0, len(value), per_line):
        line = value[start : start + per_line]
        array.add_line(*(map(_inline, line) if key == "contents" else line))
    array.add_line(indent="")
    return array


def _inline(values: Mapping[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table
