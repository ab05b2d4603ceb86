from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from dsfetch.cli import flags, terminal
from dsfetch.digest import FIRST_DOWNLOAD
from dsfetch.operations.info import facts_of
from dsfetch.text import human_size, some, total_size

EXAMPLES = """\
dsfetch info mnist
dsfetch info          # where the cache and the settings are"""
_MOST_SHOWN, _SAMPLE = 30, 5


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a dataset or an address")
    flags.add_json(parser)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    facts = facts_of(args.name, flags.options(args), None if args.json else _MOST_SHOWN)
    if args.json:
        terminal.show_json(facts)
    elif args.name:
        _show_dataset(facts)
    else:
        _show_fields({key.replace("_", " "): value or "none" for key, value in facts.items()})


def _show_dataset(facts: dict[str, Any]) -> None:
    name = facts["name"] + (f"@{facts['version']}" if facts["version"] else "")
    name += f":{facts['variant']}" if facts["variant"] else ""
    terminal.show(f"{name}: {facts['description']}".rstrip(": "))
    keys = (
        "lab",
        "address",
        "homepage",
        "licence",
        "citation",
        "variants",
        "splits",
        "classes",
        "notes",
        "entry",
    )
    fields = {key: facts[key] for key in keys}
    fields["variants"] = facts["variants"] + facts["more_variants"]
    fields["licence"] = facts["licence"] or "not stated"
    fields["login"] = facts["manual"] and f"needed, at {facts['manual']}"
    fields["gated"] = facts["gated"] and "yes; sharing it takes --include-gated"
    fields["cached"] = {"complete": "yes", "partial": "partly", "absent": "no"}[facts["state"]]
    fields["folder"] = facts["folder"]
    fields["versions"] = [
        v + " (cached)" * (v in facts["cached_versions"]) for v in facts["versions"]
    ]
    files = facts["files"]
    fields["files"] = f"{len(files):,}, {total_size(file['size'] for file in files)}"
    _show_fields(fields)
    for file in files[: _SAMPLE if len(files) > _MOST_SHOWN else None]:
        marks = [human_size(file["size"]), *file["splits"]]
        marks += ["optional"] * file["optional"]
        marks += ["cached as its content" if file["content_only"] else "cached"] * file["cached"]
        algorithm = file["pinned_by"]
        strength = "strong" if algorithm in ("sha256", "sha512") else "weak"
        strength += " pin, no size" if file["size"] is None else " pin"
        pin = f"{algorithm} {file[algorithm]} ({strength})"
        if start := file.get("sha256_start"):
            pin = f"no pin; its sha256 should start with {start}"
        elif algorithm == FIRST_DOWNLOAD:
            pin = "no hash is stated"
        terminal.show("", f"{file['name']} ({', '.join(marks)})")
        terminal.show(f"  {pin}")
        terminal.show(*(f"  {url}" for url in file["urls"]))
    if len(files) > _MOST_SHOWN:
        terminal.show("", f"... and {len(files) - _SAMPLE:,} more. --json lists them all.")


def _show_fields(fields: dict[str, Any]) -> None:
    width = max(map(len, fields))
    for key, value in fields.items():
        if value:
            terminal.show(f"{key:{width}}  {some(value, 12) if isinstance(value, list) else value}")
