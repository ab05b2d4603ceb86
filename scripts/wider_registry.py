"""Writes registry/wider/ from tables of the files that libraries pin, and adds their new URLs to
the main entries. It then writes the index.

Usage: python scripts/wider_registry.py FOLDER   (with about.tsv, files.tsv and urls.tsv)
"""

import csv
import posixpath
import re
import sys
import tomllib
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import registry_index
from dsfetch.catalog import editing
from dsfetch.catalog.entry import dump_entry
from dsfetch.catalog.registry import MAIN_FOLDER, MORE, WIDER_FOLDER
from dsfetch.digest import HEX_LENGTHS
from dsfetch.model import Dataset, FileSpec, Variant

CHOICES = tomllib.loads(Path(__file__).with_name("wider_choices.toml").read_text("utf-8"))
ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz|zst))$", re.IGNORECASE)
PART = re.compile(r"(\.z\d\d|\.gz[._]\d\d|\.gza[a-z]|_parta[a-z])$")
HUB = re.compile(r"^https://(huggingface\.co|hf\.co)/")
ALWAYS = "It lists only the files that some library pins, so it may be incomplete."


def read(path):
    with open(path, encoding="utf-8") as stream:
        return list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))


def usable_urls(rows):
    """By dataset and file, checked ones first. A rewrite in mirrors.toml gives hf-mirror's."""
    urls = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["identical"] != "yes"):
        if row["identical"] != "NO":
            urls[row["dataset"], row["file"]].append(row["url"])
    for key, own in urls.items():
        rewritten = {HUB.sub("https://hf-mirror.com/", url) for url in own if HUB.match(url)}
        urls[key] = [url for url in own if url not in rewritten]
    return urls


def hashes_in(row):
    return {name: row[name] for name in HEX_LENGTHS if row[name]}


def make_entry(name, rows, urls, **facts):
    files = [file_from(name, row, urls[row["dataset"], row["file"]]) for row in rows]
    files = with_optional(name, files, rows)
    names = sorted({variant for file in files for variant in file.variants})
    first = CHOICES["default_variant"].get(name, "main" if "main" in names else names[0])
    variants = {variant: Variant(None, {}) for variant in dict.fromkeys([first, *names])}
    assert first in names, f"{name} has no variant {first}"
    notes = [facts.pop("notes", ""), CHOICES["incomplete"].get(name, ""), ALWAYS]
    if any(PART.search(file.name) for file in files):
        notes.append("An archive in parts is left as it is: join the parts yourself.")
    if any(file.optional for file in files):
        notes.append("Some files are optional: `info` lists them, and --only gets them.")
    files = kept_apart(files)
    if len(names) == 1 and not name.endswith(MORE):
        files, variants = [file._replace(variants=()) for file in files], {}
    notes = " ".join(filter(None, notes))
    return Dataset(name, tuple(files), variants=variants, notes=notes, **facts)


def file_from(name, row, urls):
    variants = (row["variant"] or ("extras" if name.endswith(MORE) else "main")).split("|")
    if CHOICES["variant_for_each_file"].get(name) in variants:
        variants = [ARCHIVE.sub("", row["file"])]
    size = int(row["size"]) if row["size"] else None
    return FileSpec(row["file"], hashes_in(row), size, tuple(urls), variants=tuple(variants))


def with_optional(name, files, rows):
    """Mark what a plain `get` leaves: second copies of a file, and what the choices leave out."""

    def matches(file, table):
        return any(fnmatchcase(file.name, glob) for glob in CHOICES[table].get(name, ()))

    def preference(file):
        return "/" in file.name, list(HEX_LENGTHS).index(file.pin.algorithm), file.name

    for table in ("only", "without"):
        for glob in CHOICES[table].get(name, ()):
            assert any(fnmatchcase(file.name, glob) for file in files), f"{name} has no {glob}"
    narrowed = {variant for file in files if matches(file, "only") for variant in file.variants}
    left_out = {
        file.name
        for file in files
        if matches(file, "without")
        or (not matches(file, "only") and narrowed.issuperset(file.variants))
    }
    by_name = {file.name: file for file in files}
    for file, row in zip(files, rows, strict=True):
        twins = [by_name[other] for other in row["maybe_same_as"].split("|") if other in by_name]
        rivals = [t for t in twins if t.variants == file.variants and t.name not in left_out]
        if any(preference(rival) < preference(file) for rival in rivals):
            left_out.add(file.name)
    return [file._replace(optional=file.name in left_out) for file in files]


