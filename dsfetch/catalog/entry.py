"""A registry entry: from a table to a checked Dataset, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dsfetch.catalog.file_spec import checked_encoding, checked_path, dump_file, parse_file
from dsfetch.catalog.tables import Table
from dsfetch.digest import HEX_LENGTHS
from dsfetch.model import Dataset, FileSpec, Variant, is_dataset_name, is_version

_TEXTS = ("description", "homepage", "licence", "citation", "notes", "manual")
_LISTS = ("addresses", "splits", "classes", "keep_first")
ARRAY_READERS = ("idx", "npz", "cifar-python", "cifar-binary", "stl10", "svhn", "usps")
_FIRST_READ_KEYS = {
    "reader",
    "label_key",
    "label_column",
    "label_offset",
    "transpose",
    "splits",
    "images",
    "labels",
}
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


def parse_entry(name: str, table: Table) -> Dataset:
    """`name` may be NAME@VERSION."""
    bare, at, version = name.partition("@")
    if not is_dataset_name(bare) or (at and not is_version(version)):
        raise table.error(name, "is not a valid dataset name", NAME_RULE)
    table.allow(
        "format", "kind", "part", *_TEXTS, *_LISTS, "read", "variants", "files", "file_list"
    )
    variants = {key: _parse_variant(inner) for key, inner in table.named_tables("variants")}
    read = _parse_read(table.table("read"))
    named = [*table.texts("splits"), *read.get("splits", ())]
    files = _parse_files(table, variants)
    if isinstance(files, tuple):  # an entry need not list the splits that its files name
        named += (split for file in files for split in file.splits)
    texts: dict[str, Any] = {key: table.text(key) for key in _TEXTS}
    return Dataset(
        name=bare,
        version=version,
        files=files,
        kind=table.text("kind"),
        splits=tuple(dict.fromkeys(named)),
        classes=table.texts("classes"),
        keep_first=table.texts("keep_first"),
        addresses=table.texts("addresses"),
        is_part=table.get("part", bool, False),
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


def dump_entry(dataset: Dataset) -> dict[str, Any]:
    """The table that `parse_entry` reads back as `dataset`, less any logins in its URLs.

    Its `kind` is left out too, since older releases would refuse the key.
    """
    table: dict[str, Any] = {key: getattr(dataset, key) for key in _TEXTS}
    table |= {key: list(getattr(dataset, key)) for key in _LISTS}
    table["part"] = dataset.is_part and bool(dataset.addresses)
    table["read"] = dict(dataset.read)
    table["variants"] = {name: _dump_variant(value) for name, value in dataset.variants.items()}
    table["files"] = [dump_file(file) for file in dataset.files]
    return {key: value for key, value in table.items() if value}


def has_later_keys(dataset: Dataset) -> bool:
    """Whether the first release would refuse its table."""
    reads = [dataset.read, *(variant.read for variant in dataset.variants.values())]
    reads += [split for read in reads for split in read.get("splits", {}).values()]
    return (
        bool(dataset.addresses)
        or any(read.keys() - _FIRST_READ_KEYS for read in reads)
        or any(
            f.headers or f.names_encoding or f.hashes.keys() - HEX_LENGTHS for f in dataset.files
        )
    )


def _dump_variant(variant: Variant) -> dict[str, Any]:
    table: dict[str, Any] = {} if variant.classes is None else {"classes": list(variant.classes)}
    return table | ({"read": dict(variant.read)} if variant.read else {})
