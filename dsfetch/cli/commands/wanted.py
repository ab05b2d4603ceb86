from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.operations import wanted
from dsfetch.text import plural, total_size

EXAMPLES = """\
dsfetch wanted > want.txt
dsfetch bundle --for want.txt --out in.tar   # on a machine with a network
dsfetch wanted --clear"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="empty the list")


def run(args: Namespace) -> None:
    if args.clear:
        wanted.clear(flags.session(args).cache)
        progress.note("The wanted list is empty.")
        return
    lines, lack_a_secret = wanted.wanted(flags.options(args))
    if lines:
        size = total_size(line.size for line in lines)
        terminal.show(f"# Wanted: {plural(len(lines), 'line')}, {size}.", *lines)
        progress.note("On a machine with a network, run: dsfetch bundle --for LIST --out in.tar")
    if lack_a_secret:
        terminal.show(
            "# These URLs cannot work as they stand: parts that may be secret are left out.",
            "# Save each file by hand, then run: dsfetch import FILE --url URL",
            *(f"# {line}" for line in lack_a_secret),
        )
    if not lines and not lack_a_secret:
        progress.note("Nothing is wanted.")
