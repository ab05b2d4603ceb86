"""Text files and recordings as tables, with a row for each file."""

from __future__ import annotations

from pathlib import Path

from dsfetch import progress
from dsfetch.formats.folders.file_set import FileSet
from dsfetch.formats.images.pictures import SUFFIXES
from dsfetch.formats.tables.rows import PATH_COLUMN, Batches, Rows, arrow
from dsfetch.formats.text.encodings import encoding_for, open_text
from dsfetch.text import encoding_of, plural

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aiff", ".au", ".sph")
MEDIA_SUFFIXES = (*SUFFIXES, *AUDIO_SUFFIXES)
_FILES_A_BATCH = 2000


def documents(files: FileSet, encoding: str | None) -> Rows:
    def batches() -> Batches:
        pa, guessed = arrow(), list[str]()
        for start in range(0, max(1, len(files.names)), _FILES_A_BATCH):
            names = files.names[start : start + _FILES_A_BATCH]
            texts = [_text_of(files.root / name, encoding, guessed) for name in names]
            labels = files.labels_or_none()[start : start + _FILES_A_BATCH]
            yield pa.table({"text": pa.array(texts, pa.large_string()), "label": labels})
        if guessed:
            progress.warn(f"{guessed[0]}\nIn all, {plural(len(guessed), 'file')} needed a guess.")

    return Rows(batches, files.class_names(), is_of_files=True)


def _text_of(path: Path, encoding: str | None, guessed: list[str]) -> str:
    data = path.read_bytes()
    try:
        return data.decode(encoding or encoding_of(data))
    except UnicodeError:
        with progress.warnings_heard(mute=True) as heard:
            encoding = encoding_for(path, encoding)
        guessed += heard
        with open_text(path, encoding) as text:
            return text.read()


def recordings(files: FileSet) -> Rows:
    def batches() -> Batches:
        pa = arrow()
        columns = {PATH_COLUMN: pa.array(files.names, pa.string()), **files.columns}
        has_labels = files.labels is not None or not files.columns
        yield pa.table(columns | ({"label": files.labels_or_none()} if has_labels else {}))

    return Rows(batches, files.class_names(), files.root, is_of_files=True)
