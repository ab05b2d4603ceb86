"""A registry entry: from a table to a checked Dataset, and back."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from dsfetch.catalog.tables import Table
from dsfetch.digest import HEX_LENGTHS, is_hex
from dsfetch.model import Dataset, FileSpec, Variant, inner_path, is_dataset_name
from dsfetch.text import without_login

_TEXTS = ("description", "homepage", "licence", "citation", "notes", "manual")
_LISTS = ("splits", "classes", "keep_first")
_PIN_KEYS = ("name", "size", *HEX_LENGTHS)
_FILE_KEYS = ("urls", "unpack", "subfolder", "splits", "variants", "optional", "contents")
_READ_OPTIONS = {
    "reader": str,
    "label_key": str,
    "label_column": int,
    "label_offset": int,
    "transpose": bool,
}
NAME_RULE = "Use up to 64 letters, digits, `-`, `_` and `.`."


def parse_entry(name: str, table: Table) -> Dataset:
    if not is_dataset_name(name):
        raise table.error(name, "is not a valid dataset name", NAME_RULE)
    table.allow("format", *_TEXTS, *_LISTS, "read", "variants", "files")
    variants = {key: _parse_variant(inner) for key, inner in table.named_tables("variants")}
    read = _parse_read(table.table("read"))
    file_tables = table.tables("files")
    if not file_tables:
        raise table.error("files", "is missing", "Add a [[files]] table with a name and a sha256.")
    files = [_parse_file(inner, variants) for inner in file_tables]
    _check_distinct(files, file_tables)
    # An entry need not list the splits that its files or its reader already name.
    named = [*table.texts("splits"), *read.get("splits", ()), *(s for f in files for s in f.splits)]
    texts: dict[str, Any] = {key: table.text(key) for key in _TEXTS}
    return Dataset(
        name=name,
        files=tuple(files),
        splits=tuple(dict.fromkeys(named)),
        classes=table.texts("classes"),
        keep_first=table.texts("keep_first"),
        read=read,
        variants=variants,
        **texts,
    )


def _parse_variant(table: Table) -> Variant:
    table.allow("classes", "read")
    classes = table.texts("classes") if "classes" in table.values else None
    return Variant(classes, _parse_read(table.table("read")))


def _parse_read(table: Table) -> dict[str, Any]:
    table.allow(*_READ_OPTIONS, "splits")
    for key, kind in _READ_OPTIONS.items():
        table.get(key, kind, kind())
    for _, split in table.named_tables("splits"):
        split.allow("images", "labels")
        if not split.texts("images"):
            raise split.error("images", "is missing")
        for key in split.values:
            for path in split.texts(key):
                _checked_path(split, key, path)
    return table.values


def _parse_file(table: Table, variants: dict[str, Variant]) -> FileSpec:
    table.allow(*_PIN_KEYS, *_FILE_KEYS)
    subfolder = table.text("subfolder")
    for inner in (contents := table.tables("contents")):
        inner.allow(*_PIN_KEYS)
    return _parse_pin(table)._replace(
        urls=tuple(dict.fromkeys(checked_url(table, "urls", url) for url in table.texts("urls"))),
        unpack=table.get("unpack", bool, True),
        subfolder=subfolder and _checked_path(table, "subfolder", subfolder),
        splits=table.texts("splits"),
        variants=table.among("variants", variants, "variants"),
        optional=table.get("optional", bool, False),
        contents=tuple(map(_parse_pin, contents)),
    )


def _parse_pin(table: Table) -> FileSpec:
    if "name" not in table.values:
        raise table.error("name", "is missing", "Every file needs a name and a hash.")
    name = _checked_path(table, "name", table.get("name", str, ""))
    hashes = {}
    for algorithm, length in HEX_LENGTHS.items():
        if algorithm in table.values:
            hashes[algorithm] = table.text(algorithm).lower().removeprefix(f"{algorithm}:")
            if not is_hex(hashes[algorithm], algorithm):
                raise table.error(algorithm, f"must be {length} hex digits")
    if not hashes:
        raise table.error("sha256", "is missing", f"Give {name} a sha256, a sha1 or an md5.")
    size = table.get("size", int, 0)
    if size < 0:
        raise table.error("size", "must not be negative")
    return FileSpec(name, hashes, size if "size" in table.values else None)


def _checked_path(table: Table, key: str, name: str) -> str:
    path = inner_path(name)
    if not path or "\n" in path or "\r" in path:
        raise table.error(
            key,
            f"is {name!r}, which is not a path inside the dataset's folder",
            "Use a relative path with no `..`.",
        )
    return path


def is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        _ = parts.port
    except ValueError:
        return False
    if parts.scheme in ("file", "package"):
        return bool(parts.path)
    return len(parts.scheme) > 1 and bool(parts.hostname)


def checked_url(table: Table, key: str, url: str) -> str:
    if not is_url(url):
        raise table.error(
            key,
            f"holds {without_login(url)!r}, which is not a URL",
            "Start it with https://, http:// or file://.",
        )
    return url


def _check_distinct(files: list[FileSpec], tables: list[Table]) -> None:
    seen: set[str] = set()
    for file, table in zip(files, tables, strict=True):
        if file.name in seen:
            raise table.error("name", f"repeats {file.name!r}", "List each file once.")
        seen.add(file.name)


def dump_entry(dataset: Dataset) -> dict[str, Any]:
    """The table that `parse_entry` reads back as `dataset`, less any logins in its URLs."""
    table: dict[str, Any] = {key: getattr(dataset, key) for key in _TEXTS}
    table |= {key: list(getattr(dataset, key)) for key in _LISTS}
    table["read"] = dict(dataset.read)
    table["variants"] = {name: _dump_variant(value) for name, value in dataset.variants.items()}
    table["files"] = [_dump_file(file) for file in dataset.files]
    return {key: value for key, value in table.items() if value}


def _dump_variant(variant: Variant) -> dict[str, Any]:
    table: dict[str, Any] = {} if variant.classes is None else {"classes": list(variant.classes)}
    return table | ({"read": dict(variant.read)} if variant.read else {})


def _dump_file(file: FileSpec) -> dict[str, Any]:
    table: dict[str, Any] = {"name": file.name}
    if file.size is not None:
        table["size"] = file.size
    table |= file.hashes
    if not file.unpack:
        table["unpack"] = False
    rest = {
        "subfolder": file.subfolder,
        "splits": list(file.splits),
        "variants": list(file.variants),
        "optional": file.optional,
        "urls": [without_login(url) for url in file.urls],
        "contents": [_dump_file(inner) for inner in file.contents],
    }
    return table | {key: value for key, value in rest.items() if value}
