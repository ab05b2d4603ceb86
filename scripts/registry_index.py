"""Writes registry/index.json from the shipped entries. Run it after changing an entry."""

from dsfetch.catalog.entry import parse_entry
from dsfetch.catalog.lookup import prebuilt
from dsfetch.catalog.registry import MAIN_FOLDER, WIDER_FOLDER
from dsfetch.catalog.tables import read_table


def entries_in(folder):
    paths = sorted(folder.glob("*.toml"), key=lambda path: path.stem)
    return [parse_entry(path.stem, read_table(path)) for path in paths]


def text():
    return prebuilt.build(entries_in(MAIN_FOLDER), entries_in(WIDER_FOLDER))


def write():
    prebuilt.PATH.write_text(text(), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    write()
