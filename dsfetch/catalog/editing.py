"""Changing users' TOML files, with their comments and line ends kept."""

from __future__ import annotations

import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import tomlkit
import tomlkit.items

from dsfetch import fs
from dsfetch.catalog.entry import dump_entry, rest_of
from dsfetch.catalog.file_list import dump_list, is_long, pending_name
from dsfetch.catalog.file_spec import UNPINNED_KEYS
from dsfetch.catalog.tables import FORMAT, read_table, read_text
from dsfetch.digest import ALGORITHMS, digest_file, key_of
from dsfetch.errors import UsageError
from dsfetch.model import WHO_LISTED, Entry, inner_path

LIST_FOLDER = "dsfetch.lists"
_OF_AN_ARCHIVE = ("contents", "unpack", "subfolder")
_INLINE = ("headers", "vary")
# The header of a dataset's table, with the comments above it.
_HEADER = re.compile(r"""(?m)^(?:#.*\n)*[ \t]*\[+\s*datasets\s*\.\s*["']?([^"'@\]\s.]+)""")


@contextmanager
def editing(path: Path, new: Mapping[str, Any] = {}) -> Iterator[tomlkit.TOMLDocument]:
    """The block may fill `new` with the entries that the file does not have yet, by name."""
    path = path.resolve()  # a file linked from a dotfiles folder stays linked
    if exists := path.exists():
        read_table(path)  # for its clear errors
    document = tomlkit.parse(read_text(path) if exists else f"format = {FORMAT}\n")
    yield document
    text = tomlkit.dumps(document)
    for name, entry in new.items():
        text = _with_entry(text, name, entry)
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as exc:
        hint = "Write its inline tables as [sections], then run the command again."
        raise UsageError(f"{path} has a layout that dsfetch cannot edit.", hint=hint) from exc
    line_end = "\r\n" if exists and b"\r\n" in path.read_bytes() else "\n"
    with fs.atomic_file(path) as stream:
        if exists:
            shutil.copymode(path, stream.name)
        stream.write(text.replace("\n", line_end).encode())


def save_preference(path: Path, names: list[str]) -> None:
    with editing(path) as document:
        if names:
            document["prefer"] = names
        else:
            document.pop("prefer", None)


def save_datasets(
    path: Path, entries: Sequence[Entry], mirror_url: str = "", *, whole: bool = False
) -> None:
    """Add datasets to a project's file, or bring them up to date. The last of a name is current.

    With `whole`, an entry also replaces what the file says of its classes and its reading.
    """
    path = path.resolve()
    new: dict[str, Any] = {}
    with ExitStack() as after_the_entry, editing(path, new) as document:
        tables = document.get("datasets", {})
        for entry in entries:
            list_path = f"{LIST_FOLDER}/{entry.full_name}.txt"
            written = after_the_entry.enter_context(_entry_of(entry, path.parent, list_path))
            pointer = {entry.name: {"version": entry.version}} if entry.version else {}
            for name, table in ({entry.full_name: written} | pointer).items():
                if name in tables and whole and table is written:
                    tables[name] = _item("entry", table)
                elif name in tables:
                    _update(tables, name, table)
                else:
                    new[name] = table
        if mirror_url:
            mirrors = document.setdefault("mirrors", tomlkit.table(is_super_table=True))
            mirrors[f"from-{key_of(mirror_url)[:6]}"] = _item("mirror", {"url": mirror_url})


def save_entry(path: Path, entry: Entry) -> None:
    """Write a dataset as a registry file."""
    with _entry_of(entry, path.parent, f"{path.stem}.txt") as table:
        fs.write_atomically(path, as_toml(table).encode())


def as_toml(entry: Mapping[str, Any]) -> str:
    document = tomlkit.document()
    for key, value in entry.items():
        document[key] = _item(key, value)
    return tomlkit.dumps(document)


