"""A long list of files, in a text file beside its entry: a line for each file, sorted by name.

A line is the hash, the size (or `-`), the name and, if needed, the file's other keys as JSON.
Tabs stand between them. The entry pins the list by its sha256.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dsfetch.catalog.file_spec import checked_url, dump_file, parse_file
from dsfetch.catalog.tables import Table, check_merged, read_text
from dsfetch.digest import ALGORITHMS, FIRST_DOWNLOAD, HEX_LENGTHS, is_hex
from dsfetch.errors import UsageError
from dsfetch.model import Entry, FileSpec, LongList, first_download_pin, inner_path

LONG_FROM = 100  # files
_HEADER = "# dsfetch file list 1: hash, size, name. `dsfetch add` writes it."
_LINE = re.compile(r"((?:\w+:)?[0-9a-fA-F]+)[\t,; ]+(\d{1,18}|-)[\t,; ]+(.+?)(?:\t(\{.*\}))?[\t ]*")
_URL_START = re.compile(r'"(https?://[^/"]+)')
_ALGORITHMS = {length: name for name, length in HEX_LENGTHS.items()}
_HINT = (
    "Restore it, for example with `git checkout`. To change the files, use "
    "`dsfetch add NAME PATH --replace`."
)


def is_long(files: Sequence[FileSpec]) -> bool:
    return len(files) >= LONG_FROM and not any(file.optional or file.variants for file in files)


def pending_name(path: Path) -> Path:
    """Where a new list waits until its entry pins it, so that no kill can part the two."""
    return path.with_name(path.name + ".new")


def dump_list(files: Sequence[FileSpec], path: str) -> tuple[bytes, dict[str, Any]]:
    """The list's bytes, and the entry's `file_list` table."""
    bases = Counter(
        file.urls[0].removesuffix(name)
        for file in files
        if len(file.urls) == 1 and file.urls[0].endswith("/" + (name := quote(file.name)))
    )
    base = max(bases, key=bases.__getitem__, default="")
    data = _joined(_line(file, base) for file in sorted(files, key=lambda file: file.name))
    table: dict[str, Any] = {"path": path, "sha256": _sha256(data), "files": len(files)}
    if all(file.size is not None for file in files):
        table["size"] = sum(file.size or 0 for file in files)
    return data, table | ({"base_url": base} if base else {})


def as_saved(entry: Entry) -> Entry:
    """The dataset as it will be read back, with a long list known by its hash."""
    files = list(entry.files)
    if not is_long(files):
        return entry._replace(files=tuple(files))
    table = dump_list(files, "")[1]

    def urls() -> list[str]:
        return [url for file in files for url in file.urls]

    listed = LongList(table["sha256"], len(files), table.get("size"), lambda: files, urls)
    return entry._replace(files=listed)


def open_list(table: Table) -> LongList:
    """From an entry's `file_list` table. The list itself is not read yet."""
    table.allow("path", "sha256", "files", "size", "base_url")
    relative, sha256 = inner_path(table.text("path")), table.text("sha256").lower()
    if not relative or not table.source.lower().endswith(".toml"):
        raise table.error("path", "must be a relative path with no `..`, in a TOML file")
    if not is_hex(sha256, "sha256"):
        raise table.error("sha256", "must be 64 hex digits")
    if (count := table.get("files", int, 0)) < 1:
        raise table.error("files", "must be the number of files")
    path = Path(table.source).resolve().parent / relative

    def read() -> list[FileSpec]:
        lines, base = _pinned_lines(path, sha256, table.source), table.text("base_url")
        base = base and checked_url(table, "base_url", base)
        files = [_parse(line, base, path) for line in lines]
        if len({file.name for file in files}) != count or len(files) != count:
            raise table.error("files", f"is {count}, but {path} lists {len(files)}", _HINT)
        return files

    def hosts() -> list[str]:
        with suppress(OSError, UsageError):  # the command that needs the list will say why
            return [table.text("base_url"), *set(_URL_START.findall(read_text(path)))]
        return [table.text("base_url")]

    size = table.get("size", int, 0) if "size" in table.values else None
    return LongList(sha256, count, size, read, hosts)


