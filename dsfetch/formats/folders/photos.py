"""A set of picture files as samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from dsfetch import progress
from dsfetch.errors import DataError, UsageError
from dsfetch.formats.folders.file_set import Contents, FileSet
from dsfetch.formats.folders.layout import file_sets
from dsfetch.formats.images import pictures
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.problems import Problems, problems_in
from dsfetch.formats.samples import Facts, Sample, Samples, sample_facts


def named_so(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(pictures.SUFFIXES)]


def among(contents: Contents) -> list[str]:
    """By their names; or by their content, where no name says and the first file is a picture."""

    def is_picture(name: str) -> bool:
        with open(contents.root / name, "rb") as stream:
            return bool(pictures.kind_of(stream.read(32)))

    if found := named_so(contents.names):
        return found
    deepest = max(contents.names, key=lambda name: name.count("/"), default=None)
    return list(filter(is_picture, contents.names)) if deepest and is_picture(deepest) else []


def samples(files: FileSet, split: str = "") -> Samples:
    def in_order() -> list[tuple[str, Any]]:
        labels = [None] * len(files.names) if files.labels is None else files.labels.tolist()
        items = list(zip(files.names, labels, strict=True))
        stems = {name: name.rpartition("/")[2].rpartition(".")[0] for name in files.names}
        if len(set(stems.values())) == len(items) and all(map(str.isdecimal, stems.values())):
            items.sort(key=lambda item: int(stems[item[0]]))  # they are numbered across the classes
        return items

    def read() -> Iterator[Sample]:
        decoder, problems = pictures.Decoder(), Problems()
        for name, label in in_order():
            try:
                image = decoder.array((files.root / name).read_bytes(), files.root / name)
            except DataError as exc:
                problems.add(exc)
            if not problems:
                yield image, label
        problems.raise_any()

    def encoded() -> Iterator[tuple[bytes, Any]]:
        decoder, problems = pictures.Decoder(), Problems()
        for name, label in in_order():
            data = (files.root / name).read_bytes()
            try:
                with progress.warnings_heard(mute=True):  # nothing is lost, since the file is kept
                    decoder.picture(data, files.root / name)
            except DataError as exc:
                problems.add(exc)
            if not problems:
                yield data, label
        problems.raise_any()

    return Samples(split, read, files.classes, encoded, files)


def inspect(contents: Contents, options: ReadOptions) -> Facts:
    """Every picture is checked, also those that are in no split."""
    names, found, damage = among(contents), {}, []
    try:
        sets = file_sets(contents._replace(title=""), names, options)
    except (UsageError, DataError) as exc:
        sets = {}
        if isinstance(exc, UsageError):
            progress.warn(f"{exc.message} {exc.hint}")
        else:
            damage += problems_in(exc)
    placed = {name for files in sets.values() for name in files.names}
    rest = FileSet(contents.root, [name for name in names if name not in placed])
    for split, files in [*sets.items(), ("", rest)]:
        try:
            found[split] = sample_facts(samples(files).read()) | {"classes": list(files.classes)}
        except DataError as exc:
            damage += problems_in(exc)
    found.pop("", None)
    return {"records": len(placed or names), "splits": found, "damage": damage}
