from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.model import loose
from dsfetch.operations.list import datasets
from dsfetch.text import human_size, some, total_size

EXAMPLES = """\
dsfetch list digits
dsfetch list audio
dsfetch list resnet
dsfetch list --cached"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "word", nargs="?", default="", metavar="WORD", help="text to look for, or a kind"
    )
    parser.add_argument("--all", action="store_true", help="also show the wider registry")
    parser.add_argument(
        "--cached", action="store_true", help="only datasets that are fully or partly cached"
    )
    flags.add_json(parser)


def run(args: Namespace) -> None:
    rows = datasets(args.word, cached=args.cached, cache=args.cache)
    if args.json:
        terminal.show_json(rows)
    elif not rows:
        progress.note("No cached dataset matches." if args.cached else "No dataset matches.")
    else:
        _show(rows, args)


def _show(rows: list[dict[str, Any]], args: Namespace) -> None:
    shows_all = args.all or args.word or args.cached
    shown = [row for row in rows if shows_all or not row["wider"] or row["state"] != "absent"]
    word = loose(args.word)
    marks = {"complete": "yes", "partial": "partly", "absent": ""}
    table = [("NAME", "KIND", "ON DISK" if args.cached else "SIZE", "CACHED", "DESCRIPTION")]

    def rank(row: dict[str, Any]) -> tuple[bool, bool, bool]:
        return row["kind"] != (args.word or None), row["wider"], word not in loose(row["name"])

    for row in sorted(shown, key=rank):
        size = total_size([row["size"], 0 if row["size_is_exact"] else None])
        size = human_size(row["disk"]) if args.cached else size.removeprefix("size ")
        text = row["description"]
        if word and word not in loose(f"{row['name']}\n{row['kind']}\n{text}"):
            text += f" (variants: {some([v for v in row['variants'] if word in loose(v)], 3)})"
        if versions := row["cached_versions" if args.cached else "versions"]:
            text = f"{text} (versions: {some(versions)})".strip()
        if row["state"] != "absent" and row["newest"] not in (None, row["version"]):
            text += f" (in use: {row['version'] or 'no version'}; newest: {row['newest']})"
        table.append((row["name"], row["kind"], size, marks[row["state"]], text))
    terminal.show_table(table, right=[2])
    if len(shown) < len(rows):
        sys.stdout.flush()
        kinds = ", ".join(sorted({row["kind"] for row in rows} - {""}))
        progress.note(
            f"There are {len(rows) - len(shown)} more. Use `dsfetch list WORD`, or --all.\n"
            f"WORD may be a kind: {kinds}."
        )
