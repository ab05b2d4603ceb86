"""A registry entry: from a table to a checked Entry, and back."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dsfetch.catalog.file_spec import checked_encoding, checked_path, dump_file, parse_file
from dsfetch.catalog.tables import Table
from dsfetch.errors import UsageError
from dsfetch.model import Entry, FileSpec, Provenance, Variant, is_dataset_name, is_version

_TEXTS = ("description", "kind", "homepage", "licence", "citation", "notes", "manual")
_LISTS = ("addresses", "splits", "classes", "keep_first", "left_out")
_WRITTEN_KEYS = ("file_list", "part", "rest", "rest_list", "listed_by")  # not by hand
ARRAY_READERS = ("idx", "npz", "cifar-python", "cifar-binary", "stl10", "svhn", "usps")
_READ_KEYS: dict[str, type] = {
    **dict.fromkeys(("reader", "default_split", "label_key", "root", "unpack", "folder"), str),
    **dict.fromkeys(("class_folder", "path", "filter", "filter_value", "label"), str),
    **dict.fromkeys(("label_suffix", "separator", "encoding"), str),
    **dict.fromkeys(("label_column", "label_offset", "count", "skip_lines", "class_depth"), int),
    **dict.fromkeys(("transpose", "quoted", "strip", "grey"), bool),
    **dict.fromkeys(("files", "list", "exclude", "exclude_lists", "columns", "select"), list),
    **dict.fromkeys(("text", "no_label"), list),
}
NAME_RULE = "Use up to 64 letters, digits, `-`, `_` and `.`."


def parse_entry(name: str, table: Table, provenance: Provenance = Provenance.USER) -> Entry:
    """`name` may be NAME@VERSION."""
    bare, at, version = name.partition("@")
    if not is_dataset_name(bare) or (at and not is_version(version)):
        raise table.error(name, "is not a valid dataset name", NAME_RULE)
    table.allow("format", *_TEXTS, *_LISTS, "gated", "read", "variants", "files", *_WRITTEN_KEYS)
    variants = {key: _parse_variant(inner) for key, inner in table.named_tables("variants")}
    read = _parse_read(table.table("read"))
    named = [*table.texts("splits"), *read.get("splits", ())]
    files = _parse_files(table, variants)
    if isinstance(files, tuple):  # an entry need not list the splits that its files name
        named += (split for file in files for split in file.splits)
    texts: dict[str, Any] = {key: table.text(key) for key in _TEXTS}
    return Entry(
        name=bare,
        version=version,
        files=files,
        splits=tuple(dict.fromkeys(named)),
        classes=table.texts("classes"),
        keep_first=table.texts("keep_first"),
        left_out=table.texts("left_out"),
        addresses=table.texts("addresses"),
        is_part=table.get("part", bool, False),
        rest=_parse_rest(table),
        gated=table.get("gated", bool, False),
        provenance=provenance,
        listed_by=table.text("listed_by"),
        read=read,
        variants=variants,
        **texts,
    )


def _parse_files(table: Table, variants: dict[str, Variant]) -> Sequence[FileSpec]:
    file_tables = table.tables("files")
    if "file_list" in table.values:
        from dsfetch.catalog.file_list import open_list

        if file_tables:
            raise table.error("files", "cannot stand beside `file_list`", "Use `dsfetch add`.")
        return open_list(table.table("file_list"))
    if not file_tables:
        raise table.error("files", "is missing", "Add a [[files]] table with a name and a sha256.")
    files = [parse_file(inner, variants) for inner in file_tables]
    _check_distinct(files, file_tables)
    return tuple(files)


def _parse_rest(table: Table) -> Sequence[FileSpec]:
    if "rest_list" in table.values:
        from dsfetch.catalog.file_list import open_list

        return open_list(table.table("rest_list"))
    return tuple(parse_file(inner, {}) for inner in table.tables("rest"))


def rest_of(entry: Entry) -> list[FileSpec]:
    """Nothing if their list is lost. The entry's own files do not depend on it."""
    with suppress(UsageError, OSError):
        return list(entry.rest)
    return []


def _parse_variant(table: Table) -> Variant:
    table.allow("classes", "read")
    classes = table.texts("classes") if "classes" in table.values else None
    return Variant(classes, _parse_read(table.table("read")))


def _parse_read(table: Table) -> dict[str, Any]:
    _check_read_keys(table, "splits")
    for _, split in table.named_tables("splits"):
        _check_read_keys(split, "images", "labels")
        if table.text("reader") in ARRAY_READERS and not split.texts("images"):
            raise split.error("images", "is missing")
        for key in ("images", "labels"):
            for path in split.texts(key):
                checked_path(split, key, path)
    return table.values


def _check_read_keys(table: Table, *more: str) -> None:
    table.allow(*_READ_KEYS, *more)
    for key in table.values.keys() & _READ_KEYS.keys():
        kind = _READ_KEYS[key]
        value: Any = table.texts(key) if kind is list else table.get(key, kind, kind())
        if (key == "separator" and not value) or (key in ("count", "skip_lines") and value < 0):
            raise table.error(key, "is not valid")
    checked_encoding(table, "encoding")


def _check_distinct(files: list[FileSpec], tables: list[Table]) -> None:
    seen: set[str] = set()
    for file, table in zip(files, tables, strict=True):
        if file.name in seen:
            raise table.error("name", f"repeats {file.name!r}", "List each file once.")
        seen.add(file.name)


def dump_entry(entry: Entry) -> dict[str, Any]:
    """The table that `parse_entry` reads back as `entry`, less any logins in its URLs."""
    table: dict[str, Any] = {key: getattr(entry, key) for key in _TEXTS}
    table |= {key: list(getattr(entry, key)) for key in _LISTS}
    table["part"] = entry.is_part and bool(entry.addresses)
    table["gated"] = entry.gated
    table["listed_by"] = entry.listed_by
    table["read"] = dict(entry.read)
    table["variants"] = {name: _dump_variant(value) for name, value in entry.variants.items()}
    table["files"] = [dump_file(file) for file in entry.files]
    table["rest"] = table["part"] and [dump_file(file) for file in rest_of(entry)]
    return {key: value for key, value in table.items() if value}


def _dump_variant(variant: Variant) -> dict[str, Any]:
    table: dict[str, Any] = {} if variant.classes is None else {"classes": list(variant.classes)}
    return table | ({"read": dict(variant.read)} if variant.read else {})
