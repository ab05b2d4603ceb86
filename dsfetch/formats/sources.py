"""From a user's files and folders to splits: of labelled images, or of rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dsfetch import progress
from dsfetch.errors import UsageError
from dsfetch.formats import data_files, foreign
from dsfetch.formats.data_files import TEXT_TABLES, format_of
from dsfetch.formats.detect import FormatName, detect
from dsfetch.formats.dispatch import FORMATS
from dsfetch.formats.folders import photos
from dsfetch.formats.folders.as_rows import AUDIO_SUFFIXES, documents, recordings
from dsfetch.formats.folders.file_set import Contents, is_about, scan
from dsfetch.formats.folders.layout import file_sets
from dsfetch.formats.items import Items
from dsfetch.formats.lmdb.datums import databases_in
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.pairing import NamedArray, pair
from dsfetch.formats.samples import Samples
from dsfetch.formats.splits import is_split_word, plain_split_in, split_in
from dsfetch.formats.tables import parquet, parquet_images, pixel_rows, shards
from dsfetch.formats.tables.rows import Rows
from dsfetch.text import some

SplitData = Items | Samples | Rows
_Files = Mapping[str, tuple[Path, FormatName]]


def find(sources: Sequence[Path | Contents], options: ReadOptions) -> dict[str, SplitData]:
    """Shards of one split are joined, in the order given."""
    found, loose, folders = _Found(options), {}, []
    for source in sources:
        path = source.root if isinstance(source, Contents) else source
        if path.is_dir() and not databases_in(path):
            folders.append(source if isinstance(source, Contents) else scan(path))
        else:
            loose[path.as_posix()] = path
    for folder in _as_one_if_siblings(folders):
        found.add_folder(folder)
    found.add_files({name: (path, format_of(path, options)) for name, path in loose.items()})
    return found.splits()


def _as_one_if_siblings(folders: list[Contents]) -> list[Contents]:
    """As from `train/*`: folders that are each a class of pictures, or each a split."""
    if len(folders) < 2 or len({folder.root.absolute().parent for folder in folders}) > 1:
        return folders
    if not all(split_in(folder.root.name) for folder in folders) and not all(
        photos.named_so(folder.names) and "/" not in "".join(folder.names) for folder in folders
    ):
        return folders
    names = [f"{folder.root.name}/{name}" for folder in folders for name in folder.names]
    return [Contents(folders[0].root.parent, sorted(names))]


class _Found:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._arrays: list[NamedArray] = []
        self._shards: dict[str, dict[Path, Samples]] = {}
        self._tables: list[tuple[str, Rows]] = []
        self._hinted: set[str] = set()  # splits whose names matter only beside other splits

    def splits(self) -> dict[str, SplitData]:
        found: list[tuple[str, SplitData]] = [*pair(self._arrays, self._options.label).items()]
        found += ((split, _joined(split, parts)) for split, parts in self._shards.items())
        for split, count in Counter(split for split, _ in found + self._tables).items():
            if count > 1:
                raise UsageError(f"Two sources both give the split {split!r}.", hint="Give one.")
        _check_numbering(found)
        if len(found) == 1 and found[0][0] in self._hinted and not self._tables:
            return {"train": found[0][1]}
        return dict(found + self._tables)

    def add_files(self, files: _Files) -> None:
        tables = {name: file for name, file in files.items() if not self._add_images(*file)}
        for path, format in tables.values():
            if not (format in FORMATS and FORMATS[format].rows) or foreign.identify(path):
                raise data_files.not_a_source(path, format)
        by_split: dict[str, list[Path]] = {}
        for path, _ in tables.values():
            by_split.setdefault(_split_of(path) or "train", []).append(path)
        shards.report_missing(files)
        self._add_tables(by_split, dict(tables.values()))

    def add_folder(self, contents: Contents) -> None:
        root, pictures = contents.root, photos.among(contents)
        sounds = [name for name in contents.names if name.lower().endswith(AUDIO_SUFFIXES)]
        media = {*pictures, *sounds}
        others = [name for name in contents.names if name not in media and not is_about(name)]
        records = data_files.records_in(root, others, self._options)
        tables = shards.table_files(others)
        is_table_wanted = not self._options.as_images or "".join(tables[:1]).endswith(".parquet")
        if not media or (
            is_table_wanted and data_files.only_decorate(root, pictures, sounds, tables)
        ):
            if not self._add_data_files(contents, records, tables):
                if not others:
                    raise data_files.no_data(root)
                raise data_files.not_a_source(root / others[0], detect(root / others[0]))
        # A table or a listing beside pictures is only about them.
        elif rivals := [name for name, (_, kind) in records.items() if kind not in TEXT_TABLES]:
            raise UsageError(
                f"{root} holds both {'pictures' if pictures else 'audio'} and {some(rivals, 3)}.",
                hint="Name the files that you mean, or give a folder with one kind.",
            )
        elif len(pictures) >= len(sounds):
            for split, files in file_sets(contents, pictures, self._options).items():
                self._shards.setdefault(split, {})[root] = photos.samples(files, split)
        else:
            self._add_file_sets(contents, sounds, recordings)

    def _add_data_files(self, contents: Contents, records: _Files, tables: list[str]) -> bool:
        """Records, or else texts with a file each, or else tables. False if there are none."""
        root, options = contents.root, self._options
        texts = data_files.documents_in(contents.names, tables, options)
        if texts and options.label:  # it is a column of the table about them, and not of pixels
            records = {name: file for name, file in records.items() if file[1] not in TEXT_TABLES}
        if used := [name for name, file in records.items() if self._add_images(*file)]:
            shards.report_missing(used)
            data_files.report_unused(contents, used)
        elif texts:
            data_files.report_columns(root, texts)
            self._add_file_sets(contents, texts, partial(documents, encoding=options.encoding))
        elif tables := tables or [name for name, (_, kind) in records.items() if kind == "csv"]:
            self._add_folder_of_tables(root, tables)
            data_files.report_unused(contents, tables)
        return bool(used or texts or tables)

    def _add_folder_of_tables(self, root: Path, tables: list[str]) -> None:
        by_split = shards.by_split(tables, root)
        shards.report_missing(tables)
        for split, names in by_split.items():
            if not shards.are_surely_shards(names):
                progress.warn(
                    f"{some(names, 4)} in {root} are joined as {split}. If they are not parts of "
                    "one table, give one of them."
                )
        if not any(map(shards.partitions, tables)):
            formats = {root / name: format_of(root / name, self._options) for name in tables}
            self._add_tables({s: [root / n for n in ns] for s, ns in by_split.items()}, formats)
            return
        for split, names in by_split.items():
            parts = [(parquet.rows([root / n], self._options), shards.partitions(n)) for n in names]
            self._tables.append((split, parquet.with_constants(parts)))

    def _add_file_sets(
        self, contents: Contents, items: list[str], as_rows: Callable[..., Rows]
    ) -> None:
        found = file_sets(contents, items, self._options)
        self._tables += ((split, as_rows(files)) for split, files in found.items())

    def _add_images(self, path: Path, name: FormatName) -> bool:
        """False if the file holds none."""
        if name not in FORMATS or (name in ("zip", "pickle") and foreign.identify(path)):
            return False
        format = FORMATS[name]
        arrays = format.arrays(path) if format.arrays else {}
        hint = "" if any(map(split_in, arrays)) else _split_of(path)
        for key, array in arrays.items():
            label = str(path) if key == path.name else f"{path}:{key}"
            named = key if split_in(key) else f"{hint} {path.name} {key}"
            self._arrays.append(NamedArray(named, label, array))
        parts = format.samples(path, self._options) if format.samples else []
        for part in parts:
            self._shards.setdefault(part.split or _split_of(path) or "train", {})[path] = part
        names = [path.parent.name if path.name == "data.mdb" else path.name, *arrays]
        if (arrays or parts) and not any(part.split for part in parts):
            hinted = {_split_of(path), *map(split_in, names)}
            self._hinted |= hinted.difference(map(plain_split_in, names))
        return bool(format.arrays or parts)

    def _add_tables(self, by_split: dict[str, list[Path]], formats: dict[Path, FormatName]) -> None:
        options = self._options
        if set(formats.values()) == {"parquet"} and (
            found := parquet_images.samples(by_split, options)
        ):
            for split, part in found.items():
                self._shards.setdefault(split, {})[by_split[split][0]] = part
            return
        for split, paths in by_split.items():
            kinds = {formats[path] for path in paths}
            for path in paths:
                if not (formats[path] in FORMATS and FORMATS[formats[path]].rows):
                    raise data_files.not_a_source(path, formats[path])
            if len(kinds) > 1:
                message = (
                    f"The split {split!r} is in several formats: {some([p.name for p in paths])}."
                )
                raise UsageError(message, hint="Give the files of one format.")
            if options.as_images:
                raise pixel_rows.not_images(paths[0])
            if paths[1:]:
                progress.note(f"Joining {some([path.name for path in paths], 4)} as {split}.")
            read = FORMATS[data_files.rows_format(kinds.pop(), options)].rows
            assert read
            self._tables.append((split, read(paths, options)))


def _split_of(path: Path) -> str:
    """By a file's name, or by a folder that is called train, test or the like."""
    folder = path.parent.name
    return split_in(path.name) or split_in(folder) * (
        is_split_word(folder) or path.name == "data.mdb"
    )