def _with_entry(text: str, name: str, entry: Mapping[str, Any]) -> str:
    """In name order. So two git branches seldom add at the same place, and they merge."""
    document, datasets = tomlkit.document(), tomlkit.table(is_super_table=True)
    datasets[name] = _item("entry", entry)
    document["datasets"] = datasets
    block, bare = tomlkit.dumps(document).strip("\n") + "\n", name.partition("@")[0].casefold()
    for found in _HEADER.finditer(text):
        if found[1].casefold() > bare:
            longer = f"{text[: found.start()]}{block}\n{text[found.start() :]}"
            with suppress(tomllib.TOMLDecodeError):  # the header may be inside a long string
                if name in tomllib.loads(longer).get("datasets", ()):
                    return longer
            break
    return f"{text.rstrip()}\n\n{block}".lstrip("\n")


@contextmanager
def _entry_of(entry: Entry, folder: Path, list_path: str) -> Iterator[dict[str, Any]]:
    """The entry's table. A long list of files takes its place once the table is saved."""
    path, rest_path = folder / list_path, list_path.removesuffix(".txt") + "+rest.txt"
    more, rest, entry = {}, rest_of(entry), entry._replace(rest=())
    if rest and entry.is_part and entry.addresses:
        data, more["rest_list"] = dump_list(rest, rest_path)
        fs.write_atomically(folder / rest_path, data)
    else:
        fs.remove(folder / rest_path)
    if not is_long(entry.files):
        yield dump_entry(entry) | more
        fs.remove(path)
        return
    data, table = dump_list(entry.files, list_path)
    if pending_name(path).exists():  # from a run that was killed, and perhaps the only good list
        with suppress(UsageError, OSError):
            _settle_pending(path, folder)
    fs.write_atomically(pending_name(path), data)
    yield dump_entry(entry._replace(files=())) | {"file_list": table} | more
    fs.replace(pending_name(path), path)


def _settle_pending(path: Path, folder: Path) -> None:
    sha256 = digest_file(pending_name(path)).sha256
    if any(sha256 in read_text(entry) for entry in folder.glob("*.toml")):
        fs.replace(pending_name(path), path)


def _update(tables: Any, name: str, entry: dict[str, Any]) -> None:
    """Change only what differs, so that comments stay."""
    old = tables[name]
    if any((key in old) != (key in entry) for key in ("files", "file_list")):
        tables[name] = _item("entry", entry)
        return
    if "files" in entry:
        _update_files(old["files"], entry["files"])
    of_a_listing = ("addresses", "part", "rest_list", "left_out")
    for key in ("version", "file_list", "manual", "gated", *of_a_listing):
        if key in entry and old.get(key) != entry[key]:
            old[key] = _item(key, entry[key])
    for key in of_a_listing - entry.keys():
        old.pop(key, None)
    if "addresses" in entry and "splits" in entry:
        old["splits"] = entry["splits"]
    if all(str(table.get("notes")).startswith(WHO_LISTED) for table in (old, entry)):
        old["notes"] = entry["notes"]


def _update_files(tables: Any, files: list[dict[str, Any]]) -> None:
    wanted = {file["name"]: file for file in files}
    for index in reversed(range(len(tables))):
        if (file := wanted.pop(inner_path(tables[index]["name"]), None)) is None:
            del tables[index]
            continue
        for key in ("size", *ALGORITHMS, *UNPINNED_KEYS, "urls", *_OF_AN_ARCHIVE, *_INLINE):
            if key not in file:
                tables[index].pop(key, None)
            elif tables[index].get(key) != file[key]:
                tables[index][key] = _item(key, file[key])
    is_inline = isinstance(tables, tomlkit.items.Array)
    for file in wanted.values():
        tables.append(_inline(file) if is_inline else _item("file", file))


def _item(key: str, value: Any) -> Any:
    """A value laid out for reading: one URL a line, and long lists of words wrapped."""
    if key in _INLINE:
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