def _pinned_lines(path: Path, sha256: str, entry: str) -> list[str]:
    """The lines as they were written, whatever an editor or git has since done to their form."""
    for candidate in (path, pending_name(path)):
        with suppress(FileNotFoundError):
            if _sha256(data := candidate.read_bytes()) == sha256:
                return data.decode().split("\n")[1:-1]
    if not path.exists():
        raise UsageError(f"{entry} lists its files in {path}, which is missing.", hint=_HINT)
    check_merged(text := read_text(path), path)
    lines = list(_tidied(text, path))
    if _sha256(_joined(lines)) != sha256:
        raise UsageError(f"{path} is not the list that {entry} pins.", hint=_HINT)
    return lines


def _tidied(text: str, path: Path) -> Iterator[str]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip("\t,; ") and not line.lstrip().startswith("#"):
            if not (found := _LINE.fullmatch(line.lstrip())):
                raise UsageError(
                    f"{path}: line {number} is not a hash, a size and a name.", hint=_HINT
                )
            yield "\t".join(filter(None, (found[1].lower(), *found.groups()[1:])))


def _line(file: FileSpec, base: str) -> str:
    pin = file.pin
    is_plain = file.name.isprintable() and file.name == file.name.strip('" ')
    fields = [
        pin.hex if pin.algorithm in HEX_LENGTHS else str(pin),
        "-" if file.size is None else str(file.size),
        file.name if is_plain else json.dumps(file.name),
    ]
    usual = (file.name, {pin.algorithm: pin.hex}, file.size, _urls(base, file.name))
    if file == FileSpec(*usual, file.unpack, splits=file.splits):
        if file.splits or not file.unpack:
            fields.append(_shared_text(file.unpack, file.splits))
    else:
        plain = dump_file(FileSpec(*usual))
        others = {key: value for key, value in dump_file(file).items() if plain.get(key) != value}
        if base and not file.urls:
            others["urls"] = []
        if others:
            fields.append(json.dumps(others, sort_keys=True))
    return "\t".join(fields)


@lru_cache(maxsize=256)
def _shared_text(unpack: bool, splits: tuple[str, ...]) -> str:
    """The keys that most lines of a listing have, with the same values."""
    others = ({"splits": splits} if splits else {}) | ({} if unpack else {"unpack": False})
    return json.dumps(others)


@lru_cache(maxsize=256)
def _shared_keys(text: str) -> tuple[bool, tuple[str, ...]] | None:
    """`unpack` and `splits`. None if a line has other keys too, or a wrong value."""
    with suppress(UsageError):
        if isinstance(values := json.loads(text), dict) and values.keys() <= {"unpack", "splits"}:
            table = Table(values, "")
            return table.get("unpack", bool, True), table.texts("splits")
    return None


def _parse(line: str, base: str, path: Path) -> FileSpec:
    try:
        value, size, name, *others = line.split("\t")
        name = json.loads(name) if name.startswith('"') else name
        algorithm, _, value = value.rpartition(":")
        algorithm = algorithm or _ALGORITHMS[len(value)]
        length, urls = None if size == "-" else int(size), _urls(base, name)
        if algorithm == FIRST_DOWNLOAD:
            is_sound = bool(urls) and first_download_pin(urls[0], length)[algorithm] == value
        else:
            is_sound = algorithm in ALGORITHMS and is_hex(value, algorithm)
            is_sound = is_sound and (algorithm != "git_sha1" or length is not None)
        is_sound = is_sound and inner_path(name) == name and name.isprintable()
        shared = _shared_keys(others[0]) if others else (True, ())
        unpack, splits = shared or (True, ())
        file = FileSpec(name, {algorithm: value}, length, urls, unpack, splits=splits)
        if not (shared and is_sound and name and (length or 0) >= 0):
            values = dump_file(file) | (json.loads(others[0]) if others else {})
            file = parse_file(Table(values, str(path), f"{name}: "), {})._replace(optional=False)
    except (ValueError, LookupError, TypeError) as exc:
        raise UsageError(
            f"{path} has a line that cannot be read: {line[:200]!r}.", hint=_HINT
        ) from exc
    return file


def _urls(base: str, name: str) -> tuple[str, ...]:
    return (base + quote(name),) if base else ()


def _joined(lines: Iterable[str]) -> bytes:
    return "\n".join([_HEADER, *lines, ""]).encode()


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
