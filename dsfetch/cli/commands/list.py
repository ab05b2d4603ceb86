from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.model import loose
from dsfetch.operations.list import summary
from dsfetch.text import total_size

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
    session = flags.session(args)
    rows = [
        summary(session, entry)
        for entry in session.registry
        if loose(args.word) in loose(f"{entry.name}\n{entry.description}")
    ]
    rows = [row for row in rows if row["state"] != "absent" or not args.cached]
    if args.json:
        terminal.show_json(rows)
    elif not rows:
        progress.note("No cached dataset matches." if args.cached else "No dataset matches.")
    else:
        marks = {"complete": "yes", "partial": "partly", "absent": ""}
        table = [("NAME", "SIZE", "CACHED", "DESCRIPTION")]
        for row in rows:
            size = total_size([row["size"], 0 if row["size_is_exact"] else None])
            table.append((row["name"], size, marks[row["state"]], row["description"]))
        terminal.show_table(table, right=[1])