def kept_apart(files):
    """What archives hold is not known, so where there are several each gets a folder."""
    split_zips = {PART.sub(".zip", file.name) for file in files if PART.search(file.name)}
    placed = []
    for file in files:
        has_company = any(o is not file and set(o.variants) & set(file.variants) for o in files)
        if PART.search(file.name) or file.name in split_zips:
            file = file._replace(unpack=False)
        elif has_company and ARCHIVE.search(file.name):
            file = file._replace(subfolder=ARCHIVE.sub("", file.name))
        elif has_company and posixpath.basename(file.name).startswith("drive-"):
            file = file._replace(subfolder=file.name)
        placed.append(file)
    return placed


def notes_for(about):
    notes = []
    if about["manual"].startswith("yes"):
        notes.append("Some files must be downloaded by hand, and are not listed: see its homepage.")
    if about["also_needs"]:
        notes.append(f"It also needs {about['also_needs'].replace('|', ' and ')}.")
    return " ".join(notes)


def kind_of_main(name):
    return next((kind for kind, names in CHOICES["kinds"].items() if name in names), "image")


def wider_entries(folder, main):
    urls, rows = usable_urls(read(folder / "urls.tsv")), defaultdict(list)
    for row in read(folder / "files.tsv"):
        is_new = not {"wrong-pin", "adds-to-existing"}.intersection(row["flags"].split("|"))
        if is_new and urls[row["dataset"], row["file"]]:  # one with no URL left is a stale pin
            rows[row["dataset"]].append(row)
    for about in read(folder / "about.tsv"):
        name = about["dataset"]
        facts = {key: about[key] for key in ("kind", "description", "homepage", "licence")}
        yield make_entry(name, rows[name], urls, notes=notes_for(about), **facts)
    for entry in (entry for entry in main if rows[entry.name]):
        yield make_entry(
            entry.name + MORE,
            rows[entry.name],
            urls,
            description=f"Other sizes, versions and forms of {entry.name}",
            kind=kind_of_main(entry.name),
            homepage=entry.homepage,
            citation=entry.citation,
        )


def extend_main(folder, entry):
    """Add URLs, and hashes weaker than the pin. Neither changes a folder's name."""
    urls = usable_urls(read(folder / "urls.tsv"))
    rows = {(row["dataset"], row["file"]): row for row in read(folder / "files.tsv")}
    files = []
    for file in entry.files:
        key = entry.name, file.name
        added = file._replace(hashes=(hashes_in(rows[key]) if key in rows else {}) | file.hashes)
        file = added if added.pin == file.pin else file
        files.append(file._replace(urls=tuple(dict.fromkeys([*file.urls, *urls[key]]))))
    with editing.editing(MAIN_FOLDER / f"{entry.name}.toml") as document:
        document["kind"] = kind_of_main(entry.name)
        editing.update_files(document["files"], dump_entry(entry._replace(files=files))["files"])


def write(folder):
    main = registry_index.entries_in(MAIN_FOLDER)
    for entry in main:
        extend_main(folder, entry)
    WIDER_FOLDER.mkdir(exist_ok=True)
    for path in WIDER_FOLDER.iterdir():
        path.unlink()
    for entry in wider_entries(folder, main):
        text = editing.as_toml({"kind": entry.kind} | dump_entry(entry))
        (WIDER_FOLDER / f"{entry.name}.toml").write_text(text, encoding="utf-8", newline="\n")
    registry_index.write()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