def _check_numbering(found: list[tuple[str, SplitData]]) -> None:
    numbers: dict[str, int] = {}
    for split, data in found:
        for number, name in enumerate(data.classes if isinstance(data, Samples) else ()):
            if numbers.setdefault(name, number) != number and data.classes.count(name) == 1:
                message = f"The class {name} would get another label in {split}."
                raise UsageError(message, hint="Put the splits in one folder, and give that.")


def _joined(split: str, by_path: dict[Path, Samples]) -> Samples:
    parts = list(by_path.values())
    if len(parts) == 1:
        return parts[0]._replace(split=split)
    if len({part.classes for part in parts if part.classes}) > 1:
        raise UsageError(
            f"{some(list(map(str, by_path)))} have different classes, so their labels would clash.",
            hint="Put them in one folder, or convert one at a time.",
        )
    progress.note(f"Joining {some([path.name for path in by_path])} as {split}.")
    encoded = [part.encoded for part in parts if part.encoded]
    return Samples(
        split,
        partial(_chained, [part.read for part in parts]),
        parts[0].classes,
        partial(_chained, encoded) if len(encoded) == len(parts) else None,
    )


def _chained(readers: Sequence[Callable[[], Iterator[Any]]]) -> Iterator[Any]:
    for read in readers:
        yield from read()
