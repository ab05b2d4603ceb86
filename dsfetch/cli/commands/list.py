from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.operations.list import datasets
from dsfetch.text import human_size, some, total_size

EXAMPLES = """\
dsfetch list digits
dsfetch list --cached"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("word", nargs="?", default="", metavar="WORD", help="text to look for")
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
        marks = {"complete": "yes", "partial": "partly", "absent": ""}
        table = [("NAME", "ON DISK" if args.cached else "SIZE", "CACHED", "DESCRIPTION")]
        for row in rows:
            size = total_size([row["size"], 0 if row["size_is_exact"] else None])
            size = human_size(row["disk"]) if args.cached else size
            text = row["description"]
            if versions := row["cached_versions" if args.cached else "versions"]:
                text = f"{text} (versions: {some(versions)})".strip()
            table.append((row["name"], size, marks[row["state"]], text))
        terminal.show_table(table, right=[1])
