"""Adds to, updates and checks the entries in registry/wider/, and then writes the index.

Those entries are their own source: edit one by hand or with `set`, and finish with `check`.
In the first entries, the grouping, the default variant, the optional files and the kind are
model-labelled, from file names, sizes and descriptions.

examples:
  python scripts/wider_registry.py set birds --kind audio --description "Bird calls" \\
      --file ~/Downloads/birds.zip URL [URL ...]
  python scripts/wider_registry.py set birds --variant large --pin large.zip md5:HEX URL
  python scripts/wider_registry.py set nets --variant tiny --pin tiny-HEX.pth sha256_start:HEX URL
  python scripts/wider_registry.py check
"""

import argparse
import re
import sys
from pathlib import Path

import registry_index
from dsfetch.archives.kinds import ARCHIVE_SUFFIX
from dsfetch.catalog.cache_keys import folder_name, variants_of
from dsfetch.catalog.editing import as_toml
from dsfetch.catalog.entry import dump_entry, parse_entry
from dsfetch.catalog.file_spec import parse_file
from dsfetch.catalog.registry import MAIN_FOLDER, MORE, WIDER_FOLDER
from dsfetch.catalog.tables import Table, read_table
from dsfetch.digest import FIRST_DOWNLOAD, digest_file
from dsfetch.errors import DsfetchError, UsageError, local_errors
from dsfetch.model import Entry, FileSpec, Variant, loose
from dsfetch.redaction import has_a_secret

FACTS = ("kind", "description", "homepage", "licence", "citation", "notes")
INCOMPLETE = "It lists only the files that some library pins, so it may be incomplete."
ARCHIVE = re.compile(f"{ARCHIVE_SUFFIX}$", re.IGNORECASE)
FIRST_VARIANT = "main"  # what an entry's files are called once it gains a variant


def text_of(entry: Entry) -> str:
    return as_toml({"kind": entry.kind} | dump_entry(entry))


def problems_of(entry: Entry, main_names: set[str]) -> list[str]:
    """What a wider entry must have, beyond what any entry must."""
    problems = [f"it has no {key}" for key in ("kind", "description") if not getattr(entry, key)]
    if loose(entry.name) in main_names:
        problems.append(f"a main entry has that name. Put its other files in {entry.name}{MORE}")
    if entry.name.endswith(MORE) and not entry.variants:
        problems.append("its files need a variant")
    for file in entry.files:
        if not file.urls:
            problems.append(f"{file.name} has no URL")
        if FIRST_DOWNLOAD in file.hashes and len(file.urls) > 1:
            problems.append(f"{file.name} has no pin, so only its first URL would be used")
        if any(map(has_a_secret, file.urls)):
            problems.append(f"a URL of {file.name} has a secret")
    for dataset in variants_of(entry):
        if not dataset.select():
            problems.append(f"`get {dataset.label}` would take no file")
    return [f"{entry.name}: {problem}." for problem in problems]


def check(entries: list[Entry]) -> None:
    main_names = {loose(path.stem) for path in MAIN_FOLDER.glob("*.toml")}
    problems = [problem for entry in entries for problem in problems_of(entry, main_names)]
    first_names: dict[str, str] = {}
    for entry in entries:
        if (first := first_names.setdefault(loose(entry.name), entry.name)) != entry.name:
            problems.append(f"{entry.name} and {first} are the same name.")
    if problems:
        raise UsageError("\n".join(problems), hint="Nothing was written.")


def given_files(args: argparse.Namespace) -> list[FileSpec]:
    files = []
    for path, *urls in args.file:
        digest = digest_file(Path(path), ("sha256", "sha1", "md5"))
        files.append(FileSpec(Path(path).name, digest.hashes, digest.size, tuple(urls)))
    for words in args.pin:
        if len(words) < 2 or ":" not in words[1]:
            raise UsageError("--pin takes NAME ALGORITHM:HEX [URL ...].")
        name, pin, *urls = words
        algorithm, _, value = pin.partition(":")
        table = {"name": name, algorithm: value, "urls": urls}
        if algorithm == "sha256_start":
            table[FIRST_DOWNLOAD] = True
        files.append(parse_file(Table(table, "--pin", ""), ()))
    if unknown := set(args.optional) - {file.name for file in files}:
        raise UsageError(f"--optional names {min(unknown)}, which no --file or --pin gives.")
    return [file._replace(optional=file.name in args.optional) for file in files]


