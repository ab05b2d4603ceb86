"""The files of a published dataset's split, found as its entry's `read` keys say."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsfetch.errors import DataError
from dsfetch.formats.arrays import mat
from dsfetch.formats.file_sets import PICTURE_SUFFIXES, FileSet, numbering, pictures
from dsfetch.formats.samples import Samples
from dsfetch.formats.tables.json_rows import load_document
from dsfetch.formats.text.encodings import bad_line, read_lines
from dsfetch.text import plural, some

CHECK_ENTRY = "Check the entry's `read` keys, and run `dsfetch verify`."


class Published(NamedTuple):
    root: Path
    files: Sequence[str]  # under it
    keys: Mapping[str, Any]  # those of the split, over those of the entry
    classes: tuple[str, ...]
    others: Sequence[Mapping[str, Any]] = ()  # the keys of the splits that share its classes

    def texts(self, key: str) -> list[str]:
        value = self.keys.get(key, [])
        return [value] if isinstance(value, str) else list(value)

    def names(self, key: str) -> list[str]:
        """The paths under a key, which may have wildcards. Each must match a file."""
        found = []
        for pattern in (self.inside(text) for text in self.texts(key)):
            if not (matches := sorted(n for n in self.files if fnmatchcase(n, pattern))):
                raise DataError(f"{self.root} has no file {pattern}.", hint=CHECK_ENTRY)
            found += matches
        return found

    def inside(self, *parts: str) -> str:
        return "/".join(part for part in (self.keys.get("root", ""), *parts) if part)


def file_set(source: Published, suffixes: tuple[str, ...]) -> FileSet:
    """Files with one of `suffixes`; with an empty one, all."""
    keys, root = source.keys, source.root
    folder = source.inside(keys.get("folder", ""))
    if "list" in keys:
        rows = list(_listed(source, folder))
    else:
        unwanted = {row["file"] for row in _listed(source, folder, "exclude_lists")}
        rows = [{"file": name} for name in _under(source, folder, suffixes) if name not in unwanted]
    if missing := sorted({row["file"] for row in rows}.difference(source.files)):
        message = f"{root} lacks {plural(len(missing), 'listed file')}: {some(missing, 3)}."
        raise DataError(message, hint=CHECK_ENTRY)
    names, label = [row["file"] for row in rows], keys.get("label", "class")
    if "list" in keys and "folder" not in keys and "label" not in keys:
        found = [""] * len(rows)
    else:
        found = [row.get(label) or _class_of(row["file"], folder, keys) for row in rows]
    extra = {key: [row[key] for row in rows] for key in source.texts("select")}
    files = FileSet(root, names, columns=extra, mode="L" if keys.get("grey") else "RGB")
    peers = (source._replace(keys=other) for other in (keys, *source.others))
    classes = source.classes
    numbers = {name: number for number, name in enumerate(classes)}
    if not classes and "label_offset" not in keys:
        numbers, classes = numbering({name for one in peers for name in _classes(one, suffixes)})
        files = files._replace(highest=max(numbers.values(), default=-1))
    if not any(found):
        return files._replace(classes=classes if not extra else ())
    try:
        if "label_offset" in keys:
            labels = [int(text) - keys["label_offset"] for text in found]
            stems = {
                n: posixpath.basename(f).rpartition("_")[0]
                for n, f in zip(labels, names, strict=True)
            }
            classes = source.classes or tuple(stems.get(n, str(n)) for n in range(max(labels) + 1))
            labels = [range(len(classes)).index(number) for number in labels]
        else:
            labels = [numbers[text] for text in found]
    except (KeyError, ValueError) as exc:
        raise DataError(f"{root} has a label that is no class: {exc}.", hint=CHECK_ENTRY) from exc
    return files._replace(labels=np.array(labels, np.int64), classes=classes)


def read_photos(source: Published) -> Samples:
    return pictures(file_set(source, PICTURE_SUFFIXES))


def read_flowers102(source: Published) -> Samples:
    """`list` is a key of setid.mat, which holds image numbers. Those and the labels are from 1."""
    root = source.root
    try:
        numbers = mat.read_arrays(root / "setid.mat")[source.keys["list"]].ravel().astype(np.int64)
        labels = mat.read_arrays(root / "imagelabels.mat")["labels"].ravel().astype(np.int64) - 1
        names = [f"jpg/image_{number:05}.jpg" for number in numbers]
        if missing := set(names).difference(source.files):
            raise KeyError(min(missing))
        return pictures(FileSet(root, names, labels[numbers - 1], highest=int(labels.max())))
    except (LookupError, ValueError, FileNotFoundError) as exc:
        raise DataError(f"{root} is not as Flowers-102 is: {exc}.", hint=CHECK_ENTRY) from exc


def _under(source: Published, folder: str, suffixes: tuple[str, ...]) -> list[str]:
    start = f"{folder}/" * bool(folder)
    unwanted = tuple(f"{start}{name}/" for name in source.texts("exclude"))
    names = (n for n in source.files if n.startswith(start) and not n.startswith(unwanted))
    return sorted((n for n in names if n.lower().endswith(suffixes)), key=lambda n: n.split("/"))


def _class_of(name: str, folder: str, keys: Mapping[str, Any]) -> str:
    folders = name.removeprefix(f"{folder}/").split("/")[:-1]
    return "/".join(folders[: keys.get("class_depth", 1)])


def _classes(source: Published, suffixes: tuple[str, ...]) -> tuple[str, ...]:
    keys = source.keys
    if any(name.endswith(".json") for name in source.texts("list")):
        return tuple(sorted(_by_class(source, source.names("list")[0])))
    folder = source.inside(keys.get("class_folder", keys.get("folder", "")))
    names = _under(source, folder, suffixes)
    return tuple(sorted({_class_of(name, folder, keys) for name in names} - {""}))


def _by_class(source: Published, name: str) -> dict[str, list[str]]:
    found = load_document(source.root / name)
    is_sound = isinstance(found, dict) and all(isinstance(v, list) for v in found.values())
    if not is_sound:
        raise DataError(f"{name} does not list the files of each class.", hint=CHECK_ENTRY)
    return {key: list(map(str, values)) for key, values in found.items()}


def _listed(source: Published, folder: str, key: str = "list") -> Iterator[dict[str, str]]:
    keys, columns = source.keys, source.texts("columns") or ["id"]
    wanted = None
    if "filter" in keys:  # another list, which gives a value for each id
        pairs = _fields(source, source.names("filter")[0], ["id", "value"])
        wanted = {pair["id"] for pair in pairs if pair["value"] == keys.get("filter_value")}
    for name in source.names(key):
        if name.endswith(".json"):
            groups = _by_class(source, name).items()
            rows: Any = ({"id": one, "class": label} for label, ids in groups for one in ids)
        else:
            rows = _fields(source, name, columns)
        for row in rows:
            path = keys.get("path", "{id}")
            for column, value in row.items():
                path = path.replace(f"{{{column}}}", value)
            if wanted is None or row[columns[0]] in wanted:
                base = folder if "folder" in keys else posixpath.dirname(name)
                yield row | {"file": posixpath.join(base, path)}


def _fields(source: Published, name: str, columns: list[str]) -> Iterator[dict[str, str]]:
    """The last column takes the rest of a line."""
    path = source.root / name
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            fields = line.strip("\n").split(source.keys.get("separator"), len(columns) - 1)
            if len(fields) != len(columns):
                raise bad_line(path, number, f"it has {len(fields)} values, not {len(columns)}")
            yield dict(zip(columns, map(str.strip, fields), strict=True))
