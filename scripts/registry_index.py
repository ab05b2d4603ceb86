"""Writes index.json and sites.txt in registry/. Run it after changing an entry."""

from dsfetch.catalog.entry import parse_entry
from dsfetch.catalog.lookup import prebuilt
from dsfetch.catalog.registry import MAIN_FOLDER, WIDER_FOLDER
from dsfetch.catalog.tables import read_table


def entries_in(folder):
    paths = sorted(folder.glob("*.toml"), key=lambda path: path.stem)
    return [parse_entry(path.stem, read_table(path)) for path in paths]


def texts():
    main, wider = entries_in(MAIN_FOLDER), entries_in(WIDER_FOLDER)
    return {
        prebuilt.PATH: prebuilt.build(main, wider),
        prebuilt.SITES_PATH: prebuilt.build_sites(main + wider),
    }


def write():
    for path, text in texts().items():
        path.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    write()
