"""Changing users' TOML files, with their comments and line ends kept."""

from __future__ import annotations

import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import tomlkit
import tomlkit.items

from dsfetch import fs
from dsfetch.catalog.entry import dump_entry
from dsfetch.catalog.file_list import dump_list, is_long, pending_name
from dsfetch.catalog.tables import FORMAT, read_table, read_text
from dsfetch.digest import ALGORITHMS, FIRST_DOWNLOAD, digest_file, key_of
from dsfetch.errors import UsageError
from dsfetch.model import Dataset, inner_path

LIST_FOLDER = "dsfetch.lists"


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


def save_datasets(path: Path, datasets: Sequence[Dataset], mirror_url: str = "") -> None:
    """Add datasets to a project's file, or bring them up to date. The last of a name is current."""
    path = path.resolve()
    with ExitStack() as after_the_entry, editing(path) as document:
        tables = document.setdefault("datasets", tomlkit.table(is_super_table=True))
        for dataset in datasets:
            list_path = f"{LIST_FOLDER}/{dataset.full_name}.txt"
            entry = after_the_entry.enter_context(_entry_of(dataset, path.parent, list_path))
            _update(tables, dataset.full_name, entry)
            if dataset.version:
                _update(tables, dataset.name, {"version": dataset.version})
        if mirror_url:
            mirrors = document.setdefault("mirrors", tomlkit.table(is_super_table=True))
            mirrors[f"from-{key_of(mirror_url)[:6]}"] = _item("mirror", {"url": mirror_url})


def save_entry(path: Path, dataset: Dataset) -> None:
    """Write a dataset as a registry file."""
    with _entry_of(dataset, path.parent, f"{path.stem}.txt") as entry:
        fs.write_atomically(path, as_toml(entry).encode())


def as_toml(entry: Mapping[str, Any]) -> str:
    document = tomlkit.document()
    for key, value in entry.items():
        document[key] = _item(key, value)
    return tomlkit.dumps(document)


@contextmanager
def _entry_of(dataset: Dataset, folder: Path, list_path: str) -> Iterator[dict[str, Any]]:
    """The entry's table. A long list of files takes its place once the table is saved."""
    path = folder / list_path
    if not is_long(dataset.files):
        yield dump_entry(dataset)
        fs.remove(path)
        return
    data, table = dump_list(dataset.files, list_path)
    if pending_name(path).exists():  # from a run that was killed, and perhaps the only good list
        with suppress(UsageError, OSError):
            _settle_pending(path, folder)
    fs.write_atomically(pending_name(path), data)
    yield dump_entry(dataset._replace(files=())) | {"file_list": table}
    fs.replace(pending_name(path), path)


def _settle_pending(path: Path, folder: Path) -> None:
    sha256 = digest_file(pending_name(path)).sha256
    if any(sha256 in read_text(entry) for entry in folder.glob("*.toml")):
        fs.replace(pending_name(path), path)


def _update(tables: Any, name: str, entry: dict[str, Any]) -> None:
    """Change only what differs, so that comments stay."""
    old = tables.get(name)
    if old is None or ("files" in old, "file_list" in old) != (
        "files" in entry,
        "file_list" in entry,
    ):
        tables[name] = _item("entry", entry)
        return
    if "files" in entry:
        update_files(old["files"], entry["files"])
    for key in ("version", "file_list", "manual", "addresses", "part"):
        if key in entry and old.get(key) != entry[key]:
            old[key] = _item(key, entry[key])
    for key in {"addresses", "part"} - entry.keys():
        old.pop(key, None)
    if "addresses" in entry and "splits" in entry:
        old["splits"] = entry["splits"]


def update_files(tables: Any, files: list[dict[str, Any]]) -> None:
    wanted = {file["name"]: file for file in files}
    for index in reversed(range(len(tables))):
        if (file := wanted.pop(inner_path(tables[index]["name"]), None)) is None:
            del tables[index]
            continue
        for key in ("size", *ALGORITHMS, FIRST_DOWNLOAD, "urls", "contents", "unpack", "headers"):
            if key not in file:
                tables[index].pop(key, None)
            elif tables[index].get(key) != file[key]:
                tables[index][key] = _item(key, file[key])
    is_inline = isinstance(tables, tomlkit.items.Array)
    for file in wanted.values():
        tables.append(_inline(file) if is_inline else _item("file", file))


def _item(key: str, value: Any) -> Any:
    """A value laid out for reading: one URL a line, and long lists of words wrapped."""
    if key == "headers":
        return _inline(value)
    if isinstance(value, Mapping):
        table = tomlkit.table(is_super_table=None if value else False)
        for name, inner in value.items():
            table[name] = _inline(inner) if key == "splits" else _item(name, inner)
        return table
    if key == "files" and isinstance(value, list):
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
    table.update({k: _inline(v) if isinstance(v, Mapping) else v for k, v in values.items()})
    return table