def updated(old: FileSpec, new: FileSpec) -> FileSpec:
    """With more URLs, a size and weaker hashes. A stronger hash would rename the folder."""
    shared = old.hashes.keys() & new.hashes.keys()
    if not shared or any(old.hashes[name] != new.hashes[name] for name in shared):
        raise UsageError(f"{old.name} is pinned as {old.pin}, and what you gave is not that file.")
    weaker = {
        name: value
        for name, value in new.hashes.items()
        if old._replace(hashes={**old.hashes, name: value}).pin == old.pin
    }
    return old._replace(
        hashes={**weaker, **old.hashes},
        size=new.size if old.size is None else old.size,
        urls=tuple(dict.fromkeys(old.urls + new.urls)),
        optional=old.optional or new.optional,
    )


def with_files(entry: Entry, given: list[FileSpec], variant: str) -> Entry:
    files, variants = {file.name: file for file in entry.files}, dict(entry.variants)
    if variant and variant not in variants:
        if files and not variants:
            variants[FIRST_VARIANT] = Variant(None, {})
        # A file with no variant belongs to all, and must not join the new one.
        files = {n: f._replace(variants=f.variants or tuple(variants)) for n, f in files.items()}
        variants[variant] = Variant(None, {})
    for file in given:
        if file.name in files:
            file = updated(files[file.name], file)
            is_member = not variant or not file.variants or variant in file.variants
            files[file.name] = (
                file if is_member else file._replace(variants=(*file.variants, variant))
            )
            continue
        # What archives hold is not known, so where there are several files each gets a folder.
        if len(given) > 1 and ARCHIVE.search(file.name):
            file = file._replace(subfolder=ARCHIVE.sub("", file.name))
        files[file.name] = file._replace(variants=(variant,) if variant else ())
    return entry._replace(files=tuple(files.values()), variants=variants)


def set_entry(args: argparse.Namespace) -> None:
    path = WIDER_FOLDER / f"{args.name}.toml"
    old = parse_entry(args.name, read_table(path)) if path.exists() else None
    facts = {key: value for key in FACTS if (value := getattr(args, key)) is not None}
    entry = (old or Entry(args.name, (), notes=INCOMPLETE))._replace(**facts)
    entry = with_files(entry, given_files(args), args.variant)
    entry = parse_entry(args.name, Table(dump_entry(entry), str(path), ""))
    folders = set(map(folder_name, variants_of(entry)))
    for dataset in variants_of(old) if old else ():
        if folder_name(dataset) not in folders:
            raise UsageError(
                f"That would rename the folder of {dataset.label} in every cache.",
                hint="Give new files a --variant of their own. If the entry was never released, "
                f"delete {path} and set it again.",
            )
    others = [one for one in registry_index.entries_in(WIDER_FOLDER) if one.name != entry.name]
    check([*others, entry])
    path.write_text(text_of(entry), encoding="utf-8", newline="\n")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    actions = top.add_subparsers(dest="action", required=True)
    actions.add_parser("check", help="check every entry")
    add = actions.add_parser("set", help="add an entry, or add to one").add_argument
    add("name")
    for key in FACTS:
        add(f"--{key}")
    add("--variant", default="", help="the variant that has these files; it may be new")
    repeated = {"action": "append", "default": []}
    add("--file", nargs="+", metavar=("PATH", "URL"), help="a copy to hash", **repeated)
    add("--pin", nargs="+", metavar="WORD", help="NAME ALGORITHM:HEX [URL ...]", **repeated)
    add("--optional", metavar="NAME", help="a plain `get` leaves this file", **repeated)
    return top


def main() -> None:
    args = parser().parse_args()
    try:
        with local_errors():
            if args.action == "set":
                set_entry(args)
            else:
                check(registry_index.entries_in(WIDER_FOLDER))
            registry_index.write()
    except DsfetchError as error:
        sys.exit(f"{error.message}\n{error.hint}".strip())


if __name__ == "__main__":
    main()
