"""The tables of published datasets, read as an entry's `read` keys say."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch import notes
from dsfetch.errors import DataError
from dsfetch.formats import file_sets
from dsfetch.formats.entries.listed import CHECK_ENTRY, Published, file_set
from dsfetch.formats.options import ReadOptions
from dsfetch.formats.tables import delimited, json_rows, parquet, plain
from dsfetch.formats.tables.dialect import Dialect, sniff
from dsfetch.formats.tables.rows import Batches, Rows, arrow
from dsfetch.formats.text.encodings import encoding_for


def read_table(source: Published) -> Rows:
    paths, keys = _paths(source), source.keys
    peers = []
    for other in source.others:
        with suppress(DataError):  # the load of that split will say so
            peers.append(_paths(source._replace(keys=other)))
    if ".parquet" in paths[0].name:
        rows = parquet.rows(paths)
    elif ".json" in paths[0].name:
        rows = json_rows.rows(_encodings(paths, source), [_encodings(p, source) for p in peers])
    else:
        own, *others = (_dialects(some, source) for some in (paths, *peers))
        rows = _unremarked(delimited.rows(own, others, may_be_short="select" in keys))
    return rows.mapped(partial(_arranged, source))._replace(classes=source.classes)


def read_lines(source: Published) -> Rows:
    return plain.lines(_encodings(_paths(source), source), strip=source.keys.get("strip", False))


def read_texts(source: Published) -> Rows:
    return file_sets.texts(file_set(source, ("",)), source.keys.get("encoding"))


def read_audio(source: Published) -> Rows:
    return file_sets.sounds(file_set(source, file_sets.SOUND_SUFFIXES))


def read_vectors(source: Published) -> Rows:
    return plain.vectors(_paths(source)[0])


def read_squad(source: Published) -> Rows:
    """A row for each question, with the columns that the Hub's copy has."""
    path = _paths(source)[0]

    def questions() -> Iterator[dict[str, Any]]:
        try:
            for article in json_rows.load_document(path)["data"]:
                for paragraph in article["paragraphs"]:
                    yield from (_question(article, paragraph, one) for one in paragraph["qas"])
        except (LookupError, TypeError, AttributeError) as exc:
            raise DataError(f"{path} is not laid out as SQuAD is ({exc!r}).") from exc

    return json_rows.from_objects(questions, path)


def _question(article: Any, paragraph: Any, asked: Any) -> dict[str, Any]:
    answers = {key: [one[key] for one in asked["answers"]] for key in ("text", "answer_start")}
    return {
        "id": asked["id"],
        "title": article.get("title", ""),
        "context": paragraph["context"],
        "question": asked["question"],
        "answers": answers,
    } | {key: asked[key] for key in asked.keys() & {"is_impossible"}}


def _paths(source: Published) -> list[Path]:
    if not (names := source.names("files")):
        raise DataError("The entry names no files for this split.", hint=CHECK_ENTRY)
    return [source.root / name for name in names]


def _encodings(paths: list[Path], source: Published) -> dict[Path, str]:
    return {path: encoding_for(path, source.keys.get("encoding")) for path in paths}


def _dialects(paths: list[Path], source: Published) -> dict[Path, Dialect]:
    keys, names, dialects = source.keys, tuple(source.texts("columns")), {}
    options = ReadOptions(separator=keys.get("separator"), encoding=keys.get("encoding"))
    for path in paths:
        dialect = sniff(path, options._replace(header=not names)).dialect
        dialect = dialect._replace(is_quoted=keys.get("quoted", True))
        skip = keys.get("skip_lines", 0)
        dialects[path] = dialect._replace(names=names, skip=skip) if names else dialect
    return dialects


def _unremarked(table: Rows) -> Rows:
    def batches() -> Batches:
        found = table.batches()
        while True:  # the entry has settled how it is read, so its types need no word
            with notes.collected():
                if (batch := next(found, None)) is None:
                    return
            yield batch

    return Rows(batches)


def _arranged(source: Published, table: Any) -> Any:
    """`text` and `label` take the place of the columns that they are made from."""
    pa, compute = arrow(), arrow("compute")
    texts, label = source.texts("text"), source.keys.get("label")
    needed = {*texts, *source.texts("select"), *filter(None, [label])}
    if absent := needed.difference(table.column_names):
        message = f"{source.root}: the table has no column {min(absent)!r}."
        raise DataError(message, hint=CHECK_ENTRY)
    kept = source.texts("select") or [n for n in table.column_names if n not in (*texts, label)]
    columns = {name: table[name] for name in kept}
    if texts:
        parts = [table[name].cast(pa.string()).fill_null("") for name in texts]
        columns = {"text": compute.binary_join_element_wise(*parts, " ")} | columns
    if label or source.classes:
        columns["label"] = _labels(table[label], source) if label else np.full(table.num_rows, -1)
    return pa.table(columns)


def _labels(column: Any, source: Published) -> Any:
    pa, keys = arrow(), source.keys
    numbers = {name: number for number, name in enumerate(source.classes)}
    numbers |= dict.fromkeys(source.texts("no_label"), -1)
    found, labels = column.unique(), []
    for value in found.to_pylist():
        if isinstance(value, int):
            label = value - keys.get("label_offset", 0)
            is_known = label >= 0 and (label < len(source.classes) or not source.classes)
        else:
            label = numbers.get(str(value).strip().removesuffix(keys.get("label_suffix", "")), -2)
            is_known = label > -2
        if not is_known:
            message = f"{source.root}: the label {value!r} is not a class."
            raise DataError(message, hint=CHECK_ENTRY)
        labels.append(label)
    return pa.array(labels, pa.int64()).take(arrow("compute").index_in(column, found))
